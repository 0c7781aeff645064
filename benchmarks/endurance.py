"""Long runs under faults. The tests run short versions of these."""

import hashlib
import os
import random
import signal
import sqlite3
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import redis
from tusclient.client import TusClient

from benchmarks.memory import peak_memory
from benchmarks.servers import Postgres, Redis, Service, until
from voxelsight_data.drawing import draw_stimuli

LEASE = 3
PICTURES = 600


class Faults:
    """Things that go wrong with a service whose workers we started ourselves."""

    def __init__(
        self, service: Service, postgres: Postgres | None, broker: Redis | None, disk: Path | None
    ) -> None:
        self.service, self.postgres, self.broker, self.disk = service, postgres, broker, disk
        self.random = random.Random(0)
        self.kinds: list[Callable[[], None]] = [
            self.kill_worker,
            self.kill_runner,
            self.kill_api,
            self.freeze_worker,
            self.wipe_broker,
        ]
        self.kinds += [self.restart_database] * bool(postgres) + [self.fill_disk] * bool(disk)

    def _worker(self) -> psutil.Process:
        while len(alive := [worker for worker in self.service.extra if worker.poll() is None]) < 2:
            self.service.add_worker()
        return psutil.Process(self.random.choice(alive).pid)

    def kill_worker(self) -> None:
        self._worker().kill()
        time.sleep(0.1)
        self._worker()

    def kill_runner(self) -> None:
        for runner in self._worker().children():
            runner.kill()

    def kill_api(self) -> None:
        self.service.process.kill()
        self.service.process.wait()
        self.service.start()

    def freeze_worker(self) -> None:
        (worker := self._worker()).send_signal(signal.SIGSTOP)
        time.sleep(LEASE + 2)
        worker.send_signal(signal.SIGCONT)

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
        time.sleep(2)
        (self.disk / "filler").unlink()


def small_disk(folder: Path, stack: ExitStack) -> Path | None:
    """A file system that can really be filled, if we may mount one."""
    folder.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2g", "tmpfs", folder], capture_output=True, check=False
    ).returncode:
        return None
    stack.callback(subprocess.run, ["umount", "--lazy", folder], check=False)
    return folder


def survive(folder: Path, jobs: int, faults: int, cluster: bool) -> str:
    """Raises unless every accepted job commits once, and shows only its whole output."""
    with ExitStack() as stack:
        postgres, broker = (
            (stack.enter_context(Postgres()), stack.enter_context(Redis()))
            if cluster
            else (None, None)
        )
        settings = (
            {"database_url": postgres.new_database(), "broker_url": broker.url}
            if postgres and broker
            else {}
        )
        disk = small_disk(folder / "disk", stack)
        service = stack.enter_context(
            Service(
                (disk or folder) / "home",
                0,
                lease_seconds=LEASE,
                cache_bytes=0,
                min_free_bytes=0,
                **settings,
            )
        )
        service.log = folder / "service.log"
        trouble, accepted, done = (
            Faults(service, postgres, broker, disk),
            dict[str, int](),
            Counter[str](),
        )
        trouble.kill_runner()
        for step in range(faults):
            for seed in range(len(accepted), (step + 1) * jobs // faults):
                accepted[
                    service.client.submit(
                        "draw-images", options={"count": PICTURES, "size": 32}, seed=seed
                    ).id
                ] = seed
            with suppress(TimeoutError):
                until(
                    lambda: (
                        service.http.get("/v1/jobs", params={"state": "running"})
                        .json()
                        .get("items")
                    ),
                    5,
                )
            fault = trouble.kinds[step % len(trouble.kinds)]
            fault()
            done[fault.__name__] += 1
            for job in service.client.items("jobs", state="queued"):  # whatever shows must be whole
                files = service.http.get(f"/v1/image-sets/{job['id']}/files")
                assert files.status_code in (404, 503) or len(files.json()) == 3
        retried = 0
        for job_id, seed in accepted.items():
            job = service.client.wait(job_id)
            expected = draw_stimuli(PICTURES, 32, np.random.default_rng([1, seed, 1]))[0]
            assert service.client.read(job, "images.npy").endswith(expected.tobytes())
            assert (
                sum(event.data.get("state") == "succeeded" for event in service.client.events(job))
                == 1
            )
            retried += job.attempt > 1
        return (
            f"{len(accepted)} jobs each committed once and whole; {retried} needed another "
            f"attempt. Faults: {dict(done)}"
        )


def faults(folder: Path) -> None:
    for name, cluster in (("SQLite", False), ("PostgreSQL and Redis", True)):
        (folder / str(cluster)).mkdir()
        print(f"{name}: {survive(folder / str(cluster), 200, 50, cluster)}", flush=True)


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
