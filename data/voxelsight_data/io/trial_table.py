"""A table of trials from a user's files: CSV, a workbook, a log, or BIDS event files."""

import re
from dataclasses import replace

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight_data.io import limits
from voxelsight_data.io.columns import (
    MISSING,
    Columns,
    column_key,
    exclusions,
    find_columns,
    is_image,
    known_in,
)
from voxelsight_data.io.labels import ENTITIES, SPLITS, distinct_parts, plain
from voxelsight_data.io.sources import Source
from voxelsight_data.io.table import Origin, Table, join_tables
from voxelsight_data.io.text_rows import HEADER_WITHIN, Rows, only_data, read_rows
from voxelsight_data.prepare.account import Account
from voxelsight_data.prepare.conditions import conditions_in
from voxelsight_data.prepare.roles import find_roles
from voxelsight_data.prepare.splitting import split_columns

NAME_THEM = "stimulus, split, session, run, category"


def _tidy(column: str, header: str, cells: list[str]) -> list[str]:
    if column == "exclude":
        return exclusions(header, cells)
    if column in ("session", "run"):
        return [re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", plain(cell)) for cell in cells]
    return list(map(plain, cells)) if column == "split" else cells


def make_table(name: str, given: Columns, options: ImportOptions) -> Table:
    """From columns under the user's own names."""
    given = {
        header: ["" if cell.casefold() in MISSING else cell for cell in cells]
        for header, cells in given.items()
    }
    headers = find_columns(name, given, options.columns)  # type: ignore[arg-type]
    columns = {ours: _tidy(ours, header, given[header]) for ours, header in headers.items()}
    return Table(name, columns, given=given, headers=headers)


def from_rows(name: str, header: list[str], body: Rows, options: ImportOptions) -> Table:
    """From a file's rows, so that a message can name each one's line."""
    given: Columns = {}
    for place, title in enumerate(header):
        cells = [row[place] if place < len(row) else "" for _, row in body]
        if title or any(cells):
            title = title or f"column {place + 1}"
            while title in given:
                title += " "
            given[title] = cells
    origins = [Origin(name, line) for line, _ in body]
    return replace(make_table(name, given, options), origins=origins)


def _guess_header(name: str, rows: Rows) -> list[str]:
    """For a bare list of images, perhaps with a split and other columns beside it."""
    columns = list(zip(*(cells for _, cells in rows), strict=False))
    header = [f"column {place + 1}" for place in range(len(columns))]
    for place, cells in enumerate(columns):
        if all(cell.casefold() in SPLITS for cell in cells) and "split" not in header:
            header[place] = "split"
    if not any(is_image(cell) for cells in columns for cell in cells):
        raise InputError(
            f"{name} has no header that we know: it starts with {' '.join(rows[0][1])[:80]!r}.\n"
            f"Name its columns in a header row: {NAME_THEM}. Or say which of yours is which, as "
            "with `columns.stimulus=NAME`."
        )
    return header


def _read(source: Source, options: ImportOptions, account: Account) -> Table:
    name, rows = source.name, read_rows(source)
    chosen = set(map(column_key, options.columns.values()))

    def likeness(place: int) -> tuple[int, int]:
        cells = rows[place][1]
        known = known_in(cells) + len(chosen.intersection(map(column_key, cells)))
        return known, sum(map(bool, cells))

    at = max(range(min(len(rows), HEADER_WITHIN)), key=likeness)
    header = rows[at][1]
    if any(map(is_image, header + rows[0][1])):
        header, body = _guess_header(name, rows), rows
    else:
        body = [row for row in rows[at + 1 :] if row[1] != header]  # joined files repeat it
        for line, cells in body if likeness(at)[0] else []:
            if any(cells[len(header) :]):
                raise InputError(
                    f"Line {line} of {name} has {len(cells)} cells, but its header has "
                    f"{len(header)}.\nPut quotes around a value that holds the separator."
                )
    limits.check(name, len(body), limits.TRIALS, "rows")
    if not (body := only_data(name, body, account)):
        raise InputError(f"{name} has a header but no trials.")
    table = from_rows(name, header, body, options)
    if not likeness(at)[0] and not table.columns and not split_columns(table):
        _guess_header(name, rows[:1])
    if {"onset", "event"} <= table.columns.keys() and "stimulus" not in table.columns:
        table.columns.setdefault("category", table.columns["event"])
    return table


def _add_from_names(tables: list[Table]) -> None:
    """The session, run and condition that the files' names give."""
    for ours, pattern in ENTITIES.items():
        found = [pattern.search(table.name) for table in tables]
        if all(found) and (len(tables) > 1 or "onset" in tables[0].columns):
            for table, match in zip(tables, filter(None, found), strict=True):
                table.columns.setdefault(ours, [match[match.lastindex or 0]] * len(table))
    # Each task numbers its runs from 1.
    if all("run" in table.columns and "run" not in table.headers for table in tables):
        runs = {table.clocks()[0][:2] for table in tables}
        parts = distinct_parts(table.name for table in tables)
        for table in tables if len(runs) < len(tables) else []:
            table.columns["run"] = [f"{parts[table.name]}/{table.columns['run'][0]}"] * len(table)
    if conditions := conditions_in([table.name for table in tables]):
        for table, condition in zip(tables, conditions, strict=True):
            table.columns.setdefault("condition", [condition] * len(table))


def read_tables(sources: list[Source], options: ImportOptions, account: Account) -> Table:
    """The files as one table, with what their names say and with each row's role."""
    tables = [_read(source, options, account) for source in sources]
    _add_from_names(tables)
    table = join_tables(tables)
    return replace(table, roles=find_roles(table, options.catch_trials))
