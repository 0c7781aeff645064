"""Writes options.md and report.schema.json from the schemas: `python -m docs.generate`."""

import json
from pathlib import Path

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.planning.presets import NAMES, describe
from voxelsight.schemas.report.experiment import Report
from voxelsight.schemas.report.study import StudyReport
from voxelsight_store.settings import Settings

PAGE = Path(__file__).with_name("options.md")
SCHEMA = Path(__file__).with_name("report.schema.json")
INTRODUCTION = """# Options

`python -m docs.generate` writes this page from the schemas.

Set an option with `--set generator.epochs=100`, in a TOML file given as `--options FILE.toml`, or
in a request's `options`. A name without its group, such as `size`, goes to every group that has it.
Setting `epochs` clears the preset's `steps`. The default preset is `standard` if the workers have
[proved their GPUs](deployment.md#gpus), and otherwise `quick`.
"""


def _table(title: str, header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"## {title}", "", *lines, ""])


def _code(value: object) -> str:
    return f"`{json.dumps(value).strip(chr(34))}`"


def page() -> str:
    options = [
        [f"`{name}`", *(_code(o[preset]) for preset in NAMES), o["description"]]
        for name, o in describe().items()
    ]
    steps = [
        [
            f"`{kind}`",
            step.makes,
            ", ".join(
                f"`{name}`{'' if slot.required else '?'}{'+' * slot.many}"
                for name, slot in step.inputs.items()
            ),
            f"`{step.group}.*`" if step.group else "below",
        ]
        for kind, step in STEPS.items()
    ]
    others = [
        [
            f"`{kind}`",
            f"`{name}`",
            "required" if field.is_required() else _code(field.default),
            str(field.description),
        ]
        for kind, step in STEPS.items()
        if not step.group
        for name, field in step.options.model_fields.items()
    ]
    settings = [
        [
            f"`VOXELSIGHT_{name.upper()}`",
            "" if f.default is None else _code(f.default),
            str(f.description),
        ]
        for name, f in Settings.model_fields.items()
    ]
    settings += [
        ["`VOXELSIGHT_HOME`", "`~/.local/share/voxelsight`", "The service's folder."],
        ["`VOXELSIGHT_WEIGHTS`", "`~/.cache/voxelsight/weights`", "Pretrained weights."],
        ["`VOXELSIGHT_OFFLINE`", "", "Set it to 1, and weights are never downloaded."],
    ]
    tables = [
        _table("Experiments", ["Option", *NAMES, "Meaning"], options),
        _table("Steps", ["Kind", "Makes", "Inputs (? optional, + several)", "Options"], steps),
        _table("Options of the other steps", ["Step", "Option", "Default", "Meaning"], others),
        _table("Server settings", ["Variable", "Default", "Meaning"], settings),
    ]
    return "\n".join([INTRODUCTION, *tables])


def report_schema() -> str:
    """The JSON Schema of report.json, an experiment's or a study's."""
    about = {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": "report.json",
        "description": f"Voxelsight's report on an experiment, in format {STEPS['report'].format}, "
        f"or on a study, in format {STEPS['compare'].format}.",
    }
    schema = TypeAdapter(Report | StudyReport).json_schema(mode="serialization")
    return json.dumps(about | schema, indent=1) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
    SCHEMA.write_text(report_schema())
