"""Deleting a file or a job, with everything that was stored for it."""

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from voxelsight.schemas.resources import UNFINISHED
from voxelsight_store import states
from voxelsight_store.errors import Refusal
from voxelsight_store.lookup import reachable
from voxelsight_store.objects import checkpoints_path, file_path
from voxelsight_store.store import Store
from voxelsight_store.tables import Edge, File, Job


def unused_files(session: Session, *where: ColumnElement[bool]) -> list[File]:
    used = select(Edge).where(Edge.input == File.id).exists()
    return list(session.scalars(select(File).where(~used, *where)))


def remove(store: Store, target: Job | File, cascade: bool) -> None:
    """Rows go first. The sweeper collects any bytes that a crash here leaves behind."""
    with store.locked(target.project) as session:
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
        store.objects.remove_all(f"{job.project}/outputs/{job.id}")
        if job.key not in shared:
            store.objects.remove_all(checkpoints_path(job))
