"""Long runs under faults. The tests run short versions of these."""

import hashlib
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import psutil
import psycopg
import redis
from tusclient.client import TusClient

from benchmarks.crowd import Crowd
from benchmarks.memory import peak_memory
from benchmarks.servers import Postgres, Redis, Service, until

LEASE = 3
TURNS_PER_FAULT = 2


class Faults:
    """Things that go wrong with a service whose workers we started ourselves."""

    def __init__(
        self, service: Service, postgres: Postgres | None, broker: Redis | None, disk: Path | None
    ) -> None:
        self.service, self.postgres, self.broker, self.disk = service, postgres, broker, disk
        self.random = random.Random(0)
        self.thaws: list[threading.Timer] = []
        # One round. Those that cost seconds of start-up come less often.
        self.kinds: list[Callable[[], None]] = [
            self.kill_worker,
            self.kill_runner,
            self.kill_api,
            self.freeze_worker,
            self.wipe_broker,
            self.restart_database if postgres else self.lock_database,
            self.fill_disk if disk else self.freeze_api,
            self.empty_caches,
            self.kill_runner,
            self.cut_database if postgres else self.lock_database,
            self.freeze_api,
            self.wipe_broker,
            self.kill_runner,
            self.empty_caches,
        ]

    def _worker(self) -> psutil.Process:
        """One that has a job, if any has."""
        while len(alive := [worker for worker in self.service.extra if worker.poll() is None]) < 2:
            self.service.add_worker()
        pids = [worker.pid for worker in alive]
        busy = [pid for pid in self.busy_workers() if pid in pids]
        return psutil.Process(self.random.choice(busy or pids))

    def busy_workers(self) -> list[int]:
        """Process ids. A worker has a folder for unfinished outputs only during a job."""
        return [
            worker.pid
            for worker in self.service.extra
            if worker.poll() is None and self._has_job(psutil.Process(worker.pid))
        ]

    @staticmethod
    def _has_job(worker: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            files = [Path(file.path) for file in worker.open_files()]
            return worker.status() != psutil.STATUS_STOPPED and any(
                file.name == "lock" and (file.parent / "scratch").exists() for file in files
            )
        return False

    def kill_worker(self) -> None:
        pid = self._worker().pid
        (worker,) = (worker for worker in self.service.extra if worker.pid == pid)
        worker.kill()
        worker.wait()
        self.service.extra.remove(worker)
        self._worker()

    def kill_runner(self) -> None:
        for runner in self._worker().children():
            with suppress(psutil.NoSuchProcess):
                runner.kill()

    def kill_api(self) -> None:
        self.service.process.kill()
        self.service.process.wait()
        self.service.start()

    def freeze_worker(self) -> None:
        """For longer than its lease. Other faults go on meanwhile."""
        worker = self._worker()

        def thaw() -> None:
            with suppress(psutil.NoSuchProcess):
                worker.resume()

        worker.suspend()
        self.thaws.append(threading.Timer(LEASE + 2, thaw))
        self.thaws[-1].start()

    def freeze_api(self) -> None:
        self.service.process.send_signal(signal.SIGSTOP)
        time.sleep(0.5)
        self.service.process.send_signal(signal.SIGCONT)

    def empty_caches(self) -> None:
        for cache in self.service.home.glob("workers/*/cache"):
            shutil.rmtree(cache, ignore_errors=True)

    def lock_database(self) -> None:
        file = self.service.home / "voxelsight.sqlite"
        with closing(sqlite3.connect(file, timeout=30)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            time.sleep(0.5)

    def cut_database(self) -> None:
        assert self.postgres
        with psycopg.connect(self.postgres.address) as connection:
            connection.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname LIKE 'test%'"
            )

    def wipe_broker(self) -> None:
        if self.broker:
            redis.Redis(port=self.broker.port, host="127.0.0.1").flushall()
        else:
            with (
                closing(sqlite3.connect(self.service.home / "broker.sqlite", timeout=30)) as file,
                file,
            ):
                file.execute("DELETE FROM kombu_message")

    def restart_database(self) -> None:
        assert self.postgres
        self.postgres.stop()
        self.postgres.start()

    def fill_disk(self) -> None:
        assert self.disk
        with suppress(OSError), (self.disk / "filler").open("wb", buffering=0) as file:
            while True:
                file.write(bytes(2**22))
        time.sleep(1)
        (self.disk / "filler").unlink()


def small_disk(folder: Path, stack: ExitStack) -> Path | None:
    """A file system that can really be filled, if we may mount one."""
    folder.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", folder], capture_output=True, check=False
    ).returncode:
        return None
    stack.callback(subprocess.run, ["umount", "--lazy", folder], check=False)
    return folder


