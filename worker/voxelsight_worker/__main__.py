"""`voxelsight worker`: a Celery worker that takes one job at a time."""

import argparse
import itertools
import logging
import os
import shutil
import signal
import socket
import sys
import threading
import time
import warnings
from pathlib import Path

from celery import signals
from celery.exceptions import SecurityWarning
from filelock import FileLock, Timeout

from voxelsight.schemas.errors import VoxelsightError
from voxelsight_store import logs, sweeper, workers
from voxelsight_store.queue import TASK
from voxelsight_store.settings import Settings
from voxelsight_store.store import Store
from voxelsight_worker.supervisor import Supervisor

IDLE_SECONDS = 5
log = logging.getLogger("voxelsight_worker")


def own_folder(home: Path, queues: list[str]) -> tuple[Path, FileLock]:
    """The first folder that no live worker has, so that one that was killed is tidied up after."""
    for number in itertools.count():
        folder = home / "workers" / f"{socket.gethostname()}-{'-'.join(queues)}-{number}"
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            continue
        return folder, lock
    raise AssertionError


def leave() -> None:
    os.kill(os.getpid(), signal.SIGTERM)


def leave_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when `serve` closes the pipe, or dies
    leave()


def tend(
    store: Store, supervisor: Supervisor, name: str, queues: list[str], exit_when_idle: bool
) -> None:
    """Show that this worker is alive, and tidy up between jobs."""
    device = next(iter(workers.gpus().values()), "CPU")
    while not supervisor.leaving.is_set():
        try:
            workers.announce(store, name, device, queues, supervisor.job_id)
            if supervisor.busy.acquire(blocking=False):
                try:
                    supervisor.cache.trim()
                    sweeper.hasten(store, queues)
                    rested = time.monotonic() - supervisor.idle_since > IDLE_SECONDS
                    if exit_when_idle and rested and not workers.has_work(store, queues):
                        return leave()
                finally:
                    supervisor.busy.release()
        except Exception as error:
            log.warning("The worker could not report in: %s", error)
        time.sleep(workers.SILENCE_SECONDS / 5)
    return None


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--queue", action="append", choices=["short", "long"])
    parser.add_argument("--exit-when-idle", action="store_true")
    parser.add_argument("--exit-with-parent", action="store_true")
    arguments = parser.parse_args()
    queues = arguments.queue or ["short", "long"]
    logs.configure()
    store = Store(Settings())
    folder, lock = own_folder(store.settings.home, queues)
    name = f"{folder.name}-{os.getpid()}"
    supervisor = Supervisor(store, folder)
    if queues == ["long"]:  # it loads PyTorch while the other worker imports the data
        supervisor.runner.send(type="prepare")

    def run(job_id: str) -> None:
        supervisor.handle(job_id)

    store.celery.task(name=TASK)(run)

    def start_threads(**_: object) -> None:
        sweeper.start(store, storage=False)
        threading.Thread(
            target=tend,
            args=(store, supervisor, name, queues, arguments.exit_when_idle),
            daemon=True,
        ).start()
        if arguments.exit_with_parent:
            threading.Thread(target=leave_with_parent, daemon=True).start()

    signals.worker_init.connect(start_threads, weak=False)
    signals.worker_shutting_down.connect(lambda **_: supervisor.leaving.set(), weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # keeps Celery from replacing ours
    worker = store.celery.Worker(
        hostname=name, pool="solo", concurrency=1, queues=queues, quiet=True,
        without_gossip=True, without_mingle=True, without_heartbeat=True,
    )  # fmt: skip
    try:
        worker.start()
    finally:
        supervisor.leaving.set()
        supervisor.runner.kill()
        # No deletion could reach these copies while we are gone.
        shutil.rmtree(supervisor.cache.folder, ignore_errors=True)
        workers.withdraw(store, name)
        lock.release()
    sys.exit(worker.exitcode)  # Celery logs a fatal error, and returns


if __name__ == "__main__":
    # Celery's warning about root concerns pickled messages, and ours are JSON.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    try:
        main()
    except VoxelsightError as error:
        sys.exit(str(error))
