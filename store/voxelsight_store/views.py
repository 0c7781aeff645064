"""A project's jobs as the API shows them."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from voxelsight.schemas import resources
from voxelsight.schemas.resources import UNFINISHED
from voxelsight_store import graph, lookup, states, workers
from voxelsight_store.errors import Refusal
from voxelsight_store.store import Store
from voxelsight_store.tables import Edge, Event, Job


def _waits(session: Session, queued: Sequence[Job]) -> dict[str, str]:
    """What each queued job waits for."""
    served = {queue for worker in workers.alive(session) for queue in worker.queues}
    waits = {
        job.id: "waiting for a free worker"
        if job.queue in served
        else f"waiting for a worker: none serves the {job.queue} queue"
        for job in queued
    }
    waits |= {job.id: f"{job.message} ({waits[job.id]})" for job in queued if job.message}
    unmade = (
        select(Edge.job, Job.kind, Job.id)
        .join(Job, Job.id == Edge.input)
        .where(Edge.job.in_(waits), Job.state != "succeeded")
    )
    return waits | {
        job: f"waiting for {kind} {source}" for job, kind, source in session.execute(unmade)
    }


def show(session: Session, jobs: Sequence[Job], summaries: bool = False) -> list[resources.Job]:
    queued = [job for job in jobs if job.state == "queued"]
    waits = _waits(session, queued) if queued else {}
    plain = resources.Job.model_fields.keys() - {"summary", "message"}
    return [
        resources.Job(
            **{name: getattr(job, name) for name in plain},
            message=waits.get(job.id, job.message),
            summary=job.summary if summaries else None,
        )
        for job in jobs
    ]


class Jobs:
    """A project's jobs, or those of them that one collection of the API holds."""

    def __init__(self, store: Store, project: str, what: str = "job", *where: Any) -> None:
        self.store, self.project, self.what, self.where = store, project, what, where

    def _find(self, session: Session, ref: str) -> Job:
        return lookup.find(session, Job, self.project, ref, *self.where, what=self.what)

    def row(self, ref: str) -> Job:
        with self.store.sessions() as session:
            return self._find(session, ref)

    def get(self, ref: str) -> resources.Job:
        with self.store.sessions() as session:
            return show(session, [self._find(session, ref)], summaries=True)[0]

    def page(
        self, cursor: str | None, limit: int, **equal: str | None
    ) -> resources.Page[resources.Job]:
        where = [getattr(Job, name) == value for name, value in equal.items() if value]
        with self.store.sessions() as session:
            rows, following = lookup.page(
                session, Job, self.project, cursor, limit, *self.where, *where
            )
            return resources.Page(items=show(session, rows), next=following)

    def steps(self, ref: str) -> list[resources.Job]:
        """Everything that a job needs, oldest first, and then the job."""
        with self.store.sessions() as session:
            job = self._find(session, ref)
            return show(session, [*graph.reachable(session, [job.id], upstream=True), job])

    def files(self, ref: str) -> tuple[Job, dict[str, int]]:
        with self.store.sessions() as session:
            job = self._find(session, ref)
            if job.files is None:
                raise Refusal(409, f"{job.id} has made nothing: it is {job.state}.")
            return job, job.files

    def events(self, ref: str, after: int) -> tuple[list[resources.Event], bool]:
        """The events after that one, and whether more may come."""
        with self.store.sessions() as session:
            job = self._find(session, ref)
            rows = session.scalars(
                select(Event).where(Event.job == job.id, Event.id > after).order_by(Event.id)
            )
            return [
                resources.Event.model_validate(row, from_attributes=True) for row in rows
            ], job.state in UNFINISHED

    def cancel(self, ref: str) -> resources.Job:
        with self.store.locked(self.project) as session:
            job = self._find(session, ref)
            ended = states.end(session, job, None) if job.state in UNFINISHED else []
        states.let_go(self.store, self.project, ended)
        return self.get(job.id)


def list_workers(store: Store, project: str) -> list[resources.Worker]:
    with store.sessions() as session:
        alive = workers.alive(session)
        ours = set(
            session.scalars(
                select(Job.id).where(Job.project == project, Job.id.in_([w.job for w in alive]))
            )
        )
    return [
        resources.Worker.model_validate(
            vars(w) | {"busy": bool(w.job), "job": w.job if w.job in ours else None}
        )
        for w in alive
    ]