def cluster_settings(
    stack: ExitStack, cluster: bool
) -> tuple[dict[str, str], Postgres | None, Redis | None]:
    """A service's settings, with the servers that were started for them."""
    if not cluster:
        return {}, None, None
    postgres, broker = stack.enter_context(Postgres()), stack.enter_context(Redis())
    return {"database_url": postgres.new_database(), "broker_url": broker.url}, postgres, broker


def survive(folder: Path, clients: int, faults: int, cluster: bool) -> str:
    """Raises if a client meets an error, or if anything is lost, doubled or left behind."""
    with ExitStack() as stack:
        settings, postgres, broker = cluster_settings(stack, cluster)
        disk = small_disk(folder / "disk", stack)
        service = Service(
            (disk or folder) / "home",
            0,
            lease_seconds=LEASE,
            max_crashes=100,  # faults come so thick that one job may meet more than four
            min_free_bytes=0,
            **settings,
        )
        service.log = folder / "service.log"
        stack.enter_context(service)
        trouble, done, struck = Faults(service, postgres, broker, disk), Counter[str](), 0
        trouble.kill_runner()  # which starts the workers
        crowd = Crowd(service, clients, folder)
        crowd.give_turns(clients)
        for step in range(faults):
            crowd.give_turns(TURNS_PER_FAULT)
            # Every client is at work, but they do not fall ever further behind.
            until(lambda: crowd.check() or crowd.turns.qsize() <= clients, 600)
            with suppress(TimeoutError):
                struck += bool(until(trouble.busy_workers, 1))
            fault = trouble.kinds[step % len(trouble.kinds)]
            fault()
            done[fault.__name__] += 1
            if step % 100 == 99:
                print(f"{step + 1} faults", file=sys.stderr, flush=True)
        for thaw in trouble.thaws:
            thaw.join()
        crowd.finish()
        until(lambda: not trouble.busy_workers())
        return (
            f"{crowd.audit()}. Of {faults:,} faults, {struck:,} came as a job was running: "
            f"{dict(done)}"
        )


def faults(folder: Path) -> None:
    for name, cluster in (("SQLite", False), ("PostgreSQL and Redis", True)):
        (folder / str(cluster)).mkdir()
        print(f"{name}: {survive(folder / str(cluster), 20, 1000, cluster)}", flush=True)


def upload_with_cuts(service: Service, path: Path) -> None:
    """Cut the connection twice, finish with the stock client, and check the hash."""
    size, tus = (
        path.stat().st_size,
        TusClient(f"{service.url}/v1/uploads", {"Authorization": f"Bearer {service.token}"}),
    )
    url, headers = (
        tus.uploader(str(path), metadata={"filename": path.name}).create_url(),
        {"Tus-Resumable": "1.0.0"},
    )

    def offset() -> int:
        answer = until(
            lambda: (head := service.http.head(url, headers=headers)).is_success and head
        )
        return int(answer.headers["Upload-Offset"])

    for stop in (size // 3, 2 * size // 3):
        with path.open("rb") as file:
            start = file.seek(offset())

            def cut(stop: int = stop) -> Iterator[bytes]:
                while file.tell() < stop:
                    yield file.read(2**20)
                raise httpx.WriteError("cut")

            patch = {
                "Upload-Offset": str(start),
                "Content-Length": str(size - start),
                "Content-Type": "application/offset+octet-stream",
            }
            with suppress(httpx.WriteError):
                service.http.patch(url, headers=headers | patch, content=cut())
        assert start < offset() < size
    tus.uploader(str(path), url=url, chunk_size=2**26, upload_checksum=True).upload()
    with path.open("rb") as file:
        assert (
            service.http.get(url.replace("uploads", "files")).json()["sha256"]
            == hashlib.file_digest(file, "sha256").hexdigest()
        )


def upload(folder: Path) -> None:
    with (folder / "large").open("wb") as file:
        block = os.urandom(2**24)
        file.writelines(i.to_bytes(8) + block[8:] for i in range(320))
    with Service(folder / "home", 0) as service:
        upload_with_cuts(service, folder / "large")
        print(
            "5 GiB, cut twice, has the right hash. The API peaked at "
            f"{peak_memory(service.process.pid) / 2**20:.0f} MiB."
        )
