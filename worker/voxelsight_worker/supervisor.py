"""One job from claim to commit: fetch its inputs, watch the runner, store what it made."""

import logging
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from obstore.exceptions import BaseError as StorageError
from sqlalchemy.exc import DBAPIError, NoResultFound

from voxelsight.schemas.resources import Failure
from voxelsight.schemas.selection import Selection
from voxelsight_store import logs
from voxelsight_store.blobs import checkpoints
from voxelsight_store.blobs.checksums import Damaged
from voxelsight_store.blobs.objects import attempts_path, checkpoints_path, outputs_path
from voxelsight_store.blobs.worker_copies import deleted_among
from voxelsight_store.jobs import damage
from voxelsight_store.jobs.attempts import Attempt, Lost
from voxelsight_store.store import Store
from voxelsight_worker import messages
from voxelsight_worker.cache import Cache, Copy, files_in
from voxelsight_worker.heartbeat import Heartbeat
from voxelsight_worker.process import Died, Runner

CANCEL_GRACE = 1.0  # seconds that a runner gets to save a checkpoint before it is killed
SHUTDOWN_GRACE = 20.0
RETRY_DELAY = 5.0
TIDY_SECONDS = 5.0  # between looks, during a job, for copies of what has been deleted
MAX_BATCH_HALVINGS = 3
OUT_OF_MEMORY = "The GPU ran out of memory, even in small pieces. Lower `batch` or `size`."
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stored:
    """The job succeeded, and its files are in storage."""

    summary: dict[str, Any]
    copies: dict[str, Copy]  # by path


@dataclass(frozen=True)
class Disturbed:
    """The job's local files were damaged or cleared away under it, so what it gave is void."""

    how: Literal["changed", "removed"]


@dataclass(frozen=True)
class Unavailable:
    """The database or the storage could not be reached."""

    cause: str


Outcome = Stored | Disturbed | Unavailable | Died | Damaged | messages.Ending


