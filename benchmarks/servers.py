"""Throwaway servers on loopback, for tests and benchmarks."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import httpx
import psutil
import psycopg

from voxelsight import Client

COMMAND = str(Path(sys.executable).with_name("voxelsight"))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def until(condition: Callable[[], Any], seconds: float = 120) -> Any:
    """Wait for a true value. A server that is not up yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, httpx.TransportError, psycopg.OperationalError):
            if value := condition():
                return value
        time.sleep(0.05)
    raise TimeoutError("the condition never came true")


def program(name: str) -> str | None:
    """Debian keeps PostgreSQL's programs off the path."""
    folders = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    return shutil.which(name, path=os.pathsep.join(folders))


class Server:
    process: subprocess.Popen[bytes]

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        family = (
            psutil.Process(self.process.pid).children(recursive=True)
            if self.process.poll() is None
            else []
        )
        self.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        for process in [self.process, *family]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Postgres(Server):
    def __init__(self) -> None:
        self.folder, self.port = tempfile.TemporaryDirectory(), free_port()
        self.user: dict[str, Any] = (
            {"user": "postgres"} if os.geteuid() == 0 else {}
        )  # it refuses root
        if self.user:
            shutil.chown(self.folder.name, "postgres")
        initdb = [
            str(program("initdb")),
            "--no-sync",
            "-E",
            "UTF8",
            "-A",
            "trust",
            "-U",
            "postgres",
            self.folder.name,
        ]
        subprocess.run(initdb, check=True, capture_output=True, cwd="/", **self.user)
        self.address = f"postgresql://postgres@127.0.0.1:{self.port}"

    def start(self) -> None:
        command = [
            str(program("postgres")),
            "-D",
            self.folder.name,
            "-p",
            str(self.port),
            "-h",
            "127.0.0.1",
            "-k",
            "",
        ]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd="/", **self.user)
        until(lambda: psycopg.connect(self.address)).close()

    def new_database(self) -> str:
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.address, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.address}/{name}"


class Redis(Server):
    def __init__(self) -> None:
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self) -> None:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        until(lambda: socket.create_connection(("127.0.0.1", self.port))).close()


class Service(Server):
    """`voxelsight serve`. `settings` are named as in the environment, without the prefix."""

    def __init__(self, home: Path, workers: int | None = None, **settings: object) -> None:
        self.home, self.port, self.workers = home, free_port(), workers
        self.url, self.extra = f"http://127.0.0.1:{self.port}", list[subprocess.Popen[bytes]]()
        inherited = {
            k: v for k, v in os.environ.items() if k not in ("VOXELSIGHT_URL", "VOXELSIGHT_TOKEN")
        }
        self.env = inherited | {
            f"VOXELSIGHT_{k.upper()}": str(v) for k, v in (settings | {"home": home}).items()
        }
        home.mkdir(parents=True, exist_ok=True)
        self.log = home.with_suffix(".log")

    def spawn(self, *arguments: str, **env: str) -> subprocess.Popen[bytes]:
        with self.log.open("a") as log:
            return subprocess.Popen(
                [COMMAND, *arguments], env=self.env | env, stdout=log, stderr=log
            )

    def start(self) -> None:
        self.process = self.spawn(
            "serve",
            f"--port={self.port}",
            *([] if self.workers is None else [f"--workers={self.workers}"]),
        )
        until(
            lambda: (
                self.process.poll() is not None
                or httpx.get(f"{self.url}/healthz", verify=False).is_success
            )
        )
        assert self.process.poll() is None, self.log.read_text()
        self.token = (self.home / "token").read_text().strip()
        self.client = Client(self.url, self.token, progress=False)
        self.http = self.connect(self.token)

    def connect(self, token: str) -> httpx.Client:
        return httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"},
            timeout=120,
            verify=False,
        )

    def add_worker(self, *arguments: str, **env: str) -> subprocess.Popen[bytes]:
        self.extra.append(self.spawn("worker", *arguments, **env))
        return self.extra[-1]

    def command(self, *arguments: object, **env: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [COMMAND, *map(str, arguments)],
            env=self.env | env,
            capture_output=True,
            text=True,
            timeout=400,
            check=False,
        )

    def stop(self) -> None:
        for worker in self.extra:
            worker.kill()
            worker.wait()
        super().stop()


class S3(Server):
    """SeaweedFS, with one bucket."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        self.env = {
            "AWS_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": secrets.token_hex(8),
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        }

    def start(self) -> None:
        self.folder.mkdir(exist_ok=True)
        ports = {
            f"{part}.port{kind}": free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        ports["s3.port"] = self.port
        flags = [
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-s3",
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
            "-master.volumeSizeLimitMB=100",
            "-volume.max=40",
        ]
        command = [
            "weed",
            "server",
            f"-dir={self.folder}",
            *flags,
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                command, env=os.environ | self.env, stdout=log, stderr=log, cwd=self.folder
            )
        until(
            lambda: (
                httpx.post(
                    f"http://127.0.0.1:{ports['filer.port']}/buckets/voxelsight/", verify=False
                ).is_success
            )
        )
        until(lambda: httpx.get(self.env["AWS_ENDPOINT"], verify=False))

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
