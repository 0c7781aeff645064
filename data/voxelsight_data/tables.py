"""Tables as people save them: CSV, TSV and xlsx."""

import csv
import re
import zipfile
from collections.abc import Iterator

import openpyxl

from voxelsight.schemas.errors import InputError
from voxelsight_data import limits
from voxelsight_data.arrays import text
from voxelsight_data.sources import Source, reading

Rows = list[tuple[int, list[str]]]  # each row's line number, and its cells
# Our name for a column, and the names that it goes by, the most trusted first.
COLUMNS = {
    "stimulus": (
        "stimulus", "stim_file", "stimulus_name", "stimulus_file", "image", "image_name",
        "image_file", "filename", "file_name", "file", "stimulus_id", "stim_id", "image_id", "stim",
        "stimuli",
    ),
    "split": ("split", "partition", "set"),
    "session": ("session", "ses"),
    "run": ("run",),
    "category": ("category", "class", "label", "category_index"),
    "event": ("event_type", "trial_type"),
    "condition": ("condition",),
    "trial_type": ("trial_type",),
    "onset": ("onset",),
}  # fmt: skip
KNOWN = {name for names in COLUMNS.values() for name in names}
HEADER_WITHIN = 30


def column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.casefold().strip("#* "))


def known_in(cells: list[str]) -> int:
    return len(KNOWN.intersection(map(column_name, cells)))


def _split(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)


def _text_rows(source: Source) -> Rows:
    limits.check(source.name, source.path.stat().st_size, limits.TEXT_BYTES, "bytes")
    try:
        content = source.path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{source.name} is neither UTF-8 text nor a format that we read.\n"
            "If it is a table, save it as CSV UTF-8 or as .xlsx."
        ) from error
    lines = [line + "\n" for line in content.split("\n")]

    def fit(delimiter: str) -> tuple[int, bool]:
        rows = [cells for _, cells in _split(lines[:HEADER_WITHIN], delimiter) if any(cells)]
        # Spaces part the words of a title too, so they count only if every row agrees.
        even = len({len(cells) for cells in rows}) == 1 and len(rows[0]) > 1
        return max(map(known_in, rows), default=0) * (even or delimiter != " "), even

    return list(_split(lines, max("\t;,| ", key=fit)))


def _sheet_rows(source: Source) -> Rows:
    with zipfile.ZipFile(source.path) as archive:
        limits.check(
            source.name,
            sum(i.file_size for i in archive.infolist()),
            limits.TEXT_BYTES,
            "bytes once unpacked",
        )
    with source.path.open("rb") as file:
        sheets = {}
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs write wrong ones
            sheets[sheet.title] = [
                (n, list(map(text, row))) for n, row in enumerate(sheet.values, 1)
            ]
    filled = {name: rows for name, rows in sheets.items() if any(any(cells) for _, cells in rows)}
    headed = {
        name: rows
        for name, rows in filled.items()
        if any(known_in(c) for _, c in rows[:HEADER_WITHIN])
    }
    if len(found := headed or filled) > 1:
        raise InputError(
            f"{source.name} has several sheets that could be the table: {', '.join(found)}.\n"
            "Save the right one as a file of its own."
        )
    return next(iter(found.values()), [])


def read_rows(source: Source) -> Rows:
    """The rows that are not empty."""
    if source.kind not in ("text", "xlsx"):
        raise InputError(
            f"{source.name} is not a table that we read.\nSave it as CSV, TSV or .xlsx."
        )
    with reading(source.name):
        rows = _sheet_rows(source) if source.kind == "xlsx" else _text_rows(source)
    if not (rows := [(line, cells) for line, cells in rows if any(cells)]):
        raise InputError(f"{source.name} has no rows.")
    return rows
