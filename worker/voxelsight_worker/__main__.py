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

from voxelsight.cards import GPU_REQUIRED
from voxelsight.schemas.errors import VoxelsightError
from voxelsight_store import logs
from voxelsight_store.broker.queue import TASK
from voxelsight_store.home import moving
from voxelsight_store.jobs import dispatch, sweeper, workers
from voxelsight_store.settings import Settings
from voxelsight_store.store import Store
from voxelsight_worker import messages, proof
from voxelsight_worker.presence import Presence
from voxelsight_worker.supervisor import Supervisor
from voxelsight_worker.workspace import workspace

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
    """Stop as if we had been signalled, so that a job in hand saves its work."""
    os.kill(os.getpid(), signal.SIGTERM)


def leave_with_parent() -> None:
    """Wait for the service that started this worker to go, and then go too."""
    os.read(sys.stdin.fileno(), 1)  # returns when `serve` closes the pipe, or dies
    leave()


def tend(supervisor: Supervisor, presence: Presence, exit_when_idle: bool) -> None:
    """Show that this worker is alive, and tidy up between jobs."""
    store, queues = presence.store, presence.queues
    while not supervisor.leaving.is_set():
        presence.report(supervisor.job_id)
        if supervisor.busy.acquire(blocking=False):
            try:
                supervisor.cache.trim()
                rested = time.monotonic() - supervisor.idle_since > IDLE_SECONDS
                if exit_when_idle and rested and not workers.has_work(store, queues):
                    return leave()
            except Exception as error:
                log.warning("The worker could not tidy up: %s", error)
            finally:
                supervisor.busy.release()
        time.sleep(workers.REPORT_SECONDS)
    return None


def hold_runners_to(device: workers.Device, queues: list[str]) -> None:
    """Runners inherit this environment, and must compute where the preset assumes they do."""
    if device.proof == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif "long" in queues:
        os.environ[GPU_REQUIRED] = "1"


def cpu_notice(device: workers.Device) -> str | None:
    """A job may have been planned for a GPU long before a worker without one takes it."""
    if device.proof == "gpu":
        return None
    return f"Computing on the CPU. {device.problem or 'This worker has no GPU.'}"


def take_turn(supervisor: Supervisor, queues: list[str]) -> None:
    """Run the job whose turn it is, and wake workers for what is ready before it and after it."""
    store = supervisor.store
    if (job_id := dispatch.next_job(store, queues)) is None:
        log.info("Woken with no job to take")
        return
    dispatch.call_workers(store, queues, besides=job_id)
    supervisor.handle(job_id)
    dispatch.call_workers(store)


def take_jobs(presence: Presence, folder: Path, exit_when_idle: bool) -> int:
    """Until a signal ends it. Returns the exit status."""
    store = presence.store
    supervisor = Supervisor(store, folder, cpu_notice(presence.device))
    if presence.queues == ["long"]:  # it loads PyTorch while the other worker imports the data
        supervisor.runner.send(messages.Preload())

    def run(*_: object) -> None:  # whatever a message holds, it only says to look
        take_turn(supervisor, presence.queues)

    store.celery.task(name=TASK)(run)

    def start_threads(**_: object) -> None:
        sweeper.start(store, storage=False)
        threading.Thread(
            target=tend, args=(supervisor, presence, exit_when_idle), daemon=True
        ).start()

    signals.worker_init.connect(start_threads, weak=False)
    signals.worker_shutting_down.connect(lambda **_: supervisor.leaving.set(), weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # keeps Celery from replacing ours
    try:
        worker = store.celery.Worker(
            hostname=presence.name, pool="solo", concurrency=1, queues=presence.queues, quiet=True,
            without_gossip=True, without_mingle=True, without_heartbeat=True,
        )  # fmt: skip
        worker.start()
    finally:
        supervisor.leaving.set()
        supervisor.runner.kill()
        # No deletion could reach these copies while we are gone.
        shutil.rmtree(supervisor.cache.folder, ignore_errors=True)
    return int(worker.exitcode or 0)  # Celery logs a fatal error, and returns


def main() -> int:
    """Prove the device and take jobs. Returns the exit status."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--queue", action="append", choices=["short", "long"])
    parser.add_argument("--exit-when-idle", action="store_true")
    parser.add_argument("--exit-with-parent", action="store_true")
    parser.add_argument("--exit-without-gpu", action="store_true")
    arguments = parser.parse_args()
    queues = arguments.queue or ["short", "long"]
    logs.configure()
    store = Store(Settings())
    folder, lock = own_folder(store.settings.home, queues)
    presence = Presence(store, folder, queues)
    for name in (signal.SIGINT, signal.SIGTERM):  # until Celery sets its own
        signal.signal(name, lambda *_: sys.exit(0))
    moving.leave_if_moved(store.settings.home)
    if arguments.exit_with_parent:
        threading.Thread(target=leave_with_parent, daemon=True).start()
    try:
        device = proof.prove(meanwhile=presence.report)
        if device.problem:
            log.warning("%s", device.problem)
        if arguments.exit_without_gpu and device.proof != "gpu":
            return workers.NO_GPU_STATUS
        log.info("Jobs run on the %s", device.name)
        presence.device = device
        hold_runners_to(device, queues)
        with workspace(folder) as place:
            return take_jobs(presence, place, arguments.exit_when_idle)
    finally:
        presence.withdraw()
        lock.release()


if __name__ == "__main__":
    # Celery's warning about root concerns pickled messages, and ours are JSON.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    try:
        sys.exit(main())
    except VoxelsightError as error:
        sys.exit(str(error))
