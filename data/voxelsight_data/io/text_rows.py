"""Rows of text from a table as people save it: CSV, TSV or xlsx."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator

import openpyxl
from bs4 import UnicodeDammit

from voxelsight.schemas.errors import InputError
from voxelsight_data.io import limits
from voxelsight_data.io.arrays import text
from voxelsight_data.io.columns import is_image, known_in
from voxelsight_data.io.sources import Source, reading
from voxelsight_data.prepare.account import Account

Rows = list[tuple[int, list[str]]]  # each row's line number, and its cells
HEADER_WITHIN = 30
UNIT = re.compile(r"[(\[].{0,20}[)\]]|m?s|sec(onds)?|%|a\.u\.|[mc]m|px|deg|k?g|units?|-")
SUMMARY = re.compile(
    r"((grand|sub) ?)?(totals?|sum(me|ma)?|mean|average|avg|median|count|sd|std|gesamt)\b[^./\\_]*",
    re.IGNORECASE,
)


def _split(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)


def _text_rows(source: Source) -> Rows:
    limits.check(source.name, source.path.stat().st_size, limits.TEXT_BYTES, "bytes")
    content = UnicodeDammit(source.path.read_bytes(), user_encodings=["utf-8", "cp1252"])
    lines = list(io.StringIO(content.unicode_markup, newline=None))

    def fit(delimiter: str) -> tuple[int, bool]:
        rows = [cells for _, cells in _split(lines[:HEADER_WITHIN], delimiter) if any(cells)]
        # Spaces part the words of a title too, so they count only if every row agrees.
        widths = {len(cells) for cells in rows if not cells[0].startswith("#")}
        even = len(widths) == 1 and min(widths) > 1
        if delimiter == " " and not even:
            return 0, even
        return max(map(known_in, rows), default=0), even

    rows = list(_split(lines, max("\t;,| ", key=fit)))
    if any("\0" in line for line in lines[:HEADER_WITHIN]):
        raise InputError(
            f"{source.name} is neither text nor a format that we read.\n"
            "If it is a table, save it as CSV or as .xlsx."
        )
    # In a table of one column, this is how a missing value differs from an empty line.
    return [(n, ["n/a"] if lines[n - 1].strip() == '""' else cells) for n, cells in rows]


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


def _is_row(cells: list[str]) -> bool:
    """Neither empty, nor the fence that a table brings along when it is copied from a page."""
    return any(cells) and not cells[0].startswith("```")


def read_rows(source: Source) -> Rows:
    """The rows that are not empty."""
    if source.kind not in ("text", "xlsx"):
        raise InputError(
            f"{source.name} is not a table that we read.\nSave it as CSV, TSV or .xlsx."
        )
    with reading(source.name):
        rows = _sheet_rows(source) if source.kind == "xlsx" else _text_rows(source)
    if not (rows := [(line, cells) for line, cells in rows if _is_row(cells)]):
        raise InputError(f"{source.name} has no rows.")
    return rows


def only_data(name: str, body: Rows, account: Account) -> Rows:
    """Without a row of units under the header, and the totals under the last row."""

    def is_summary(place: int) -> bool:
        cells = body[place][1]
        column, label = next((i, cell) for i, cell in enumerate(cells) if cell)
        return bool(
            SUMMARY.fullmatch(label)
            and not any(map(is_image, cells))
            and not any(above[column : column + 1] == [label] for _, above in body[:place])
        )

    end = len(body)
    while end and is_summary(end - 1):
        end -= 1
    account.leave("summary row", [f"line {line}" for line, _ in body[end:]], name)
    units = [cell for cell in body[0][1] if cell] if body else []
    start = int(all(map(UNIT.fullmatch, units)) and units not in ([], ["-"]))
    account.leave("row of units", [f"line {line}" for line, _ in body[:start]], name)
    return body[start:end]
