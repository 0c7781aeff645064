"""Responses as a table of numbers, with or without a header and the trials' own columns."""

from dataclasses import replace

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight_data.arrays import Lazy
from voxelsight_data.recording import Recording, from_matrix
from voxelsight_data.sources import Source
from voxelsight_data.tables import KNOWN, column_name, read_rows
from voxelsight_data.trial_table import MISSING, read_tables

NUMBERING = ("trial", "trial_no", "index", "row", "duration")


def _number(cell: str) -> float | None:
    try:
        return np.nan if cell.casefold() in MISSING else float(cell.replace(",", "."))
    except ValueError:
        return None


def read(source: Source) -> Recording:
    rows = read_rows(source)
    width = len(rows[-1][1])
    while (
        len(rows) > 1
        and sum(map(bool, rows[0][1])) == 1 < width
        and _number("".join(rows[0][1])) is None
    ):
        rows = rows[1:]  # a title
    first = rows[0][1]
    by_pandas = first[first[0] == "" :] == [str(i) for i in range(width - (first[0] == ""))]
    header = list(map(column_name, first)) if by_pandas or None in map(_number, first) else None
    voxels = [
        i
        for i in range(width)
        if not header or (i < len(header) and header[i] not in {"", *KNOWN, *NUMBERING})
    ]
    values = np.empty((len(rows) - bool(header), len(voxels)), np.float32)
    for row, (line, cells) in enumerate(rows[bool(header) :]):
        numbers = (
            [_number(cells[i]) for i in voxels] if len(cells) == width == len(first) else [None]
        )
        if None in numbers:
            raise InputError(
                f"Line {line} of {source.name} is not {width:,} numbers like the rest.\n"
                "Responses need a number in each cell. Give a table of trials with --trials."
            )
        values[row] = numbers
    recording = from_matrix(source.name, Lazy(values))
    if header and KNOWN.intersection(header):
        return replace(recording, table=read_tables([source]), turned=None)
    return recording
