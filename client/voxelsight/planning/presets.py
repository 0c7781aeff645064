"""The presets, and merging one with a request's overrides."""

import re
from collections.abc import Collection, Container, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from voxelsight.planning.catalogue.model_steps import METHODS
from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.custom import METHOD_NAME, CustomOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import Options, PictureOptions
from voxelsight.schemas.resources import Preset
from voxelsight.schemas.selection import Selection

NAMES: tuple[Preset, ...] = ("quick", "standard", "paper")
GROUPS: dict[str, type[Options]] = {"selection": Selection} | {
    step.group: step.options for step in STEPS.values() if step.group
}

# Options that are not listed have their declared default in every preset.
TABLE: dict[str, tuple[Any, Any, Any]] = {
    #                           quick        standard     paper
    "size":                    (64,          128,         128),
    "generator.backbone":      ("resnet18",  "resnet50",  "resnet50"),
    "generator.semantic":      ("resnet18",  "resnet50",  "vgg19"),
    "generator.perceptual":    ("backbone",  "backbone",  "lpips"),
    "generator.latent":        (256,         1024,        1024),
    "generator.cells":         (4,           4,           1),
    "generator.width":         (32,          64,          64),
    "generator.epochs":        (None,        None,        400),
    "generator.steps":         (1400,        8000,        None),
    "generator.batch":         (32,          64,          64),
    "generator.learning_rate": (2e-3,        1e-3,        2e-4),
    "decoder.hidden":          (512,         2048,        2048),
    "decoder.epochs":          (None,        None,        240),
    "decoder.steps":           (300,         600,         None),
    "decoder.batch":           (32,          64,          64),
    "decoder.learning_rate":   (1e-3,        3e-4,        3e-4),
    "decoder.gain":            ("auto",      "auto",      1.0),
    "encoder.model":           ("ridge",     "ridge",     "etecrm"),
    "encoder.backbone":        ("resnet18",  "resnet50",  "resnet50"),
    "encoder.input_size":      (96,          128,         128),
    "encoder.evaluator":       ("whitened",  "whitened",  "mse"),
    "encoder.select_on":       ("held-out",  "held-out",  "training"),
    "categories.classifier":   ("resnet18",  "resnet50",  "resnet50"),
    "bank.prior":              ("auto",      "biggan",    "biggan"),
    "bank.candidates":         (20_000,      102_400,     102_400),
    "ranker.contrast":         (2.0,         2.0,         1.0),
    "hybrid.backbone":         ("resnet18",  "resnet50",  "resnet50"),
    "hybrid.input_size":       (96,          128,         128),
    "hybrid.steps":            (40,          100,         100),
    "inversion.size":          (96,          224,         224),
    "inversion.backbone":      ("resnet18",  "resnet50",  "resnet50"),
    "inversion.input_size":    (96,          128,         128),
    "inversion.steps":         (24,          60,          60),
    "report.metrics":          ([],          [],          ["lpips", "alexnet"]),
}  # fmt: skip


def _unknown(name: str, known: Iterable[str]) -> InputError:
    close = get_close_matches(name, list(known), 1)
    hint = f"Did you mean {close[0]}?" if close else "`voxelsight options` lists them."
    return InputError(f"There is no option {name}. {hint}")


def validate[OptionsT: Options](
    kind: type[OptionsT], values: Mapping[str, Any], prefix: str = ""
) -> OptionsT:
    """`values` as options of that `kind`. Messages put `prefix` before an option's name."""
    for name in values.keys() - kind.model_fields.keys():
        raise _unknown(prefix + name, (prefix + field for field in kind.model_fields))
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        subject = (
            f"Option {prefix}{first['loc'][0]} cannot be {first['input']!r:.80}"
            if first["loc"]
            else "These options conflict"
        )
        raise InputError(f"{subject}: {first['msg'].removeprefix('Value error, ')}.") from error


