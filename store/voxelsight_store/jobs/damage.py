"""What follows from finding damage.

Nothing is removed: the rest of a damaged output still downloads, and a backup can mend it. Its row
is marked, so that no request reuses it, and the same request therefore makes it anew.
"""

import logging

from sqlalchemy import select, update
from sqlalchemy.orm import Session, aliased, undefer

from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.planning.experiments import Plan
from voxelsight.schemas.selection import Selection
from voxelsight_store.blobs.checksums import Damaged, StoredFile, read_checked, stored_outputs
from voxelsight_store.db.tables import LIVE, Edge, File, Job
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs.graph import reachable
from voxelsight_store.store import Store

WITH_CHECKSUMS = (undefer(Job.files), undefer(Job.checksums))
log = logging.getLogger(__name__)


def outputs_of(store: Store, job_id: str) -> dict[str, StoredFile]:
    """Empty if the job has been deleted."""
    with store.sessions() as session:
        job = session.scalar(select(Job).where(Job.id == job_id).options(*WITH_CHECKSUMS))
    return stored_outputs(job) if job else {}


def read_output(store: Store, job_id: str, name: str) -> bytes:
    """One of the files that a job made, for the service's own use."""
    if not (file := outputs_of(store, job_id).get(name)):
        raise Refusal(404, f"{job_id} has just been deleted.")
    return b"".join(read_checked(store.objects, file))


def _is_spoiled(user: Job, source: Job) -> bool:
    """Whether `user` must be made anew when its input `source` is.

    Data is imported alike each time, so what was fitted to it stays. A training on a GPU ends with
    other weights each time, and nothing that was built on the old ones may meet the new. A
    study that was reused would never ask for its damaged report again.
    """
    slots = STEPS[user.kind].inputs
    keeps_it = any(slots[slot].kept for slot, ids in user.inputs.items() if source.id in ids)
    is_data = source.makes in ("dataset", "image-set", "estimate")
    return keeps_it or not is_data or user.state == "queued"


def made_anew(store: Store, damaged: Damaged) -> str | None:
    """The id of the whole job that has taken the damaged one's place, if there is one."""
    old = aliased(Job)
    twins = select(Job.id).join(old, (old.project == Job.project) & (old.key == Job.key))
    whole = Job.id != old.id, Job.state == "succeeded", Job.damage.is_(None)
    with store.sessions() as session:
        return session.scalar(twins.where(old.id == damaged.owner, *whole))


def record(store: Store, damaged: Damaged) -> None:
    """Mark the damaged file or job, and the jobs that cannot be reused without it."""
    log.error("%s", damaged.cause)
    with store.sessions() as session:
        owner: Job | File | None = session.scalar(
            select(Job).where(Job.id == damaged.owner)
        ) or session.scalar(select(File).where(File.id == damaged.owner))
    if owner is None:
        return
    table = type(owner)
    with store.locked(owner.project) as session:
        session.execute(update(table).where(table.id == owner.id).values(damage=damaged.cause))
        if isinstance(owner, File):  # uploading it again mends it where it is
            return
        users = select(Job).join(Edge, Edge.job == Job.id).where(Edge.input == owner.id)
        spoiled = [user for user in session.scalars(users) if _is_spoiled(user, owner)]
        for job in (*spoiled, *reachable(session, [job.id for job in spoiled], upstream=False)):
            job.damage = job.damage or f"It is built on {owner.id}, which is damaged."


def _can_be_reused(session: Session, job: Job) -> bool:
    """For a job whose own files are whole. Not once it has been made anew."""
    inputs = select(Job).join(Edge, Edge.input == Job.id).where(Edge.job == job.id)
    marked = session.scalars(inputs.where(Job.damage.is_not(None))).all()
    anew = select(Job.id).where(Job.project == job.project, Job.key == job.key, LIVE)
    return not any(_is_spoiled(job, source) for source in marked) and not session.scalar(anew)


def clear(store: Store, whole: Job | File) -> None:
    """Take the mark off something that has proved whole, as after a restore from a backup."""
    table = type(whole)
    with store.locked(whole.project) as session:
        if isinstance(whole, File) or _can_be_reused(session, whole):
            session.execute(update(table).where(table.id == whole.id).values(damage=None))


def plan_again(job: Job) -> Plan:
    """The step that made `job`, for a request that names a damaged job as its input."""
    return Plan(
        job.kind,
        STEPS[job.kind].options(**job.options),
        {slot: list(ids) for slot, ids in job.inputs.items()},
        Selection(**job.selection),
        job.seed,
        job.name,
        "long" if job.queue == "long" else "short",
    )
