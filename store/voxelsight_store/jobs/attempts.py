"""A worker's hold on a job. Every write names the attempt, so a stale one writes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from voxelsight.schemas.resources import Failure
from voxelsight_store.db.tables import Job, now
from voxelsight_store.jobs import states
from voxelsight_store.jobs.graph import is_ready
from voxelsight_store.store import Store


class Lost(Exception):
    """The job was cancelled, deleted or given to another worker."""


class Attempt:
    """One try at a job, from its claim on. Each write raises `Lost` once the job is not its own."""

    def __init__(self, store: Store, job: Job) -> None:
        self.store, self.job = store, job

    @classmethod
    def claim(cls, store: Store, job_id: str) -> "Attempt | None":
        """None if another worker was quicker, or the job was cancelled meanwhile."""
        take = (
            update(Job)
            .where(Job.id == job_id, is_ready())
            .values(
                state="running",
                attempt=Job.attempt + 1,
                due=now() + store.settings.lease_seconds,
                started=now(),
            )
            .returning(Job)
        )
        with store.sessions.begin() as session:
            if job := session.scalar(take):
                states.move(session, job, "running", "starting")
        return cls(store, job) if job else None

    def _mine(self) -> ColumnElement[bool]:
        return (
            (Job.id == self.job.id) & (Job.attempt == self.job.attempt) & (Job.state == "running")
        )

    def is_held(self) -> bool:
        """Whether the job is still running as this attempt."""
        with self.store.sessions() as session:
            return session.scalar(select(Job.id).where(self._mine())) is not None

    def key_exists(self) -> bool:
        """Whether this job, or one that would resume from its checkpoints, is still on record."""
        same = select(Job.id).where(Job.project == self.job.project, Job.key == self.job.key)
        with self.store.sessions() as session:
            return session.scalar(same.limit(1)) is not None

    @contextmanager
    def _fenced(self) -> Iterator[tuple[Session, Job]]:
        with self.store.locked(self.job.project) as session:
            renew = (
                update(Job)
                .where(self._mine())
                .values(due=now() + self.store.settings.lease_seconds)
            )
            if (job := session.scalar(renew.returning(Job))) is None:
                raise Lost
            yield session, job

    def renew(
        self,
        progress: float,
        message: str,
        events: list[tuple[str, dict[str, Any]]],
        advanced: bool,
    ) -> None:
        """`advanced` says that a checkpoint was stored, which forgives earlier crashes."""
        with self._fenced() as (session, job):
            job.progress, job.message = progress, message
            job.crashes = 0 if advanced else job.crashes
            for kind, data in events:
                states.add_event(session, job, kind, data)

    def succeed(
        self,
        summary: dict[str, Any],
        files: dict[str, int],
        checksums: dict[str, str] | None = None,
    ) -> None:
        """Publish its output. By path, `files` has each size and `checksums` each SHA-256."""
        with self._fenced() as (session, job):
            job.checksums = checksums
            states.succeed(session, job, summary, files)

    def fail(self, failure: Failure) -> None:
        """End the job, and those that cannot do without it."""
        with self._fenced() as (session, job):
            ended = states.end(session, job, failure)
        states.let_go(self.store, job.project, ended)

    def crash(self, cause: str) -> None:
        """Requeue the job, or fail it if it has crashed too often."""
        with self._fenced() as (session, job):
            ended = states.crash(session, job, cause, self.store.settings.max_crashes)
        states.let_go(self.store, job.project, ended)

    def give_back(self, message: str, delay: float = 0) -> None:
        """Requeue the job without counting a crash."""
        with self._fenced() as (session, job):
            states.requeue(session, job, message, delay)
