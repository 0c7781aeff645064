"""A job's selection as its column holds it.

Each step of a cross-validation lists most of a dataset's trials, which for a large study comes to
hundreds of megabytes. So a long, ascending list is stored as a hexadecimal number, with a bit for
each trial. Other lists are stored as they are.
"""

from itertools import pairwise
from typing import Any

from sqlalchemy import JSON, Dialect, TypeDecorator

SPLITS = ("train", "validation", "test")
SHORT = 32


def _to_bits(rows: Any) -> Any:
    if not isinstance(rows, list) or len(rows) <= SHORT:
        return rows
    if rows[-1] > 16 * len(rows) or any(a >= b for a, b in pairwise(rows)):
        return rows
    bits = ["0"] * (rows[-1] + 1)
    for row in rows:
        bits[row] = "1"
    return f"{int(''.join(reversed(bits)), 2):x}"


def _to_rows(stored: Any) -> Any:
    if not isinstance(stored, str):
        return stored
    return [row for row, bit in enumerate(reversed(f"{int(stored, 16):b}")) if bit == "1"]


def pack(selection: dict[str, Any]) -> dict[str, Any]:
    """What is packed already stays as it is, so many rows can share the work."""
    return {name: _to_bits(value) if name in SPLITS else value for name, value in selection.items()}


class PackedSelection(TypeDecorator[dict[str, Any]]):
    """The column's type, which packs on the way in and unpacks on the way out."""

    impl = JSON(none_as_null=True)
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> dict[str, Any]:
        """With each long list of rows as bits."""
        return pack(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> dict[str, Any]:
        """With each split as a list of rows again."""
        return {name: _to_rows(own) if name in SPLITS else own for name, own in value.items()}
