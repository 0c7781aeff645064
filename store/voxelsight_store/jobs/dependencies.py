"""A job's output, with the earlier outputs that whoever uses it needs too."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from voxelsight.planning.catalogue.steps import MODEL_IMPORTS, STEPS
from voxelsight.schemas.model_export import part_folder
from voxelsight_store.db.tables import Job

ABOUT = ("kind", "name", "key", "seed", "options", "summary")


@dataclass(frozen=True)
class Part:
    job: Job
    folder: str  # within the job's output; empty but for the parts of an imported model
    about: dict[str, Any]
    parts: dict[str, list["Part"]]


def _imported(job: Job, folder: str, manifest: dict[str, Any]) -> Part:
    parts = {
        slot: [
            _imported(job, folder + part_folder(slot, i), part) for i, part in enumerate(members)
        ]
        for slot, members in manifest["parts"].items()
    }
    return Part(job, folder, {name: manifest[name] for name in ABOUT}, parts)


def unfold(session: Session, job_id: str) -> Part:
    whole = undefer(Job.summary), undefer(Job.files), undefer(Job.checksums)
    job = session.scalars(select(Job).where(Job.id == job_id).options(*whole)).one()
    if job.kind in MODEL_IMPORTS:
        return _imported(job, "", job.summary or {})
    parts = {
        slot: [unfold(session, part) for part in ids]
        for slot, ids in job.inputs.items()
        if STEPS[job.kind].inputs[slot].kept
    }
    return Part(job, "", {name: getattr(job, name) for name in ABOUT}, parts)
