"""A project's jobs as the API shows them."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from voxelsight.schemas import resources
from voxelsight.schemas.resources import UNFINISHED
from voxelsight_store.db import lookup
from voxelsight_store.db.slices import IDS_AT_ONCE
from voxelsight_store.db.tables import Edge, Event, Job
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs import graph, states, workers
from voxelsight_store.store import Store

SHOWN = sorted(resources.Job.model_fields.keys() - {"summary"})
NO_WORKER = "waiting for a worker: none serves the {} queue"
_LAST_EVENTS = select(
    Job.id,
    select(func.coalesce(func.max(Event.id), 0)).where(Event.job == Job.id).scalar_subquery(),
).where(Job.id.in_(bindparam("ids", expanding=True)), graph.is_unfinished())


def _awaited_inputs(session: Session, ids: list[str]) -> dict[str, str]:
    """For those jobs that wait for an input, one such."""
    found = {}
    for start in range(0, len(ids), IDS_AT_ONCE):
        unmade = (
            select(Edge.job, Job.kind, Job.id)
            .join(Job, Job.id == Edge.input)
            .where(Edge.job.in_(ids[start : start + IDS_AT_ONCE]), graph.is_unfinished())
        )
        for job, kind, source in session.execute(unmade).all():
            found[job] = f"waiting for {kind} {source}"
    return found


def _study_status(session: Session, study: Job, served: set[str]) -> dict[str, Any]:
    """How far the experiments of a queued comparison are. Empty once they have all ended."""
    inputs = select(Job.state, func.count()).join(Edge, Edge.input == Job.id)
    counts = Counter(
        dict(session.execute(inputs.where(Edge.job == study.id).group_by(Job.state)).all())
    )
    total, failed = counts.total(), counts["failed"] + counts["cancelled"]
    if not study.inputs or counts["succeeded"] + failed == total:
        return {}
    message = f"{counts['succeeded']:,} of {total:,} experiments done"
    if failed:
        message += f", {failed:,} failed"
    if study.queue not in served:
        message += f" ({NO_WORKER.format(study.queue)})"
    return {"message": message, "progress": (counts["succeeded"] + failed) / total}


def _waits(session: Session, queued: Sequence[Job]) -> dict[str, dict[str, Any]]:
    """For each queued job, the fields that say what it waits for."""
    served = {queue for worker in workers.alive(session) for queue in worker.queues}
    awaited = _awaited_inputs(session, [job.id for job in queued if job.kind not in graph.TOLERANT])
    waits = {}
    for job in queued:
        worker = "waiting for a free worker" if job.queue in served else NO_WORKER.format(job.queue)
        message = f"{job.message} ({worker})" if job.message else worker
        waits[job.id] = {"message": awaited.get(job.id, message)}
        if job.kind in graph.TOLERANT:
            waits[job.id] |= _study_status(session, job, served)
    return waits


def show(session: Session, jobs: Sequence[Job], summaries: bool = False) -> list[resources.Job]:
    """The rows as clients see them. A queued job's message says what it waits for."""
    queued = [job for job in jobs if job.state == "queued"]
    waits = _waits(session, queued) if queued else {}
    return [
        resources.Job(
            **{name: getattr(job, name) for name in SHOWN} | waits.get(job.id, {}),
            summary=job.summary if summaries else None,
        )
        for job in jobs
    ]


def last_events_of_unfinished(store: Store, ids: Collection[str]) -> dict[str, int]:
    """For those of the jobs that are queued or running, the number of their latest event."""
    with store.sessions() as session:
        return dict(session.execute(_LAST_EVENTS, {"ids": list(ids)}).all())


class Jobs:
    """A project's jobs, or those of them that one collection of the API holds."""

    def __init__(self, store: Store, project: str, what: str = "job", *where: Any) -> None:
        self.store, self.project, self.what, self.where = store, project, what, where

    def _find(self, session: Session, ref: str) -> Job:
        return lookup.find(session, Job, self.project, ref, *self.where, what=self.what)

    def row(self, ref: str) -> Job:
        """By its id or name."""
        with self.store.sessions() as session:
            return self._find(session, ref)

    def get(self, ref: str) -> resources.Job:
        """As clients see it, with its summary."""
        with self.store.sessions() as session:
            return show(session, [self._find(session, ref)], summaries=True)[0]

    def page(
        self, cursor: str | None, limit: int, **equal: str | None
    ) -> resources.Page[resources.Job]:
        """Newest first, of those whose columns are as `equal` gives them."""
        where = [getattr(Job, name) == value for name, value in equal.items() if value]
        with self.store.sessions() as session:
            rows, following = lookup.page(
                session, Job, self.project, cursor, limit, *self.where, *where
            )
            return resources.Page(items=show(session, rows), next=following)

    def steps(self, ref: str, state: str | None = None) -> list[resources.Job]:
        """Everything that a job needs, or as much as is in `state`, oldest first; then the job."""
        with self.store.sessions() as session:
            job = self._find(session, ref)
            # Plain rows, since a study's steps are many and their selections long.
            steps = select(Job.queue, *(getattr(Job, name) for name in SHOWN)).order_by(Job.number)
            steps = steps.where(Job.id.in_(graph.walk([job.id], upstream=True)))
            rows: Sequence[Any] = session.execute(
                steps.where(Job.state == state) if state else steps
            ).all()
            return show(session, [*rows, job])

    def files(self, ref: str) -> tuple[Job, dict[str, int]]:
        """The job, and the size of each file that it made, by its path."""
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
        """Stop it, unless it has ended. Returns it as it then is."""
        with self.store.locked(self.project) as session:
            job = self._find(session, ref)
            ended = states.end(session, job, None) if job.state in UNFINISHED else []
        states.let_go(self.store, self.project, ended)
        return self.get(job.id)


def list_workers(store: Store, project: str) -> list[resources.Worker]:
    """Those that are alive. Another project's job shows only as being busy."""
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
