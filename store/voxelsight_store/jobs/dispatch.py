"""Which job a worker takes next, and waking workers when there is one.

A message names no job. It wakes one worker of its queue, which asks SQL whose turn it is, and wakes
another if more jobs are ready. So a queue needs one message while a job is ready, and else none.
"""

import logging
from collections.abc import Sequence
from functools import cache

from sqlalchemy import ColumnElement, Select, bindparam, func, select
from sqlalchemy.orm import aliased

from voxelsight_store.broker.queue import QUEUES, TASK
from voxelsight_store.db.tables import Job, now
from voxelsight_store.jobs.graph import is_ready
from voxelsight_store.store import Store

log = logging.getLogger(__name__)


def _may_start() -> ColumnElement[bool]:
    return is_ready() & (Job.due <= now())


@cache  # building it takes longer than running it
def _next_in_turn() -> Select[str]:
    line = (
        select(Job.queue, Job.project, Job.request)
        .where(Job.state == "queued", Job.queue.in_(bindparam("queues", expanding=True)))
        .group_by(Job.queue, Job.project, Job.request)
        .subquery()
    )

    def last_start(*same: str) -> ColumnElement[float | None]:
        past = aliased(Job)
        alike = (getattr(past, column) == line.c[column] for column in same)
        return (
            select(func.max(past.started))
            .where(past.started.is_not(None), *alike)
            .scalar_subquery()
        )

    first_ready = (
        select(Job.number)
        .where(_may_start(), *(getattr(Job, column.name) == column for column in line.c))
        .order_by(Job.number)
        .limit(1)
        .correlate(line)
        .scalar_subquery()
    )
    head = aliased(Job)
    return (
        select(head.id)
        .select_from(line)
        .join(head, head.number == first_ready)
        .order_by(
            func.coalesce(last_start("project", "queue"), 0),
            func.coalesce(last_start("project", "queue", "request"), head.created),
            head.number,
        )
        .limit(1)
    )


def next_job(store: Store, queues: Sequence[str]) -> str | None:
    """The oldest ready job of the request, in the project, that has waited longest for a turn."""
    with store.sessions() as session:
        return session.scalar(_next_in_turn(), {"queues": list(queues)})


@cache
def _any_ready() -> Select[int]:
    others = Job.queue == bindparam("queue"), Job.id != bindparam("besides")
    return select(Job.number).where(_may_start(), *others).limit(1)


def _has_ready(store: Store, queue: str, besides: str = "") -> bool:
    with store.sessions() as session:
        return session.scalar(_any_ready(), {"queue": queue, "besides": besides}) is not None


def messages(store: Store, queue: str) -> int:
    """How many the broker holds."""
    with store.celery.producer_or_acquire() as producer:
        return int(producer.channel.queue_declare(queue).message_count)


def call_workers(store: Store, queues: Sequence[str] = QUEUES, besides: str = "") -> None:
    """Wake a worker on each queue that has a ready job, `besides` one that is being taken.

    Call it once the rows are committed. If it fails, the sweeper makes up for it.
    """
    try:
        for queue in queues:
            if _has_ready(store, queue, besides) and not messages(store, queue):
                store.celery.send_task(TASK, queue=queue)
    except Exception as error:
        log.warning("No worker could be woken, so the sweeper will try again: %s", error)


def tidy(store: Store) -> None:
    """Leave the broker with exactly the messages that there is use for."""
    for queue in QUEUES:
        held = messages(store, queue)
        if held and held > _has_ready(store, queue):
            with store.celery.producer_or_acquire() as producer:
                producer.channel.queue_purge(queue)
            held = 0
        if not held:
            call_workers(store, [queue])
