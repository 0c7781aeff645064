"""Moving jobs between states, and what follows for their neighbours. Hold the project's lock."""

from typing import Any

from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session

from voxelsight.schemas.resources import UNFINISHED, Failure
from voxelsight_store.graph import is_ready, reachable
from voxelsight_store.tables import Edge, Event, Job, now

FIRST_BACKOFF = 4.0


def add_event(session: Session, job: Job, kind: str, data: dict[str, Any]) -> None:
    session.flush()
    last = select(func.coalesce(func.max(Event.id), 0)).where(Event.job == job.id).scalar_subquery()
    session.execute(
        insert(Event).values(job=job.id, id=last + 1, project=job.project, type=kind, data=data)
    )


def move(session: Session, job: Job, state: str, message: str = "") -> None:
    job.state, job.message = state, message
    if state not in UNFINISHED:
        job.finished = session.scalar(select(now()))
    add_event(session, job, "state", {"state": state, "attempt": job.attempt, "message": message})


def to_publish(session: Session, *where: Any) -> list[Job]:
    """The ready jobs among those, each with a time to be published again if no worker takes it."""
    jobs = list(session.scalars(select(Job).where(is_ready(), *where).order_by(Job.number)))
    time = session.scalars(select(now())).one()
    for job in jobs:
        job.backoff = min(max(2 * job.backoff, FIRST_BACKOFF), 300)
        job.due = time + job.backoff
    return jobs


def succeed(
    session: Session, job: Job, summary: dict[str, Any], files: dict[str, int]
) -> list[Job]:
    """Returns the jobs that were waiting only for this one."""
    job.summary, job.files, job.progress = summary, files, 1.0
    move(session, job, "succeeded")
    return to_publish(session, Job.id.in_(select(Edge.job).where(Edge.input == job.id)))


def requeue(session: Session, job: Job, message: str, delay: float = 0) -> None:
    """The sweeper publishes it after `delay`."""
    job.backoff, job.due = 0, session.scalars(select(now())).one() + delay
    move(session, job, "queued", message)


def crash(session: Session, job: Job, cause: str, limit: int) -> None:
    job.crashes += 1
    if job.crashes < limit:
        requeue(session, job, f"{cause}; trying again")
    else:
        message = (
            f"The job was started {job.crashes} times and got no further. The last time, {cause}."
        )
        end(session, job, Failure(message=message))


def end(session: Session, job: Job, failure: Failure | None) -> None:
    """Fail a job, or cancel it. What needs it fails, and what only it needed is cancelled."""
    job.error = failure.model_dump() if failure else None
    move(session, job, "failed" if failure else "cancelled", failure.message if failure else "")
    outcome = f"failed: {failure.message}" if failure else "was cancelled."
    inherited = Failure(
        message=f"Step {job.kind} ({job.id}) {outcome}",
        bad_input=bool(failure and failure.bad_input),
        job=job.id,
    )
    dependents = [j for j in reachable(session, [job.id], upstream=False) if j.state in UNFINISHED]
    for dependent in dependents:
        dependent.error = inherited.model_dump()
        move(session, dependent, "failed", inherited.message)
    # A job is newer than its inputs, so going back in time meets each after all that need it.
    for source in reversed(reachable(session, [j.id for j in (job, *dependents)], upstream=True)):
        if source.state in UNFINISHED and not source.requested:
            users = (
                select(Edge)
                .join(Job, Job.id == Edge.job)
                .where(Edge.input == source.id, Job.state.in_(UNFINISHED))
            )
            if not session.scalar(select(users.exists())):
                move(session, source, "cancelled", "nothing needs it any more")
