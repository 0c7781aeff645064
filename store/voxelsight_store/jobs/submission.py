"""Turning plans into job rows. A step that has been done, or is being done, is not done again."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Row, delete, func, insert, select, update
from sqlalchemy.orm import Session

from voxelsight.planning.catalogue.steps import STUDIES, step_of
from voxelsight.planning.experiments import Plan
from voxelsight.planning.keys import digest
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.resources import UNFINISHED, Failure, PlannedJob
from voxelsight_store.db import database
from voxelsight_store.db.slices import IDS_AT_ONCE, in_slices
from voxelsight_store.db.tables import LIVE, Edge, File, Job, Naming, Project, now
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs import dispatch, forecast, graph, states
from voxelsight_store.jobs.drafts import Draft, DraftInput, resolve, with_sources
from voxelsight_store.store import Store, new_id

SUBMITTING = "being submitted"  # what a half-written study shows
EXPERIMENTS_AT_ONCE = 20
MANY_EXPERIMENTS = 5 * EXPERIMENTS_AT_ONCE


def _live(session: Session, project: str, drafts: Sequence[Draft]) -> dict[str, Row[Any]]:
    """The jobs that have done, or are doing, those steps, by key."""
    live = select(Job.key, Job.id, Job.name, Job.state, Job.request, Job.requested)
    found: dict[str, Row[Any]] = {}
    for start in range(0, len(drafts), IDS_AT_ONCE):
        keys = [draft.key for draft in drafts[start : start + IDS_AT_ONCE]]
        rows = session.execute(live.where(Job.project == project, Job.key.in_(keys), LIVE)).all()
        found |= {row.key: row for row in rows}
    return found


def _weights(drafts: Sequence[Draft]) -> list[str]:
    """Each new job gets all of these, so the first to run finds out about any that are missing."""
    return sorted({name for draft in drafts for name in draft.plan.options.weights()})


class Submission:
    """The writing of one request's rows. Each method needs the project's lock, but `check_room`."""

    def __init__(self, store: Store, project: str, last: Draft) -> None:
        self.store, self.project, self.last = store, project, last
        self.weights: list[str] = []

    def check_room(self, session: Session, new: int) -> None:
        """Refuse `new` more jobs if the project would have too many unfinished."""
        limit = self.store.settings.max_queued_jobs
        if new > limit:
            raise InputError(
                f"This request has {new:,} steps to run, and a project may have {limit:,} "
                "unfinished. Split it, or raise VOXELSIGHT_MAX_QUEUED_JOBS on the server."
            )
        queued = session.scalars(
            select(func.count()).where(Job.project == self.project, Job.state.in_(UNFINISHED))
        ).one()
        if new and queued + new > limit:
            raise Refusal(
                429,
                f"This would make {queued + new:,} unfinished jobs, and a project may "
                f"have {limit:,}. Wait for some, or cancel them.",
            )

    def _check_inputs(self, session: Session, sources: Sequence[DraftInput]) -> None:
        """They were looked up before the lock was taken."""
        for table, usable in ((File, []), (Job, [Job.state.not_in(["failed", "cancelled"])])):
            if ids := {source.id for source in sources if isinstance(source, table)}:
                left = session.scalars(select(table.id).where(table.id.in_(ids), *usable))
                for gone in ids - set(left):
                    raise Refusal(409, f"The input {gone} has just failed, or was deleted.")

    def _insert(
        self, session: Session, jobs: list[tuple[Draft, str, dict[str, list[str]]]], request: str
    ) -> None:
        """Each of `jobs` is a draft, its id and its inputs' ids."""
        rows, edges = [], []
        for draft, job, inputs in jobs:
            plan, step = draft.plan, step_of(draft.plan.kind)
            rows.append(
                {
                    "id": job,
                    "project": self.project,
                    "name": draft.name,
                    "key": draft.key,
                    "kind": plan.kind,
                    "makes": step.makes,
                    "queue": plan.queue or step.queue,
                    "options": draft.options,
                    "selection": draft.selection,
                    "inputs": inputs,
                    "seed": plan.seed,
                    "weights": self.weights,
                    "requested": False,
                    "request": request,
                }
            )
            owner = {"job": job, "project": self.project}
            sources = {source for ids in inputs.values() for source in ids}
            edges += [owner | {"input": source} for source in sources]
        for table, values in ((Job, rows), (Edge, edges)):
            if values:
                session.connection().execute(insert(table), values)
        states.record_moves(session, [job for _, job, _ in jobs], "queued", 0, "")

    def write(self, session: Session, wanted: Sequence[DraftInput], request: str = "") -> list[str]:
        """Give each of `wanted`, and every step before them, a job. Returns the ids of `wanted`.

        They run in the turns of the job `request`, or else of the last of them.
        """
        drafts = with_sources(wanted)
        self._check_inputs(session, [*wanted, *(s for draft in drafts for s in draft.sources)])
        live = _live(session, self.project, drafts)
        new = [draft for draft in drafts if draft.key not in live]
        self.check_room(session, len(new))
        self.weights = self.weights or _weights(new)
        ids = {key: row.id for key, row in live.items()}
        ids |= {draft.key: new_id(step_of(draft.plan.kind).makes) for draft in new}

        def ids_of(sources: Sequence[DraftInput]) -> list[str]:
            return [ids[s.key] if isinstance(s, Draft) else s.id for s in sources]

        def inputs(draft: Draft) -> dict[str, list[str]]:
            return {slot: ids_of(sources) for slot, sources in draft.inputs.items()}

        request = request or ids_of(wanted)[-1]
        self._insert(session, [(draft, ids[draft.key], inputs(draft)) for draft in new], request)
        # A step that waits far back in a study must not hold up a later request for it.
        if shared := [
            row.id
            for row in live.values()
            if row.state == "queued" and not row.requested and row.request != request
        ]:
            session.execute(update(Job).where(Job.id.in_(shared)).values(request=request))
        return ids_of(wanted)

    def mark_requested(self, session: Session, job_id: str) -> Job:
        """Note that the user asked for this job itself, and give it the request's name."""
        job, name = session.scalars(select(Job).where(Job.id == job_id)).one(), self.last.plan.name
        job.requested, job.name = True, name or job.name
        if name:
            session.merge(Naming(project=self.project, name=name, job=job.id, time=now()))
        return job


