"""A run's table of confounds: what to regress out, which volumes to leave out, and the motion."""

import re
from dataclasses import dataclass

import numpy as np

from voxelsight.bids import names as bids
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.summaries.quality import MOVED, Motion
from voxelsight_data.dataset import Array
from voxelsight_data.io.columns import column_key
from voxelsight_data.io.numbers import decimal_mark, read_number
from voxelsight_data.io.sources import Source
from voxelsight_data.io.text_rows import read_rows

# These are the columns' keys, so that fMRIPrep's `rot_x` and its earlier `RotX` are one.
MOTION = re.compile(r"(trans|rot)?[xyz](derivative1)?(power2)?")
UNSTEADY = re.compile(r"nonsteadystateoutlier\d*")
OF_FMRIPREP = re.compile(r"globalsignal|(std)?dvars|framewisedisplacement|[at]compcor\d+")
RIGID = ("transx", "transy", "transz", "rotx", "roty", "rotz")  # in mm and radians
HEAD_RADIUS = 50  # mm, at which a rotation counts as a displacement


@dataclass(frozen=True)
class Confounds:
    """One run's. Each part is None where no table gives it."""

    values: Array | None = None  # (volumes, confounds), with NaN where one is not known
    usable: Array | None = None  # (volumes,) bool
    motion: Motion | None = None


def _read_columns(source: Source) -> list[tuple[str, Array]]:
    """Each column's key, which is empty in a table without a header, and its numbers."""
    rows = read_rows(source)
    width = max(place + 1 for place, cell in enumerate(rows[0][1]) if cell)
    first = rows[0][1][:width]
    has_header = any(read_number(cell) is None for cell in first)
    body = rows[1:] if has_header else rows
    decimal = decimal_mark(cell for _, cells in body for cell in cells) or "."
    values = np.empty((len(body), width))
    for row, (line, cells) in enumerate(body):
        numbers = [read_number(cell, decimal) for cell in cells[:width]]
        if None in numbers or len(cells) < width or any(cells[width:]):
            raise InputError(
                f"Line {line} of {source.name} does not hold {width} numbers, as its first line "
                "calls for.\nGive each confound a number for each volume, or n/a."
            )
        values[row] = numbers
    keys = list(map(column_key, first)) if has_header else [""] * width
    return list(zip(keys, values.T, strict=True))


def _motion(named: dict[str, Array]) -> Motion | None:
    if "framewisedisplacement" in named:
        displacement = named["framewisedisplacement"]
    elif all(key in named for key in RIGID):
        steps = np.abs(np.diff([named[key] for key in RIGID]))
        displacement = steps[:3].sum(0) + HEAD_RADIUS * steps[3:].sum(0)
    else:
        return None
    known = displacement[np.isfinite(displacement)]
    if not len(known):
        return None
    return Motion(mean=known.mean(), largest=known.max(), moved_volumes=(known > MOVED).sum())


def _is_fmripreps(name: str, keys: list[str]) -> bool:
    """Whether it is fMRIPrep's whole table, as against columns that a user picked from one."""
    parsed = bids.parse(name)
    if parsed and parsed.is_confounds:
        return any(map(OF_FMRIPREP.fullmatch, keys))
    return {"globalsignal", "framewisedisplacement"} <= set(keys) and any(
        key.endswith("dvars") for key in keys
    )


def read_confounds(source: Source, run: str, volumes: int) -> Confounds:
    """Of fMRIPrep's many columns, only the motion is regressed out. Of a user's own table, all."""
    columns = _read_columns(source)
    if (rows := len(columns[0][1])) != volumes:
        raise InputError(
            f"{source.name} has {rows:,} rows, but {run} has {volumes:,} volumes.\n"
            "Confounds need a row for each volume. If you removed volumes, remove their rows too."
        )
    unsteady = np.zeros(volumes, bool)
    is_fmripreps = _is_fmripreps(source.name, [key for key, _ in columns])
    chosen = []
    for key, values in columns:
        if UNSTEADY.fullmatch(key):
            unsteady |= values > 0
        elif MOTION.fullmatch(key) or not is_fmripreps:
            chosen.append(values)
    return Confounds(np.column_stack(chosen) if chosen else None, ~unsteady, _motion(dict(columns)))
