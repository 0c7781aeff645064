"""Opening what a step made, for the steps that take it."""

from pathlib import Path

from pydantic import BaseModel

from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.model_export import ExportedModel, part_folder
from voxelsight.schemas.provenance import Provenance
from voxelsight.schemas.resources import Failure
from voxelsight.schemas.steps import Artifact


class StoredArtifact(BaseModel):
    """An `Artifact` on this machine's disk, with its options and summary still as stored."""

    id: str
    path: Path
    provenance: Provenance
    dependencies: dict[str, list["StoredArtifact"]] = {}
    failure: Failure | None = None


def open_artifact(stored: StoredArtifact) -> Artifact:
    """With its options and summary parsed. What a newer release made is refused."""
    about = stored.provenance
    if about.summary is not None:
        step = STEPS.get(about.kind)
        if step is None or about.summary["format"] > step.format:
            raise InputError(f"{stored.id} was made by a newer Voxelsight. Upgrade to use it.")
    dependencies = {
        slot: list(map(open_artifact, sources)) for slot, sources in stored.dependencies.items()
    }
    return Artifact(
        stored.id,
        about.kind,
        about.name,
        about.key,
        stored.path,
        about.seed,
        about.options,
        about.summary or {},
        dependencies,
        stored.failure.model_dump() if stored.failure else None,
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
