"""Flags that follow from a model of options, so that each option is declared once."""

import argparse
from collections.abc import Container
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from voxelsight.schemas.data_options import Flag
from voxelsight.schemas.options import Options


def _flag(field: FieldInfo) -> Flag:
    return next((mark for mark in field.metadata if isinstance(mark, Flag)), Flag())


def flag_names(model: type[Options]) -> dict[str, str]:
    """The flag of each option that users type."""
    return {
        name: _flag(field).name or f"--{name.replace('_', '-')}"
        for name, field in model.model_fields.items()
        if not _flag(field).hidden
    }


def _takes(field: FieldInfo) -> dict[str, Any]:
    """The arguments of `add_argument` that say what the flag takes."""
    if get_origin(field.annotation) is dict:
        return {"action": "append", "metavar": _flag(field).metavar}
    kinds = [field.annotation, *get_args(field.annotation)]
    if literal := next((kind for kind in kinds if get_origin(kind) is Literal), None):
        return {"choices": get_args(literal)}
    if bool in kinds:
        return {"action": argparse.BooleanOptionalAction if field.default else "store_true"}
    for number in (int, float):
        if number in kinds:
            return {"type": number, "metavar": _flag(field).metavar or "N"}
    return {"metavar": _flag(field).metavar or "NAME"}


def _help(field: FieldInfo) -> str:
    text = str(field.description).replace("`", "").replace("%", "%%")
    if field.default and not isinstance(field.default, bool):
        text += f" Default: {field.default}."
    return text[0].lower() + text[1:].removesuffix(".")


def add_flags(group: Any, model: type[Options], skip: Container[str] = ()) -> None:
    """Add the model's flags to a parser or a group. One that is not typed is None."""
    for name, flag in flag_names(model).items():
        if name not in skip:
            field = model.model_fields[name]
            group.add_argument(flag, dest=name, default=None, help=_help(field), **_takes(field))
