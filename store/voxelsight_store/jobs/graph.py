"""Questions about which jobs need which."""

from collections.abc import Iterable, Sequence
from typing import Any, get_args

from sqlalchemy import ColumnElement, Select, Text, cast, select
from sqlalchemy.orm import Session, aliased

from voxelsight.planning.catalogue.steps import STEPS, STUDIES
from voxelsight.schemas.resources import UNFINISHED, State
from voxelsight_store.db.tables import Edge, Job

ENDED = [state for state in get_args(State) if state not in UNFINISHED]
TOLERANT = [kind for kind, step in STEPS.items() if step.tolerant]


def walk(ids: Iterable[str], *, upstream: bool) -> Select[str]:
    """The ids of what `ids` need, or of the jobs that need them, at any distance."""
    near, far = (Edge.job, Edge.input) if upstream else (Edge.input, Edge.job)
    found = select(far.label("id")).where(near.in_(list(ids))).cte(recursive=True, nesting=True)
    found = found.union(select(far).join(found, near == found.c.id))
    return select(found.c.id)


def reachable(session: Session, ids: Iterable[str], *, upstream: bool) -> list[Job]:
    """The jobs that `ids` need, or that need them, at any distance, oldest first."""
    jobs = select(Job).where(Job.id.in_(walk(ids, upstream=upstream)))
    return list(session.scalars(jobs.order_by(Job.number)))


def is_unfinished(job: Any = Job) -> ColumnElement[bool]:
    """Put so that no index serves it: the database should start from a narrower condition."""
    condition: ColumnElement[bool] = job.state.not_in(ENDED)
    return condition


def unfinished(ids: Select[str] | Sequence[str]) -> ColumnElement[bool]:
    """A job is among those, and is queued or running."""
    return Job.id.in_(ids) & is_unfinished()


def is_tolerant() -> ColumnElement[bool]:
    """A job goes ahead without those of its inputs that failed."""
    return Job.kind.in_(TOLERANT)


def is_half_written() -> ColumnElement[bool]:
    """A job is a study whose experiments are not all written. Its inputs are filled in last."""
    return Job.kind.in_(STUDIES) & (cast(Job.inputs, Text) == "{}")


def is_ready() -> ColumnElement[bool]:
    """A job is queued, has been written whole, and waits for none of its inputs."""
    source = aliased(Job)
    state = select(source.state).where(source.id == Edge.input).correlate(Edge).scalar_subquery()
    awaited = state.not_in(["succeeded"]) & (state.not_in(ENDED) | ~is_tolerant())
    unmade = select(Edge.input).where(Edge.job == Job.id, awaited)
    return (Job.state == "queued") & ~is_half_written() & ~unmade.correlate(Job).exists()


def is_unneeded() -> ColumnElement[bool]:
    """Nobody asked for a job, and no unfinished job takes it."""
    user = aliased(Job)
    users = (
        select(Edge.job)
        .join(user, user.id == Edge.job)
        .where(Edge.input == Job.id, is_unfinished(user))
    )
    return ~Job.requested & ~users.correlate(Job).exists()
