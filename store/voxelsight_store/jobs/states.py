"""Moving jobs between states, and what follows for their neighbours. Hold the project's lock."""

from typing import Any

from sqlalchemy import JSON, ColumnElement, String, bindparam, func, insert, select, update
from sqlalchemy.orm import Session

from voxelsight.schemas.resources import UNFINISHED, Failure
from voxelsight_store.db.slices import IDS_AT_ONCE, ROWS, in_slices
from voxelsight_store.db.tables import Edge, Event, Job, now
from voxelsight_store.jobs import graph
from voxelsight_store.store import Store

_LAST_EVENT = select(func.coalesce(func.max(Event.id), 0)).where(Event.job == Job.id)
_APPEND_EVENT = insert(Event).from_select(
    ["job", "project", "id", "type", "data"],
    select(
        Job.id,
        Job.project,
        _LAST_EVENT.scalar_subquery() + 1,
        bindparam("kind", type_=String),
        bindparam("content", type_=JSON),
    ).where(Job.id.in_(bindparam("jobs", expanding=True))),
)


def _add_events(session: Session, ids: list[str], kind: str, data: dict[str, Any]) -> None:
    session.flush()
    for start in range(0, len(ids), IDS_AT_ONCE):
        event = {"jobs": ids[start : start + IDS_AT_ONCE], "kind": kind, "content": data}
        session.connection().execute(_APPEND_EVENT, event)


def add_event(session: Session, job: Job, kind: str, data: dict[str, Any]) -> None:
    """Append to a job's history."""
    _add_events(session, [job.id], kind, data)


def record_moves(session: Session, ids: list[str], state: str, attempt: int, message: str) -> None:
    """Append one change of state to the history of each of those jobs."""
    _add_events(session, ids, "state", {"state": state, "attempt": attempt, "message": message})


def move(session: Session, job: Job, state: str, message: str = "") -> None:
    """Change a job's state, and record that in its history."""
    job.state, job.message = state, message
    if state not in UNFINISHED:
        job.finished = session.scalar(select(now()))
    record_moves(session, [job.id], state, job.attempt, message)


def _end_all(
    session: Session, which: ColumnElement[bool], state: str, message: str, **more: Any
) -> list[str]:
    """`move` for many jobs at once. Returns their ids."""
    ended = session.execute(
        update(Job)
        .where(which)
        .values(state=state, message=message, finished=session.scalar(select(now())), **more)
        .returning(Job.id, Job.attempt),
        execution_options={"synchronize_session": "fetch"},
    ).all()
    for attempt in {job.attempt for job in ended}:
        alike = [job.id for job in ended if job.attempt == attempt]
        record_moves(session, alike, state, attempt, message)
    return [job.id for job in ended]


def succeed(session: Session, job: Job, summary: dict[str, Any], files: dict[str, int]) -> None:
    """Finish a job with its summary, and each file's size by its path."""
    job.summary, job.files, job.progress = summary, files, 1.0
    move(session, job, "succeeded")


def requeue(session: Session, job: Job, message: str, delay: float = 0) -> None:
    """No worker takes it before `delay` has passed."""
    job.due = session.scalars(select(now())).one() + delay if delay else 0
    move(session, job, "queued", message)


def crash(session: Session, job: Job, cause: str, limit: int) -> list[str]:
    """Returns what `end` does."""
    job.crashes += 1
    if job.crashes < limit:
        requeue(session, job, f"{cause}; trying again")
        return []
    message = f"The job was started {job.crashes} times and got no further. The last time, {cause}."
    return end(session, job, Failure(message=message))


def end(session: Session, job: Job, failure: Failure | None) -> list[str]:
    """Fail a job, or cancel it. What needs it fails, and what only it needed is cancelled.

    In a large study that is too much for one transaction. It returns the ended jobs whose inputs it
    has not come to, for `let_go` once the lock is given up.
    """
    job.error = failure.model_dump() if failure else None
    move(session, job, "failed" if failure else "cancelled", failure.message if failure else "")
    outcome = f"failed: {failure.message}" if failure else "was cancelled."
    inherited = Failure(
        message=f"Step {job.kind} ({job.id}) {outcome}",
        bad_input=bool(failure and failure.bad_input),
        job=job.id,
    )
    dependents = graph.unfinished(graph.walk([job.id], upstream=False)) & ~graph.is_tolerant()
    ended = [job.id]
    ended += _end_all(
        session, dependents, "failed", inherited.message, error=inherited.model_dump()
    )
    while 0 < len(ended) < ROWS:
        _cancel_inputs(session, ended)
    return ended


def _cancel_unneeded(session: Session, among: ColumnElement[bool]) -> list[str]:
    return _end_all(session, among & graph.is_unneeded(), "cancelled", "nothing needs it any more")


def _cancel_inputs(session: Session, ended: list[str]) -> bool:
    """Replace some of `ended` by those of their inputs that nothing needs now, and cancel these."""
    inputs = select(Edge.input).where(Edge.job.in_(ended[-ROWS:]))
    ended[-ROWS:] = _cancel_unneeded(session, graph.unfinished(inputs))
    return bool(ended)


def let_go(store: Store, project: str, ended: list[str]) -> None:
    """Cancel the steps before `ended` that nobody asked for and nothing needs. Hold no lock."""
    if ended:
        in_slices(store, project, lambda session: _cancel_inputs(session, ended))


def let_go_of_all(store: Store, project: str) -> None:
    """The same for a whole project, in case a crash cut `let_go` short. Hold no lock."""
    unneeded = select(Job.id).where(
        Job.project == project, Job.state.in_(UNFINISHED), graph.is_unneeded()
    )
    while True:
        with store.sessions() as session:
            found = session.scalars(unneeded.limit(ROWS)).all()
        if not found:
            return
        with store.locked(project) as session:
            ended = _cancel_unneeded(session, graph.unfinished(found))
        let_go(store, project, ended)