class StudySubmission(Submission):
    """A study has too many rows for one transaction, so its comparison is written first, and held.

    Its experiments follow a few at a time, each linked to it at once. So at every commit they are
    needed by something that the user can see and cancel. A lease holds the comparison meanwhile.
    """

    def __init__(self, store: Store, project: str, last: Draft) -> None:
        super().__init__(store, project, last)
        ((self.slot, self.reports),) = last.inputs.items()
        self.report_ids: list[str] = []

    def open(self, session: Session) -> Job:
        """The comparison's job. One that went ahead without some experiments makes way."""
        same = select(Job).where(Job.project == self.project, Job.key == self.last.key, LIVE)
        job = session.scalar(same)
        if job and _lacks_experiments(session, job):
            job.key = digest([job.key, job.id])
            session.flush()
            job = None
        job_id = job.id if job else new_id(step_of(self.last.plan.kind).makes)
        if job is None:
            self._insert(session, [(self.last, job_id, {})], job_id)
        job = self.mark_requested(session, job_id)
        if job.state == "queued":
            job.message = job.message if job.inputs else SUBMITTING
            job.due = session.scalars(select(now())).one() + self.store.settings.lease_seconds
        return job

    def write_some(self, session: Session, study: str) -> bool:
        """Whether there is more to write. There is not if the study was cancelled meanwhile."""
        held = update(Job).where(Job.id == study, Job.state == "queued")
        renew = held.values(due=now() + self.store.settings.lease_seconds).returning(Job.id)
        if not session.scalar(renew):
            if not session.scalar(select(Job.id).where(Job.id == study)):
                raise Refusal(409, "The study was deleted while it was being submitted.")
            return False
        done = len(self.report_ids)
        if done >= MANY_EXPERIMENTS and done in (MANY_EXPERIMENTS, len(self.reports)):
            database.refresh_statistics(session)
        if some := self.reports[done : done + EXPERIMENTS_AT_ONCE]:
            ids = self.write(session, some, study)
            self.report_ids += ids
            session.execute(delete(Edge).where(Edge.job == study, Edge.input.in_(ids)))
            edges = [{"job": study, "input": job, "project": self.project} for job in set(ids)]
            session.connection().execute(insert(Edge), edges)
            return True
        # These are the failed experiments that have just been replaced.
        session.execute(delete(Edge).where(Edge.job == study, Edge.input.not_in(self.report_ids)))
        session.execute(held.values(inputs={self.slot: self.report_ids}, due=0, message=""))
        return False


