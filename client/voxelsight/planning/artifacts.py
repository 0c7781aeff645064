"""Opening what a step made, for the steps that take it."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.model_export import ExportedModel, part_folder
from voxelsight.schemas.options import Options
from voxelsight.schemas.provenance import Provenance
from voxelsight.schemas.resources import Failure
from voxelsight.schemas.steps import Artifact
from voxelsight.schemas.summaries import StepSummary


class StoredArtifact(BaseModel):
    """An `Artifact` on this machine's disk, with its options and summary still as stored."""

    id: str
    path: Path
    provenance: Provenance
    dependencies: dict[str, list["StoredArtifact"]] = {}
    failure: Failure | None = None


def _parse(about: Provenance, id: str) -> tuple[Options | None, StepSummary | None]:
    if about.summary is None:
        return None, None
    step = STEPS.get(about.kind)
    if step is None or about.summary.get("format", 1) > step.format:
        raise InputError(f"{id} was made by a newer Voxelsight. Upgrade to use it.")
    try:
        # A later release may add options without raising the format.
        options = step.options.model_validate(about.options, extra="ignore")
        return options, step.summary.model_validate(about.summary)
    except ValidationError as refusal:
        error = refusal.errors()[0]
        raise InputError(
            f"The record of {id} cannot be read at {'.'.join(map(str, error['loc']))}: "
            f"{error['msg']}.\nIf a newer Voxelsight made it, upgrade to use it."
        ) from refusal


def open_artifact(stored: StoredArtifact) -> Artifact:
    """With its options and summary parsed, once. What a newer release made is refused."""
    about = stored.provenance
    options, summary = _parse(about, stored.id)
    dependencies = {
        slot: list(map(open_artifact, sources)) for slot, sources in stored.dependencies.items()
    }
    return Artifact(
        id=stored.id,
        kind=about.kind,
        name=about.name,
        key=about.key,
        path=stored.path,
        seed=about.seed,
        options=options,
        summary=summary,
        dependencies=dependencies,
        failure=stored.failure,
    )


def _unpacked(model: ExportedModel, folder: Path, id: str) -> StoredArtifact:
    dependencies = {
        slot: [
            _unpacked(part, folder / part_folder(slot, place), id)
            for place, part in enumerate(parts)
        ]
        for slot, parts in model.parts.items()
    }
    return StoredArtifact(id=id, path=folder, provenance=model, dependencies=dependencies)


def exported_artifact(model: ExportedModel, folder: Path, id: str) -> Artifact:
    """The model of an export that lies unpacked in `folder`. Its dependencies share its `id`."""
    return open_artifact(_unpacked(model, folder, id))
