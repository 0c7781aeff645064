"""Opening what a step made, for the steps that take it."""

from pathlib import Path

from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.model_export import ExportedModel, part_folder
from voxelsight.schemas.steps import Artifact


def exported_artifact(model: ExportedModel, folder: Path, id: str) -> Artifact:
    """The model of an export that lies unpacked in `folder`. Its dependencies share its `id`."""
    step = STEPS.get(model.kind)
    if step is None or model.summary["format"] > step.format:
        raise InputError(f"{id} was made by a newer Voxelsight. Upgrade to use it.")
    dependencies = {
        slot: [
            exported_artifact(part, folder / part_folder(slot, place), id)
            for place, part in enumerate(parts)
        ]
        for slot, parts in model.parts.items()
    }
    return Artifact(
        id,
        model.kind,
        model.name,
        model.key,
        folder,
        model.seed,
        model.options,
        model.summary,
        dependencies,
    )
