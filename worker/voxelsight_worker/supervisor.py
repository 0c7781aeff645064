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
from voxelsight_store.attempts import Attempt, Lost
from voxelsight_store.objects import checkpoints_path, outputs_path
from voxelsight_store.store import Store
from voxelsight_worker.cache import Cache, files_in
from voxelsight_worker.heartbeat import Heartbeat
from voxelsight_worker.process import Died, Runner

CANCEL_GRACE = 1.0  # seconds that a runner gets to save a checkpoint before it is killed
SHUTDOWN_GRACE = 20.0
RETRY_DELAY = 5.0
MAX_FRUGALITY = 3
Outcome = dict[str, Any]
log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, store: Store, folder: Path, notice: str | None = None) -> None:
        """`notice` opens the log of each long job."""
        self.notice = notice
        self.store, self.scratch = store, folder / "scratch"
        self.cache = Cache(store, folder / "cache")
        self.runner = Runner()
        self.leaving = threading.Event()
        self.busy = threading.Lock()
        self.job_id: str | None = None
        self.idle_since = time.monotonic()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def handle(self, job_id: str) -> None:
        with self.busy:
            if self.leaving.is_set():
                return
            if not (attempt := Attempt.claim(self.store, job_id)):
                log.info("Dropped a spare copy of the message for %s", job_id)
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
                shutil.rmtree(self.scratch, ignore_errors=True)
                self.job_id, self.idle_since = None, time.monotonic()
                logs.job_id.set(None)
            self.cache.trim()

    def _restart(self, frugality: int = 0) -> None:
        self.runner.kill()
        self.runner = Runner(frugality)

    def _attempt(self, attempt: Attempt, heartbeat: Heartbeat) -> Outcome:
        try:
            if not self.runner.alive or self.runner.frugality:
                self._restart()
            outcome = self._run(attempt, heartbeat)
            while outcome["type"] == "out-of-memory" and self.runner.frugality < MAX_FRUGALITY:
                self._restart(self.runner.frugality + 1)
                outcome = self._run(attempt, heartbeat)
            if outcome.get("restart"):
                self._restart()
            heartbeat.check()
            if outcome["type"] == "succeeded":
                outcome["files"] = self._store_outputs(attempt)
        except Died as error:
            return {"type": "crashed", "message": str(error)}
        except (FileNotFoundError, NoResultFound) as error:
            return {
                "type": "failed",
                "message": f"A stored input is missing: {str(error).splitlines()[0]}",
                "bad_input": False,
            }
        except (OSError, StorageError, DBAPIError) as error:
            self._restart()
            return {"type": "unavailable", "message": str(error).splitlines()[0]}
        return outcome

    def _run(self, attempt: Attempt, heartbeat: Heartbeat) -> Outcome:
        job, objects = attempt.job, self.store.objects
        shutil.rmtree(self.scratch, ignore_errors=True)
        out, checkpoints = self.scratch / "out", self.scratch / "checkpoints"
        out.mkdir(parents=True)
        checkpoints.mkdir()
        inputs = {
            slot: [self.cache.provide(source, self.scratch, heartbeat.check) for source in ids]
            for slot, ids in job.inputs.items()
        }
        for path in objects.paths(checkpoints_path(job)):
            objects.fetch(path, checkpoints / path.rpartition("/")[2])
        fields = {
            name: getattr(job, name) for name in ("kind", "options", "selection", "seed", "weights")
        }
        save_every = self.store.settings.checkpoint_seconds
        self.runner.send(
            type="run",
            inputs=inputs,
            out=str(out),
            checkpoints=str(checkpoints),
            save_every=save_every,
            **fields,
        )
        return self._watch(attempt, heartbeat)

    def _watch(self, attempt: Attempt, heartbeat: Heartbeat) -> Outcome:
        deadline = None
        while deadline is None or time.monotonic() < deadline:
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
                    self.store.objects.put(
                        f"{checkpoints_path(attempt.job)}/{name}",
                        self.scratch / "checkpoints" / name,
                    )
                    heartbeat.advanced = True
                    self.runner.send(type="stored")
                case outcome:
                    return outcome
        self._restart()
        return {"type": "stopped"}

    def _store_outputs(self, attempt: Attempt) -> dict[str, int]:
        out, prefix = self.scratch / "out", outputs_path(attempt.job)
        files = files_in(out)
        with ThreadPoolExecutor(8) as pool:
            list(
                pool.map(lambda path: self.store.objects.put(f"{prefix}/{path}", out / path), files)
            )
        return files

    def _commit(self, attempt: Attempt, heartbeat: Heartbeat, outcome: Outcome) -> None:
        if heartbeat.events:
            heartbeat.flush()
        match outcome["type"]:
            case "succeeded":
                attempt.succeed(outcome["summary"], outcome["files"])
                self.cache.add(attempt.job.id, self.scratch / "out")
                with suppress(StorageError):  # the sweeper would remove them later
                    self.store.objects.remove_all(checkpoints_path(attempt.job))
            case "failed":
                attempt.fail(Failure(message=outcome["message"], bad_input=outcome["bad_input"]))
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
            self.store.objects.remove_all(outputs_path(attempt.job))
