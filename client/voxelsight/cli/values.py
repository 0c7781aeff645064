"""Options as users type them, on the command line and in TOML files."""

import json
import re
import tomllib
from argparse import Namespace
from pathlib import Path
from typing import Any

from voxelsight.cli.flags import flag_names
from voxelsight.paths import means_time_series
from voxelsight.planning.presets import flatten
from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.estimate_options import EstimateOptions
from voxelsight.schemas.options import Options

INPUT_FLAGS = {
    "images": "--images",
    "trials": "--trials",
    "mask": "--mask",
    "confounds": "--confounds",
    "derivatives": "--derivatives",
    "rois": "--roi",
    "image_sets": "--extra-images",
}
FLAGS = INPUT_FLAGS | flag_names(ImportOptions) | flag_names(EstimateOptions)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from error


def pairs(items: list[str], flag: str) -> list[tuple[str, str]]:
    """The names and values of a flag that takes NAME=VALUE."""
    for item in items:
        if "=" not in item:
            raise InputError(f"{flag} takes NAME=VALUE, not {item}.")
    return [(name.strip(), value) for item in items for name, _, value in [item.partition("=")]]


def typed(items: list[str]) -> dict[str, Any]:
    """Values are JSON where they can be, and otherwise text."""
    values = {}
    for name, text in pairs(items, "--set"):
        try:
            values[name] = json.loads(text, parse_constant=str)
        except ValueError:
            values[name] = text
    return values


def overrides(arguments: Namespace) -> dict[str, Any]:
    """An experiment's options: a file's, with those of the flags over them."""
    from_file = flatten(read_toml(arguments.options)) if arguments.options else {}
    return (
        from_file
        | ({"bank.prior": arguments.prior} if arguments.prior else {})
        | typed(arguments.set)
    )


def as_flags(message: str) -> str:
    """The service names options, such as `rows=trials`. Here they are typed as --rows trials."""

    def flag(found: re.Match[str]) -> str:
        name, column, value = found.groups()
        if name not in FLAGS:
            return found[0]
        typed = f"{column}={value}" if column else value
        return f"{FLAGS[name]} {typed}" if typed else FLAGS[name]

    return re.sub(r"`(\w+)(?:\.(\w+))?(?:=([^`]+))?`", flag, message)


def typed_options(arguments: Namespace, model: type[Options]) -> dict[str, Any]:
    """Those of the model's options whose flags were given."""
    values = {name: getattr(arguments, name) for name in flag_names(model)}
    if values["columns"]:
        values["columns"] = dict(pairs(values["columns"], "--column"))
    return {name: value for name, value in values.items() if value is not None}


def run_flags(arguments: Namespace) -> dict[str, Any]:
    """The keywords of `Client.betas` that only time series take."""
    paths = {"derivatives": arguments.derivatives, "confounds": arguments.confounds}
    given = {name: value for name, value in paths.items() if value}
    return given | typed_options(arguments, EstimateOptions)


def data_flags(arguments: Namespace) -> dict[str, Any]:
    """The arguments of `Client.dataset`."""
    rois = pairs(arguments.roi, "--roi")
    if len(dict(rois)) < len(rois):
        raise InputError(
            "Two --roi flags have the same name. Call them lh.V1 and rh.V1, say; both count as V1."
        )
    options = typed_options(arguments, ImportOptions)
    for_runs = run_flags(arguments)
    if means_time_series(arguments.files, for_runs):
        options |= for_runs
    elif unused := [name for name in for_runs if name not in options]:
        raise InputError(
            f"{FLAGS[unused[0]]} is for time series: a BIDS folder, or runs with their --tr."
        )
    return {
        "responses": arguments.files,
        "images": arguments.images,
        "trials": arguments.trials,
        "mask": arguments.mask,
        "rois": dict(rois),
    } | options
