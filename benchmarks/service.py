"""How quickly the service answers: one trial, a cancel, and polling under load."""

import asyncio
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

from benchmarks.servers import COMMAND, Service, until
from benchmarks.timing import seconds
from voxelsight_store.db.database import sqlite_engine
from voxelsight_store.db.tables import Job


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
