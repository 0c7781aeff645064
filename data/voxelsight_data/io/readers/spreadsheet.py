"""Responses as a table of numbers, with or without a header and the trials' own columns."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.regions import area_of
from voxelsight_data.dataset import Array
from voxelsight_data.io.arrays import Lazy
from voxelsight_data.io.columns import KNOWN, column_key, is_image, known_in
from voxelsight_data.io.labels import words
from voxelsight_data.io.numbers import decimal_mark, read_number
from voxelsight_data.io.recording import Recording, from_matrix
from voxelsight_data.io.sources import Source
from voxelsight_data.io.text_rows import HEADER_WITHIN, Rows, only_data, read_rows
from voxelsight_data.io.trial_table import from_rows, make_table
from voxelsight_data.prepare.account import Account
from voxelsight_data.prepare.roles import find_roles
from voxelsight_data.prepare.splitting import split_columns

# Words in the names of columns that number or describe the trials, or the voxels.
NOT_VOXELS = re.compile(
    r"\b(unnamed|index|idx|row|trials?|id|subj(ect)?|sub|participant|block|duration|rt|reaction|"
    r"latency|time|acc(uracy)?|correct|rating|confidence|button|key|rep(eat|etition)?|age|sex|"
    r"fd|framewise|dvars|motion|trans|rot|is|total|sum|mean|average)\b|^([xyzijk]|voxel|vertex)$"
)
VOXEL_WORDS = {"", "v", "vox", "voxel", "vertex", "vtx", "x", "beta", "unit", "neuron", "feature"}
ACRONYM = re.compile(r"([lr]h?[\W_])?[a-z]{0,2}[A-Z]{2,}[a-z+]?([\W_]*(v|vox|voxel)?\d+)?")
FAMILY = 8  # so many columns that start with one word are voxels, whatever the word


def _header_and_body(rows: Rows) -> tuple[list[str] | None, Rows]:
    width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    for _ in range(min(HEADER_WITHIN, len(rows) - 1)):
        filled = [cell for cell in rows[0][1] if cell]
        if (
            len(filled) > max(1, min(3, width // 4))
            or width == 1
            or read_number(filled[0]) is not None
        ):
            break
        rows = rows[1:]  # a title
    first, last = rows[0][1], rows[len(rows) // 2][1]
    numbered = first[first[0] == "" :]
    is_counting = numbered in ([str(i + n) for i in range(len(numbered))] for n in (0, 1))
    labels_above_numbers = any(
        read_number(above) is None and (read_number(below) is not None or known_in([above]))
        for above, below in zip(first, last, strict=False)
    )
    if len(rows) > 1 and (labels_above_numbers or (is_counting and len(numbered) > 1)):
        return first, [row for row in rows[1:] if row[1] != first]
    return None, rows


def _named_voxels(header: list[str], numeric: list[int], chosen: set[str]) -> list[int]:
    """Those of the `numeric` columns that are voxels, to go by their names."""
    names = {
        place: words(header[place])
        for place in numeric
        if column_key(header[place]) not in {"", *KNOWN, *chosen}
    }
    stems = {place: next((w for w in own if not w.isdigit()), "") for place, own in names.items()}
    sizes = Counter(stems.values())
    # Beside FFA or V1_012, a column such as MT or MT_003 is of a region that we do not know.
    titles = [header[place] for place in names]
    has_areas = any(
        _region(own) or (area_of(own) and not re.fullmatch(r"V\d", own)) for own in titles
    )
    families = [
        place
        for place, stem in stems.items()
        if (sizes[stem] >= FAMILY and not NOT_VOXELS.search(stem))
        or sizes[stem] > len(names) / 2
        or (stem in VOXEL_WORDS and any(word.isdigit() for word in names[place]))
        or _region(header[place])
        or area_of(header[place])
        or (has_areas and ACRONYM.fullmatch(header[place]) and not NOT_VOXELS.search(stem))
    ]
    families = [p for p in families if names[p][-1] != "id" and names[p] != ["voxel"]]
    uses = Counter(word for own in names.values() for word in set(own))
    rare = {p: " ".join(w for w in own if uses[w] <= len(names) / 2) for p, own in names.items()}
    plausible = {place for place in names if not NOT_VOXELS.search(rare[place])} | set(families)
    # Parcels with names of their own make no families.
    return families if len(families) >= len(plausible) * 2 / 3 else sorted(plausible)


def _is_cingulate(title: str, cells: Iterable[str]) -> bool:
    """Whether a column called `ACC` holds values that no accuracy has."""
    if "acc" not in words(title):
        return False
    numbers = filter(None, map(read_number, cells))
    return any((own < 0 and not own.is_integer()) or (own > 100) for own in numbers)


def _region(title: str) -> str | None:
    """`V1`, of a column called `V1_012`."""
    found = re.fullmatch(r"(.+?)[\W_]+(?:v|vox|voxel)?[\W_]*\d+", title)
    return found[1] if found and area_of(found[1]) else None


def _is_total(values: Array) -> bool:
    """Whether the last row is the sum or the mean of the others."""
    if len(values) < 5 or values.shape[1] < 3 or not values[-1].any():
        return False
    above, slack = values[:-1].astype(np.float64), 1e-3 * np.abs(values[-1]).max()
    return any(np.allclose(values[-1], own, 0, slack) for own in (above.sum(0), above.mean(0)))


def _values(name: str, body: Rows, voxels: list[int], width: int) -> Array:
    sample = [cells for _, cells in body[:: 1 + len(body) // 50]]
    decimal = decimal_mark(own[place] for own in sample for place in voxels if place < len(own))
    if decimal is None:
        raise InputError(
            f"The commas in {name}'s numbers, as in 1,234, could mark thousands or decimals.\n"
            "Save it without separators between thousands."
        )
    values = np.empty((len(body), len(voxels)), np.float32)
    for row, (line, cells) in enumerate(body):
        fits = len(cells) > max(voxels, default=width) and not any(cells[width:])
        numbers = [read_number(cells[place], decimal) for place in voxels] if fits else [None]
        if None in numbers:
            raise InputError(
                f"Line {line} of {name} is not {len(voxels) or width:,} numbers like the rest.\n"
                "Responses need a number in each cell. Give a table of trials as `trials`."
            )
        values[row] = numbers
    return values


def _by_number(header: list[str], voxels: list[int]) -> list[int]:
    """In the order of their numbers, if the columns are `voxel_0` and so on with none left out."""
    found = [re.fullmatch(r"(\D*)([0-9]{1,9})", header[place]) for place in voxels]
    numbers = [int(own[2]) for own in found if own]
    is_one_series = all(found) and len({own[1] for own in found if own}) == 1
    if is_one_series and sorted(numbers) == list(range(min(numbers), max(numbers) + 1)):
        return [voxels[place] for place in np.argsort(numbers)]
    return voxels


def _voxel_columns(header: list[str] | None, body: Rows, options: ImportOptions) -> list[int]:
    sample = [cells for _, cells in body[:: 1 + len(body) // 9]]
    width = len(header or sample[0])
    columns = [[own[place] for own in sample if place < len(own)] for place in range(width)]
    numeric = [
        place
        for place, cells in enumerate(columns)
        if sum(read_number(cell) is not None for cell in cells) > len(sample) / 2
    ]
    if header:
        chosen = set(map(column_key, options.columns.values()))
        parcels = {
            place
            for place in numeric
            if _is_cingulate(header[place], (own[place] for _, own in body if place < len(own)))
        }
        return _by_number(header, sorted({*_named_voxels(header, numeric, chosen), *parcels}))
    # A separator before or after each line makes no voxel.
    return [place for place in numeric if any(columns[place]) or 0 < place < width - 1]


def read(source: Source, options: ImportOptions, account: Account) -> Recording:
    """The table's numbers as responses. Its other columns describe the trials."""
    name, (header, body) = source.name, _header_and_body(read_rows(source))
    body = only_data(name, body, account) or body
    width, voxels = len(header or body[0][1]), _voxel_columns(header, body, options)
    values = _values(name, body, voxels, width)
    if _is_total(values):
        account.leave("summary row", [f"line {body[-1][0]}"], name)
        body, values = body[:-1], values[:-1]

    recording = from_matrix(name, Lazy(values))
    titles = [header[place] for place in voxels] if header else []
    if recording.turned and titles and all(map(is_image, titles)):  # a column for each trial
        return replace(recording.turned, table=make_table(name, {"stimulus": titles}, options))
    if voxels != sorted(voxels):
        account.note(f"The voxels of {name} were put in the order of their numbers.")
        if header and [header[place] for place in sorted(voxels)] == sorted(titles):
            # So a model that learned them in the alphabet's order refuses them in this one.
            recording = replace(recording, space=f"{recording.space} sorted by their numbers")
    regions = np.array([_region(title) or "" for title in titles])
    rois = {str(region): regions == region for region in dict.fromkeys(regions) if region}
    others = sorted(set(range(width)) - set(voxels))
    rows = [(line, [cells[p] if p < len(cells) else "" for p in others]) for line, cells in body]
    names = [header[place] if header else f"column {place + 1}" for place in others]
    table = from_rows(name, names, rows, options)
    if not (table.columns or rois or split_columns(table)):  # the rows may yet be voxels
        return replace(recording, table=table if table.given else None)
    table = replace(table, roles=find_roles(table, options.catch_trials))
    return replace(recording, table=table if table.given else None, rois=rois, turned=None)