class OptionGroups(dict[str, Options]):
    """Complete options for each group of an experiment, by the group's name."""

    def of[OptionsT: Options](self, kind: type[OptionsT]) -> OptionsT:
        """Those of the one group whose options are a `kind`."""
        return next(options for options in self.values() if isinstance(options, kind))


def _by_group(
    values: Mapping[str, Any], groups: Mapping[str, type[Options]]
) -> dict[str, dict[str, Any]]:
    """Sort `group.option` names into their groups. A bare name goes to each group that has it."""
    grouped: dict[str, dict[str, Any]] = {group: {} for group in groups}
    known = [(group, field) for group, kind in groups.items() for field in kind.model_fields]
    for name in sorted(values, key=lambda name: "." in name):  # the more exact name wins
        targets = [(group, field) for group, field in known if name in (field, f"{group}.{field}")]
        if not targets:
            raise _unknown(
                name, (f"{group}.{field}" if "." in name else field for group, field in known)
            )
        for group, field in targets:
            grouped[group][field] = values[name]
    return grouped


def flatten(values: Mapping[str, Any], groups: Container[str] = GROUPS) -> dict[str, Any]:
    """`{"generator": {"epochs": 1}}`, as TOML reads a dotted key, to `{"generator.epochs": 1}`."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        nested = name in groups and isinstance(value, dict)
        flat |= (
            {f"{name}.{field}": inner for field, inner in value.items()}
            if nested
            else {name: value}
        )
    return flat


def _refuse_other_groups(names: Iterable[str], groups: Collection[str]) -> None:
    for name in names:
        owners = [group for group, own in _by_group({name: None}, GROUPS).items() if own]
        if not set(owners) & set(groups):
            raise InputError(
                f"The option {name} is of {', '.join(owners)}, which this model does not fit. "
                f"It takes those of {', '.join(groups)}."
            )


def _custom_options(method: str, picture: Options, settings: dict[str, Any]) -> CustomOptions:
    """Without the digest of its code, which is the server's to find."""
    if not re.match(METHOD_NAME, method):
        raise InputError(f"There is no method {method}. Choose from {', '.join(METHODS)}.")
    return validate(CustomOptions, dict(picture, method=method, code="", settings=settings))


def resolve_options(
    preset: Preset,
    overrides: Mapping[str, Any],
    methods: Iterable[str] = (),
    only: Collection[str] | None = None,
) -> OptionGroups:
    """A preset with `overrides` over it.

    Each of `methods` that is a user's own gets a group too. If `only` names groups, an override
    that reaches none of them is refused.
    """
    if preset not in NAMES:
        raise InputError(f"There is no preset {preset}. Choose from {', '.join(NAMES)}.")
    settings: dict[str, dict[str, Any]] = {
        method: {} for method in methods if method not in METHODS and method not in GROUPS
    }
    groups = GROUPS | dict.fromkeys(settings, PictureOptions)
    given = flatten(overrides, groups)
    for name in list(given):
        method, _, option = name.partition(".")
        if method in settings and option not in PictureOptions.model_fields:
            settings[method][option] = given.pop(name)
    if only is not None:
        _refuse_other_groups(given, only)

    column = {name: row[NAMES.index(preset)] for name, row in TABLE.items()}
    base = _by_group({name: value for name, value in column.items() if value is not None}, groups)
    resolved = OptionGroups()
    for group, own in _by_group(given, groups).items():
        if "epochs" in own and "steps" in groups[group].model_fields:
            base[group].pop("steps", None)  # or the preset's steps would overrule the user's epochs
        resolved[group] = validate(groups[group], base[group] | own, f"{group}.")
    for method, own in settings.items():
        resolved[method] = _custom_options(method, resolved[method], own)
    return resolved


def describe() -> dict[str, dict[str, Any]]:
    """Every option's description, and its value in each preset."""
    resolved = {preset: resolve_options(preset, {}) for preset in NAMES}
    return {
        f"{group}.{name}": {"description": field.description}
        | {preset: getattr(resolved[preset][group], name) for preset in NAMES}
        for group, kind in GROUPS.items()
        for name, field in kind.model_fields.items()
    }
