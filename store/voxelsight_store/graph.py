"""Questions about which jobs need which."""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, aliased

from voxelsight_store.tables import Edge, Job


def reachable(session: Session, ids: Iterable[str], *, upstream: bool) -> list[Job]:
    """The jobs that `ids` need, or that need them, at any distance, oldest first."""
    near, far = (Edge.job, Edge.input) if upstream else (Edge.input, Edge.job)
    walk = select(far.label("id")).where(near.in_(list(ids))).cte(recursive=True)
    walk = walk.union(select(far).join(walk, near == walk.c.id))
    return list(
        session.scalars(select(Job).where(Job.id.in_(select(walk.c.id))).order_by(Job.number))
    )


def is_ready() -> ColumnElement[bool]:
    """A job is queued, and all of its inputs exist."""
    source = aliased(Job)
    unmade = (
        select(Edge.input)
        .join(source, source.id == Edge.input)
        .where(Edge.job == Job.id, source.state != "succeeded")
    )
    return (Job.state == "queued") & ~unmade.correlate(Job).exists()
