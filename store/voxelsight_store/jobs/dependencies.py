"""A job's output, with the earlier outputs that whoever uses it needs too."""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from voxelsight.planning.catalogue.steps import MODEL_IMPORTS, STEPS
from voxelsight.schemas.model_export import ExportedModel, ManifestSummary, part_folder
from voxelsight.schemas.provenance import Provenance
from voxelsight_store.db.tables import Job


@dataclass(frozen=True)
class Output:
    """What one step made: all of a job's files, or one folder of an imported model's."""

    job: Job
    folder: str  # within the job's files; empty but for the dependencies of an imported model
    provenance: Provenance
    dependencies: dict[str, list["Output"]]


def _provenance(source: Job | ExportedModel) -> Provenance:
    return Provenance(**{name: getattr(source, name) for name in Provenance.model_fields})


def _imported(job: Job, folder: str, model: ExportedModel) -> Output:
    dependencies = {
        slot: [
            _imported(job, folder + part_folder(slot, place), part)
            for place, part in enumerate(parts)
        ]
        for slot, parts in model.parts.items()
    }
    return Output(job, folder, _provenance(model), dependencies)


def output_of(session: Session, job_id: str) -> Output:
    """With its dependencies, at any depth. For an import of a model, it is that model."""
    whole = undefer(Job.summary), undefer(Job.files), undefer(Job.checksums)
    job = session.scalars(select(Job).where(Job.id == job_id).options(*whole)).one()
    if job.kind in MODEL_IMPORTS:
        return _imported(job, "", ManifestSummary.model_validate(job.summary))
    dependencies = {
        slot: [output_of(session, source) for source in ids]
        for slot, ids in job.inputs.items()
        if STEPS[job.kind].inputs[slot].kept
    }
    return Output(job, "", _provenance(job), dependencies)