class Supervisor:
    """Takes one job at a time through a runner. Its cache and scratch files are in `folder`."""

    def __init__(self, store: Store, folder: Path, notice: str | None = None) -> None:
        """`notice` opens the log of each long job."""
        self.notice = notice
        self.store, self.scratches = store, folder / "scratch"
        self.cache = Cache(store, folder / "cache")
        self.runner = Runner()
        self.leaving = threading.Event()
        self.busy = threading.Lock()
        self.job_id: str | None = None
        self.idle_since = time.monotonic()
        shutil.rmtree(self.scratches, ignore_errors=True)

    @property
    def scratch(self) -> Path:
        """Named for the job, so that deleting that reaches what a killed worker left."""
        return self.scratches / str(self.job_id)

    def handle(self, job_id: str) -> None:
        """Claim the job, run it, and record how it ended."""
        with self.busy:
            if self.leaving.is_set():
                return
            if not (attempt := Attempt.claim(self.store, job_id)):
                log.info("%s was taken by another worker, or cancelled", job_id)
                return
            self.job_id = job_id
            logs.job_id.set(job_id)
            log.info("Started %s, attempt %d", attempt.job.kind, attempt.job.attempt)
            heartbeat = Heartbeat(attempt)
            if self.notice and attempt.job.queue == "long":
                heartbeat.note_log(self.notice)
            heartbeat.start()
            try:
                outcome = self._attempt(attempt, heartbeat)
                heartbeat.finish()
                self._patiently(lambda: self._commit(attempt, heartbeat, outcome))
                log.info("Ended: %s", type(outcome).__name__)
            except Lost:
                log.info("The job was cancelled, or given to another worker")
                self._discard(attempt)
            finally:
                heartbeat.finish()
                shutil.rmtree(self.scratches, ignore_errors=True)
                self.job_id, self.idle_since = None, time.monotonic()
                logs.job_id.set(None)
            self.cache.trim()

    def _restart(self, batch_halvings: int = 0) -> None:
        self.runner.kill()
        self.runner = Runner(batch_halvings)

    def _attempt(self, attempt: Attempt, heartbeat: Heartbeat) -> Outcome:
        try:
            if not self.runner.alive or self.runner.batch_halvings:
                self._restart()
            ending = self._run(attempt, heartbeat)
            while (
                isinstance(ending, messages.OutOfMemory)
                and self.runner.batch_halvings < MAX_BATCH_HALVINGS
            ):
                self._restart(self.runner.batch_halvings + 1)
                ending = self._run(attempt, heartbeat)
            disturbance = self._disturbance()
            if ending.restart or disturbance:  # the runner keeps what it has read
                self._restart()
            heartbeat.check()
            if disturbance:
                return disturbance
            if isinstance(ending, messages.Succeeded):
                return Stored(ending.summary, self._store_outputs(attempt))
            return ending
        except Died as death:  # a mapped file that is cut short kills its reader, too
            return self._disturbance() or death
        except Damaged as error:
            return error
        except NoResultFound:
            return messages.Failed(failure=Failure(message="An input was deleted."))
        except (OSError, StorageError, DBAPIError) as error:
            self._restart()
            return Unavailable(str(error).splitlines()[0])

    def _disturbance(self) -> Disturbed | None:
        how = self.cache.take_back()
        if how is None and not (self.scratch / "checkpoints").exists():
            how = "removed"
        return Disturbed(how) if how else None

    def _run(self, attempt: Attempt, heartbeat: Heartbeat) -> messages.Ending:
        job, objects = attempt.job, self.store.objects
        objects.require_mounted()
        shutil.rmtree(self.scratch, ignore_errors=True)
        out, saved = self.scratch / "out", self.scratch / "checkpoints"
        out.mkdir(parents=True)
        saved.mkdir()
        self.cache.lent.clear()
        inputs = {
            slot: [self.cache.provide(source, heartbeat.check) for source in ids]
            for slot, ids in job.inputs.items()
        }
        for text in checkpoints.restore(objects, job, saved):
            log.warning("%s", text)
            heartbeat.note_log(text)
        self.runner.send(
            messages.RunJob(
                kind=job.kind,
                options=job.options,
                selection=Selection(**job.selection),
                seed=job.seed,
                weights=job.weights,
                inputs=inputs,
                out=out,
                checkpoints=saved,
                save_every=self.store.settings.checkpoint_seconds,
            )
        )
        return self._watch(attempt, heartbeat)

    def _watch(self, attempt: Attempt, heartbeat: Heartbeat) -> messages.Ending:
        deadline, tidied = None, time.monotonic()
        while deadline is None or time.monotonic() < deadline:
            if time.monotonic() - tidied > TIDY_SECONDS:
                tidied = time.monotonic()
                with suppress(DBAPIError):
                    self.cache.drop_deleted()
            if deadline is None and (heartbeat.lost.is_set() or self.leaving.is_set()):
                grace = CANCEL_GRACE if heartbeat.lost.is_set() else SHUTDOWN_GRACE
                deadline = time.monotonic() + grace
                self.runner.send(messages.Stop())
            match self.runner.receive(0.1):
                case messages.Ending() as ending:
                    return ending
                case messages.Progress() as progress:
                    heartbeat.note_progress(progress)
                case messages.Log(text=text):
                    log.warning("%s", text)
                    heartbeat.note_log(text)
                case messages.Sample() as sample:
                    heartbeat.note_sample(sample)
                case messages.CheckpointSaved(name=name):
                    file = self.scratch / "checkpoints" / name
                    checkpoints.save(self.store.objects, attempt.job, file)
                    heartbeat.advanced = True
                    self.runner.send(messages.CheckpointStored())
        self._restart()
        return messages.Interrupted()

    def _store_outputs(self, attempt: Attempt) -> dict[str, Copy]:
        out, prefix = self.scratch / "out", outputs_path(attempt.job)

        def store(name: str) -> Copy:
            copy = Copy.of(out / name)
            self.store.objects.put(f"{prefix}/{name}", out / name)
            return copy

        names = files_in(out)
        with ThreadPoolExecutor(8) as pool:
            return dict(zip(names, pool.map(store, names), strict=True))

    def _commit(self, attempt: Attempt, heartbeat: Heartbeat, outcome: Outcome) -> None:
        if heartbeat.events:
            heartbeat.flush()
        match outcome:
            case Stored(summary, copies):
                attempt.succeed(
                    summary,
                    {name: copy.size for name, copy in copies.items()},
                    {name: copy.sha256 for name, copy in copies.items() if copy.sha256},
                )
                with suppress(OSError):  # then they are fetched when they are needed
                    self.cache.add(attempt.job.id, self.scratch / "out", copies)
                with suppress(StorageError):  # the sweeper would remove them later
                    self.store.objects.remove_all(checkpoints_path(attempt.job))
            case messages.Failed(failure=failure):
                attempt.fail(failure)
            case Damaged():
                damage.record(self.store, outcome)
                attempt.fail(Failure(message=str(outcome)))
            case Disturbed(how):
                if how == "changed":  # the checkpoints may hold what it learned from wrong bytes
                    self.store.objects.remove_all(checkpoints_path(attempt.job))
                attempt.crash(f"the worker's files were {how} while it ran")
            case messages.OutOfMemory():
                attempt.fail(Failure(message=OUT_OF_MEMORY))
            case Died():
                attempt.crash(str(outcome))
            case messages.Interrupted():
                attempt.give_back("its worker was stopped")
            case messages.DiskFull():
                attempt.give_back("waiting for storage: the disk is full", RETRY_DELAY)
            case Unavailable(cause):
                attempt.give_back(f"waiting for storage: {cause}", RETRY_DELAY)

    def _patiently(self, write: Callable[[], None]) -> None:
        """Hours of work must not be lost to a database that is restarting."""
        while True:
            try:
                return write()
            except DBAPIError as error:
                log.warning("The outcome could not be recorded yet: %s", error.orig)
                if self.leaving.wait(1):
                    raise

    def _discard(self, attempt: Attempt) -> None:
        """If the job was deleted, so is what this attempt stored while it was stopping."""
        if not attempt.key_exists():
            self.store.objects.remove_all(checkpoints_path(attempt.job))
        if deleted_among(self.store, [attempt.job.id]):
            self.store.objects.remove_all(attempts_path(attempt.job))
