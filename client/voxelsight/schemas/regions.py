"""Which visual area a region's name stands for."""

import re
from collections.abc import Collection

from voxelsight.schemas.errors import InputError

EARLY = {
    "V1": r"v1[dv]?",
    "V2": r"v2[dv]?",
    "V3": r"v3[dv]?|vp",
    "V3AB": r"v3(a|b|ab)",
    "V4": r"h?v4[dv]?",
    "LVC": r"lvc|evc|early|earlyvis(ual)?",
}
HIGHER = {
    "LOC": r"loc?[123]?|latocc|lateraloccipital",
    "FFA": r"ffa[12]?|fusiform",
    "OFA": r"ofa",
    "PPA": r"ppa|parahippocampal",
    "OPA": r"opa|tos",
    "RSC": r"rsc",
    "EBA": r"eba|fba[12]?",
    "VWFA": r"vwfa[12]?|owfa",
    "HVC": r"hvc|it|vt|ventral|ventraltemporal",
}
AREAS = EARLY | HIGHER  # from the bottom of the hierarchy to its top


def area_of(name: str) -> str | None:
    """`V1` for `ROI_lh.V1d` and the like; None for a name that is no visual area we know."""
    words = re.split(r"[^a-z0-9]+", name.casefold())
    core = "".join(
        w for w in words if w not in {"roi", "mask", "lh", "rh", "l", "r", "left", "right"}
    )
    for area, spellings in AREAS.items():
        if re.fullmatch(f"([lr]h?)?({spellings})", core):
            return area
    return None


def names_for(region: str, known: Collection[str]) -> list[str]:
    """The regions among `known` that `region` stands for, by its own name or its area's."""
    if region in known:
        return [region]
    wanted = {region.casefold(), (area_of(region) or region).casefold()}
    names = [n for n in known if wanted & {n.casefold(), (area_of(n) or n).casefold()}]
    if not names:
        raise InputError(
            f"The dataset has no region {region}. It has {', '.join(known) or 'none'}."
        )
    return names


def by_area(rois: dict[str, list[int]]) -> dict[str, list[int]]:
    """The columns of each known area, in the hierarchy's order."""
    found: dict[str | None, set[int]] = {}
    for name, columns in rois.items():
        found.setdefault(area_of(name), set()).update(columns)
    return {area: sorted(found[area]) for area in AREAS if found.get(area)}
