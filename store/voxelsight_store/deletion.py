"""Deleting a file or a job, with everything that was stored for it."""

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from voxelsight.schemas.resources import UNFINISHED
from voxelsight_store import states
from voxelsight_store.errors import Refusal
from voxelsight_store.graph import reachable
from voxelsight_store.objects import attempts_path, checkpoints_path, file_path
from voxelsight_store.store import Store
from voxelsight_store.tables import Edge, File, Job


def unused_files(session: Session, *where: ColumnElement[bool]) -> list[File]:
    used = select(Edge).where(Edge.input == File.id).exists()
    return list(session.scalars(select(File).where(~used, *where)))


def _spare_shared_generators(session: Session, target: str) -> None:
    """A finished generator holds nothing of a subject's responses, and others may use it."""
    downstream = reachable(session, [target], upstream=False)
    going = {target, *(job.id for job in downstream)}
    for job in downstream:
        if (job.kind, job.state) != ("train-generator", "succeeded"):
            continue
        users = [job, *reachable(session, [job.id], upstream=False)]
        subjects = {dataset for user in users for dataset in user.inputs.get("dataset", [])}
        if subjects - going and not going.intersection(job.inputs.get("images", [])):
            session.execute(delete(Edge).where(Edge.job == job.id, Edge.input.in_(going)))
            job.inputs = {
                slot: [i for i in ids if i not in going] for slot, ids in job.inputs.items()
            }


def remove(store: Store, target: Job | File, cascade: bool) -> None:
    """Rows go first. The sweeper collects any bytes that a crash here leaves behind."""
    with store.locked(target.project) as session:
        _spare_shared_generators(session, target.id)
        jobs = reachable(session, [target.id], upstream=False)
        if jobs and not cascade:
            ids = [job.id for job in jobs]
            listed = ", ".join(ids[:10]) + (" and more" if len(ids) > 10 else "")
            raise Refusal(
                409,
                f"{target.id} is needed by {listed}. Delete with cascade to remove them too.",
                ids,
            )
        jobs += session.scalars(select(Job).where(Job.id == target.id))
        for job in reversed(jobs):
            if job.state in UNFINISHED:
                states.end(session, job, None)
        session.flush()
        session.execute(delete(Job).where(Job.id.in_([job.id for job in jobs])))
        sources = {target.id} | {
            source for job in jobs for ids in job.inputs.values() for source in ids
        }
        files = unused_files(session, File.id.in_(sources))
        for file in files:
            session.delete(file)
        keys = select(Job.key).where(
            Job.project == target.project, Job.key.in_([job.key for job in jobs])
        )
        shared = set(session.scalars(keys))  # a resubmitted job resumes from the same checkpoints
    for file in files:
        store.objects.remove(file_path(file))
    for job in jobs:
        store.objects.remove_all(attempts_path(job))
        if job.key not in shared:
            store.objects.remove_all(checkpoints_path(job))
