"""Numbers as spreadsheets write them, with either decimal mark and with thousands set apart."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from voxelsight_data.io.columns import MISSING
from voxelsight_data.io.labels import plain

OTHER = {".": ",", ",": "."}
GROUPED = r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}(%s\d{3})+"


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of a table's numbers. None if 1,234 could be either a thousand or one."""
    doubtful = plain_integers = False
    for cell in cells:
        marks = [mark for mark in cell if mark in OTHER]
        if not marks:
            plain_integers |= cell.lstrip("-").isdigit()
        elif not re.fullmatch(GROUPED % re.escape(marks[-1]), cell):
            return marks[-1]
        elif len(marks) > 1:
            return OTHER[marks[-1]]
        else:
            doubtful |= marks == [","]
    if doubtful:
        return None if plain_integers else ","
    return "."


def read_number(cell: str, decimal: str | None = None) -> float | None:
    """NaN for a missing value, and None for text. The last mark is the decimal one by default."""
    if "_" in cell:  # Python would take the name 12_3 for 123
        return None
    with suppress(ValueError):
        if decimal != ",":
            return float(cell)
        if "." not in cell:
            return float(cell.replace(",", "."))
    if cell.casefold() in MISSING:
        return np.nan
    cell = plain(cell).replace("\N{MINUS SIGN}", "-")
    decimal = decimal or max(OTHER, key=cell.rfind)
    bare = re.sub(rf"(?<=\d)[\s'\u2019{OTHER[decimal]}](?=\d{{3}}(\D|$))", "", cell)
    try:
        return float(bare.replace(",", "."))
    except ValueError:
        return None
