"""Each row's image, from the column that names it and from the columns beside that."""

from collections import Counter
from dataclasses import replace

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight_data.io.columns import image_columns
from voxelsight_data.io.images import Pictures
from voxelsight_data.io.labels import mentions
from voxelsight_data.io.table import DROPPED, Table
from voxelsight_data.prepare.pairing import (
    NO_STIMULUS,
    are_numbers,
    bare,
    by_number,
    match_stimuli,
    path_parts,
)


def with_names_found(table: Table, pictures: Pictures) -> Table:
    """With a column of any header as `stimulus`, if it holds the images' names."""
    if "stimulus" in table.columns or not (header := _naming_column(table, pictures)):
        return table
    columns, headers = {"stimulus": table.given[header]}, {"stimulus": header}
    return replace(table, columns=table.columns | columns, headers=table.headers | headers)


def _naming_column(table: Table, pictures: Pictures) -> str | None:
    """The first that holds the names of image files, without their endings."""
    if pictures.numbered:
        return None
    stems = {bare(name.rpartition("/")[2]).casefold() for name in pictures.names}
    for header, cells in table.given.items():
        shown = (cell for cell, role in zip(cells, table.roles, strict=True) if role not in DROPPED)
        names = {cell.casefold() for cell in shown if cell}
        if len(names) > 1 and names <= stems and not are_numbers(names):
            return header
    return None


def _likeliest_first(table: Table) -> list[list[str]]:
    """The columns that may name an image's folder. A subject's answers may name them too."""
    return [*table.columns.values(), *table.given.values()]


def _in_folders(cells: list[str], table: Table, pictures: Pictures) -> list[str]:
    """Names that several folders share, behind the folder that another column gives."""
    if any("/" in cell or "\\" in cell for cell in cells):
        return cells
    leaves = [bare(name.rpartition("/")[2]).casefold() for name in pictures.names]
    folders = {folder for name in pictures.names for folder in path_parts(name)[0][-1:]}
    for others in _likeliest_first(table):
        pairs = {
            (cell, other.casefold()) for cell, other in zip(cells, others, strict=True) if cell
        }
        named = {other for _, other in pairs}
        is_shared = len(set(leaves)) < len(leaves) and len(named) > 1 and named <= folders
        # Where most names stand in two categories and one's folder is missing, so are its files.
        is_twice = others is table.columns.get("category") and len(pairs) > 1.5 * len(dict(pairs))
        if is_shared or (is_twice and all(named) and set() < named & folders < named):
            return [cell and f"{other}/{cell}" for cell, other in zip(cells, others, strict=True)]
    return cells


def _within_groups(
    cells: list[str], table: Table, pictures: Pictures, first: int | None
) -> list[int] | None:
    """Each row's image, where numbers start again in each folder or file that a column names."""
    labels = set(cells) - NO_STIMULUS
    first = 0 if first is None and "0" in labels else first
    for column in _likeliest_first(table):
        pairs = {pair for pair in zip(column, cells, strict=True) if pair[1] in labels}
        groups = len(pairs) > len(labels) and mentions(pictures.origins, {own for own, _ in pairs})
        if not groups or len(labels) > max(Counter(groups).values()):
            continue
        places: dict[tuple[str, str], int] = {}
        for group in {own for own, _ in pairs}:
            rows = [row for row, own in enumerate(groups) if own == group]
            numbers = {cell for own, cell in pairs if own == group}
            found = by_number(numbers, len(rows), f"{pictures.label}'s {group}", table.name, first)
            places |= {(group, number): rows[place] for number, place in found.items()}
        return [places.get(pair, NO_IMAGE) for pair in zip(column, cells, strict=True)]
    return None


def find_stimuli(table: Table, pictures: Pictures, options: ImportOptions) -> list[int]:
    """For each row, its place among `pictures`, or NO_IMAGE. One that is dropped needs no image."""
    cells = table.columns["stimulus"]
    has_names = not pictures.numbered and options.count_from is None
    if has_names and are_numbers(cells) and "stimulus" not in options.columns:
        # A number is a guess at a file's place. Its name, in a column beside it, is none.
        named = image_columns(table.given) or list(filter(None, [_naming_column(table, pictures)]))
        if len(named) == 1 and len(set(table.given[named[0]])) >= len(set(cells)):
            cells, table.headers["stimulus"] = table.given[named[0]], named[0]
    cells = ["" if role in DROPPED else c for c, role in zip(cells, table.roles, strict=True)]
    cells = _in_folders(cells, table, pictures) if has_names else cells
    first = table.count_from if options.count_from is None else options.count_from
    if are_numbers(cells) and (shown := _within_groups(cells, table, pictures, first)):
        return shown
    table = replace(table, columns={"stimulus": cells})
    return match_stimuli(table, len(table), pictures, options.count_from)
