"""One job from claim to commit: fetch its inputs, watch the runner, store what it made."""

import logging
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from obstore.exceptions import BaseError as StorageError
from sqlalchemy.exc import DBAPIError, NoResultFound

from voxelsight.schemas.resources import Failure
from voxelsight_store import logs
from voxelsight_store.blobs import checkpoints
from voxelsight_store.blobs.checksums import Damaged
from voxelsight_store.blobs.objects import attempts_path, checkpoints_path, outputs_path
from voxelsight_store.blobs.worker_copies import deleted_among
from voxelsight_store.jobs import damage
from voxelsight_store.jobs.attempts import Attempt, Lost
from voxelsight_store.store import Store
from voxelsight_worker.cache import Cache, Copy, files_in
from voxelsight_worker.heartbeat import Heartbeat
from voxelsight_worker.process import Died, Runner

CANCEL_GRACE = 1.0  # seconds that a runner gets to save a checkpoint before it is killed
SHUTDOWN_GRACE = 20.0
RETRY_DELAY = 5.0
TIDY_SECONDS = 5.0  # between looks, during a job, for copies of what has been deleted
MAX_BATCH_HALVINGS = 3
Outcome = dict[str, Any]
log = logging.getLogger(__name__)


class Supervisor:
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
                heartbeat.events.append(("log", {"text": self.notice}))
            heartbeat.start()
            try:
                outcome = self._attempt(attempt, heartbeat)
                heartbeat.finish()
                self._patiently(lambda: self._commit(attempt, heartbeat, outcome))
                log.info("Ended: %s", outcome["type"])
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
            outcome = self._run(attempt, heartbeat)
            while (
                outcome["type"] == "out-of-memory"
                and self.runner.batch_halvings < MAX_BATCH_HALVINGS
            ):
                self._restart(self.runner.batch_halvings + 1)
                outcome = self._run(attempt, heartbeat)
            disturbance = self._disturbance()
            if outcome.get("restart") or disturbance:  # the runner keeps what it has read
                self._restart()
            heartbeat.check()
            if disturbance:
                return disturbance
            if outcome["type"] == "succeeded":
                outcome["copies"] = self._store_outputs(attempt)
        except Died as error:  # a mapped file that is cut short kills its reader, too
            return self._disturbance() or {"type": "crashed", "message": str(error)}
        except Damaged as error:
            return {"type": "damaged", "error": error}
        except NoResultFound:
            return {"type": "failed", "message": "An input was deleted.", "bad_input": False}
        except (OSError, StorageError, DBAPIError) as error:
            self._restart()
            return {"type": "unavailable", "message": str(error).splitlines()[0]}
        return outcome

    def _disturbance(self) -> Outcome | None:
        """Whatever a job gave is void if its files were damaged or cleared away under it."""
        how = self.cache.take_back()
        if how is None and not (self.scratch / "checkpoints").exists():
            how = "removed"
        return {"type": "disturbed", "how": how} if how else None

    def _run(self, attempt: Attempt, heartbeat: Heartbeat) -> Outcome:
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
            heartbeat.events.append(("log", {"text": text}))
        fields = {
            name: getattr(job, name) for name in ("kind", "options", "selection", "seed", "weights")
        }
        save_every = self.store.settings.checkpoint_seconds
        self.runner.send(
            type="run",
            inputs=inputs,
            out=str(out),
            checkpoints=str(saved),
            save_every=save_every,
            **fields,
        )
        return self._watch(attempt, heartbeat)

    def _watch(self, attempt: Attempt, heartbeat: Heartbeat) -> Outcome:
        deadline, tidied = None, time.monotonic()
        while deadline is None or time.monotonic() < deadline:
            if time.monotonic() - tidied > TIDY_SECONDS:
                tidied = time.monotonic()
                with suppress(DBAPIError):
                    self.cache.drop_deleted()
            if deadline is None and (heartbeat.lost.is_set() or self.leaving.is_set()):
                deadline = time.monotonic() + (
                    CANCEL_GRACE if heartbeat.lost.is_set() else SHUTDOWN_GRACE
                )
                self.runner.send(type="stop")
            match self.runner.receive(0.1):
                case None:
                    pass
                case {
                    "type": "progress",
                    "fraction": fraction,
                    "message": message,
                    "values": values,
                }:
                    if values or message != heartbeat.status[1]:
                        heartbeat.events.append(
                            (
                                "progress",
                                {"fraction": fraction, "message": message, "values": values},
                            )
                        )
                    heartbeat.status = min(fraction, 1), message
                case {"type": "log", "text": text}:
                    log.warning("%s", text)
                    heartbeat.events.append(("log", {"text": text}))
                case {"type": "sample", "jpeg": jpeg}:
                    heartbeat.events.append(("sample", {"jpeg": jpeg}))
                case {"type": "checkpoint", "name": name}:
                    file = self.scratch / "checkpoints" / name
                    checkpoints.save(self.store.objects, attempt.job, file)
                    heartbeat.advanced = True
                    self.runner.send(type="stored")
                case outcome:
                    return outcome
        self._restart()
        return {"type": "stopped"}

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
        match outcome["type"]:
            case "succeeded":
                copies = outcome["copies"]
                attempt.succeed(
                    outcome["summary"],
                    {name: copy.size for name, copy in copies.items()},
                    {name: copy.sha256 for name, copy in copies.items()},
                )
                with suppress(OSError):  # then they are fetched when they are needed
                    self.cache.add(attempt.job.id, self.scratch / "out", copies)
                with suppress(StorageError):  # the sweeper would remove them later
                    self.store.objects.remove_all(checkpoints_path(attempt.job))
            case "failed":
                attempt.fail(Failure(message=outcome["message"], bad_input=outcome["bad_input"]))
            case "damaged":
                damage.record(self.store, outcome["error"])
                attempt.fail(Failure(message=str(outcome["error"])))
            case "disturbed":
                if outcome["how"] == "changed":  # they may hold what it learned from wrong bytes
                    self.store.objects.remove_all(checkpoints_path(attempt.job))
                attempt.crash(f"the worker's files were {outcome['how']} while it ran")
            case "out-of-memory":
                attempt.fail(
                    Failure(
                        message=(
                            "The GPU ran out of memory, even in small pieces. Lower `batch` or "
                            "`size`."
                        )
                    )
                )
            case "crashed":
                attempt.crash(outcome["message"])
            case "stopped":
                attempt.give_back("its worker was stopped")
            case _:
                attempt.give_back(
                    f"waiting for storage: {outcome.get('message', 'the disk is full')}",
                    RETRY_DELAY,
                )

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
