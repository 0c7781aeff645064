"""What the service costs: latency, overhead, transfer rates and polling under load."""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import httpx
import numpy as np
from sqlalchemy import insert
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from benchmarks.servers import COMMAND, Service, free_port, until
from benchmarks.timing import seconds, show
from voxelsight_store.database import sqlite_engine
from voxelsight_store.tables import Job
from voxelsight_worker.process import ALLOCATOR

EXPERIMENT = {"generator.steps": 300, "decoder.steps": 100}
DIRECT = f"""
import sys
from pathlib import Path
from benchmarks.direct import Direct
direct = Direct(Path(sys.argv[1]))
direct.experiment(direct.step("simulate"), [direct.step("draw-images")], [], {EXPERIMENT})
"""


def latency(folder: Path) -> None:
    """From submitting one trial of an imported dataset to holding its picture."""
    for command in ([COMMAND, "--help"], [sys.executable, "-c", "import voxelsight"]):
        taken = seconds(partial(subprocess.run, command, capture_output=True, check=True))
        print(f"{command[-1]}: {taken:.2f} s")
    began = time.perf_counter()
    with Service(folder / "home") as service:
        print(f"A cold serve answers after {time.perf_counter() - began:.1f} s")
        client, options = (
            service.client,
            {"steps": 2, "bank.prior": "generator", "bank.candidates": 100_000},
        )
        dataset = client.wait(client.submit("simulate"))
        models = client.result(
            client.experiment(dataset, methods=["hsgan", "bvrm"], preset="quick", options=options)
        ).models
        for method, model in models.items():
            rows = iter(range(1000, 1100))

            def one_trial(model: str = model, rows: Iterator[int] = rows) -> None:
                row = next(rows)
                body = {
                    "kind": "reconstruct",
                    "inputs": {"dataset": dataset.id, "model": model},
                    "selection": {"test": [row]},
                    "options": {"controls": False},
                }
                job = service.http.post("/v1/jobs", json=body, headers={"Prefer": "wait=60"}).json()
                service.http.get(
                    f"/v1/results/{job['id']}/files/reconstructions.npy"
                ).raise_for_status()

            print(
                f"One trial with {method}: {1000 * seconds(one_trial, 31, warm=2):.0f} ms at the "
                "median",
                flush=True,
            )

        job = client.submit("train-generator", {"dataset": dataset}, preset="quick", seed=1)
        until(lambda: client.job(job).progress > 0.01)
        following = client.submit("fit-ridge", {"dataset": dataset}, seed=1)
        began = time.perf_counter()
        client.cancel(job)
        until(lambda: client.job(following).state != "queued")
        print(f"After a cancel, the next job starts in {time.perf_counter() - began:.1f} s")


def overhead(folder: Path) -> None:
    """Both sides start cold, and the service's time includes starting it and downloading."""
    alone = seconds(
        lambda: subprocess.run(
            [sys.executable, "-c", DIRECT, folder / "direct"],
            check=True,
            env=os.environ | ALLOCATOR,
        ),
        1,
        0,
    )
    local = Service(folder / "home")
    flags = [f"--set={name}={value}" for name, value in EXPERIMENT.items()]
    served = seconds(
        lambda: local.command("demo", *flags, "--out", folder / "out").check_returncode(), 1, 0
    )
    local.command("stop")
    show("A whole experiment", "s", alone, served, f"The service adds {served / alone - 1:.1%}.")


async def _bare_route(request: Request) -> Response:
    path = Path(os.environ["BARE_FILE"])
    if request.method == "GET":
        return FileResponse(path)
    with path.open("wb") as file:
        async for piece in request.stream():
            file.write(piece)
    return Response()


bare = Starlette(routes=[Route("/bare", _bare_route, methods=["GET", "POST"])])


def transfer(folder: Path) -> None:
    source, port, megabytes = folder / "source", free_port(), 1024
    source.write_bytes(os.urandom(2**20) * megabytes)
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "benchmarks.service:bare",
        f"--port={port}",
        "--log-level=error",
    ]
    server = subprocess.Popen(command, env=os.environ | {"BARE_FILE": str(folder / "bare")})
    try:
        with Service(folder / "home", 0) as service:
            until(lambda: httpx.post(f"http://127.0.0.1:{port}"))

            def rate(*arguments: str) -> float:
                curl = [
                    "curl",
                    "-fsS",
                    "-o",
                    os.devnull,
                    "-H",
                    f"Authorization: Bearer {service.token}",
                    *arguments,
                ]
                return megabytes / seconds(lambda: subprocess.run(curl, check=True))

            send = ["-X", "POST", "-T", str(source)]
            show(
                "Upload",
                "MiB/s",
                rate(*send, f"http://127.0.0.1:{port}/bare"),
                rate(*send, f"{service.url}/v1/files?name=a"),
                "Ours also hashes the file and flushes it to disk.",
            )
            show(
                "Download",
                "MiB/s",
                rate(f"http://127.0.0.1:{port}/bare"),
                rate(f"{service.url}/v1/files/a/content"),
            )
    finally:
        server.terminate()


def polling(folder: Path) -> None:
    """Fifty clients each ask for a status and a list in turn, once a second."""
    with Service(folder / "home", 0) as service:
        common = {
            "project": "default",
            "kind": "draw-images",
            "makes": "image-set",
            "queue": "short",
            "state": "succeeded",
            "seed": 0,
            "requested": True,
        }
        empty = {
            "options": {"count": 10},
            "selection": {},
            "inputs": {},
            "weights": [],
            "summary": {"images": 10},
        }
        with sqlite_engine(service.home / "voxelsight.sqlite").begin() as connection:
            connection.execute(
                insert(Job),
                [
                    common | empty | {"id": f"job-{i}", "name": str(i), "key": str(i)}
                    for i in range(100_000)
                ],
            )
        times: dict[str, list[float]] = {"status": [], "list": []}

        async def poll(rng: np.random.Generator) -> None:
            async with httpx.AsyncClient(
                base_url=service.url, headers=service.http.headers, verify=False
            ) as http:
                for turn in range(20):
                    await asyncio.sleep(rng.uniform(0, 2))
                    kind, path = (
                        ("list", "/v1/jobs")
                        if turn % 2
                        else ("status", f"/v1/jobs/job-{rng.integers(100_000)}")
                    )
                    start = time.perf_counter()
                    (await http.get(path)).raise_for_status()
                    times[kind].append(time.perf_counter() - start)

        async def everyone() -> None:
            await asyncio.gather(*(poll(np.random.default_rng(i)) for i in range(50)))

        asyncio.run(everyone())
        for kind, found in times.items():
            print(
                f"{kind} among 100,000 jobs: {1000 * statistics.quantiles(found, n=20)[-1]:.0f} "
                "ms at p95"
            )