def _lacks_experiments(session: Session, study: Job) -> bool:
    """Whether it has started although some of its experiments gave no report."""
    unmade = select(Edge).join(Job, Job.id == Edge.input)
    unmade = unmade.where(Edge.job == study.id, Job.state != "succeeded")
    return study.state != "queued" and bool(session.scalar(select(unmade.exists())))


def _submit_study(store: Store, project: str, last: Draft) -> Job:
    submission, drafts = StudySubmission(store, project, last), with_sources([last])
    with store.sessions() as session:
        live = _live(session, project, drafts)
        new = [draft for draft in drafts if draft.key not in live]
        submission.check_room(session, len(new))
    submission.weights = _weights(new)
    with store.locked(project) as session:
        study = submission.open(session)
    try:
        in_slices(store, project, lambda session: submission.write_some(session, study.id))
    except InputError as error:
        _give_up(store, project, str(error), Job.id == study.id)
        raise
    return study


def _give_up(store: Store, project: str, cause: str, *where: Any) -> None:
    """Fail those of the studies that were never written whole."""
    ended = []
    with store.locked(project) as session:
        for study in session.scalars(select(Job).where(_is_being_written(), *where)).all():
            ended += states.end(session, study, Failure(message=cause))
    states.let_go(store, project, ended)


def _is_being_written() -> ColumnElement[bool]:
    return graph.is_half_written() & graph.is_unfinished()


def fail_interrupted(store: Store) -> None:
    """Fail the studies whose submission a crash cut short, and that nobody has sent again."""
    lapsed = Job.project.in_(select(Project.name)), Job.due < now()
    with store.sessions() as session:
        projects = set(session.scalars(select(Job.project).where(_is_being_written(), *lapsed)))
    for project in projects:
        cause = "The server stopped while this study was being submitted. Submit it again."
        _give_up(store, project, cause, Job.project == project, Job.due < now())


def submit(store: Store, project: str, plan: Plan) -> Job:
    """The job of the plan's last step. Steps without a job get one, and workers are woken."""
    last = resolve(store, project, plan)
    if plan.kind in STUDIES:
        job = _submit_study(store, project, last)
    else:
        submission = Submission(store, project, last)
        with store.locked(project) as session:
            job = submission.mark_requested(session, *submission.write(session, [last]))
    dispatch.call_workers(store, _queues(last))
    return job


def _queues(last: Draft) -> list[str]:
    drafts = with_sources([last])
    return sorted({draft.plan.queue or step_of(draft.plan.kind).queue for draft in drafts})


def rehearse(store: Store, project: str, plan: Plan) -> list[PlannedJob]:
    """What `submit` would do."""
    last = resolve(store, project, plan)
    drafts = with_sources([last])
    with store.sessions() as session:
        live = _live(session, project, drafts)
        if plan.kind in STUDIES and last.key in live:
            study = session.scalars(select(Job).where(Job.id == live[last.key].id)).one()
            if _lacks_experiments(session, study):
                del live[last.key]
        seconds = forecast.seconds(session, drafts)
    planned = []
    for draft in drafts:
        row = live.get(draft.key)
        planned.append(
            PlannedJob(
                kind=draft.plan.kind,
                name=row.name if row else draft.name,
                reuses=row.id if row else None,
                weights=[] if row else _weights([draft]),
                seconds=0 if row and row.state == "succeeded" else seconds.get(draft),
            )
        )
    return planned
