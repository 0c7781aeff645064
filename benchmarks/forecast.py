"""How long each step of a real run takes, beside what the service foretold."""

import json
import os
import time
from pathlib import Path

from benchmarks.servers import Service
from voxelsight.schemas.resources import Job


def forecast(folder: Path) -> None:
    """Every method on recording 201025 with the extra photographs, from the command."""
    data = Path(os.environ["VOXELSIGHT_TEST_DATA"])
    photographs = [*sorted(data.glob("photos/*.zip")), data / "v4/images_190923.zip"]
    run = [
        "run",
        data / "v4/responses_201025.npy",
        f"--images={data / 'v4/images_201025.zip'}",
        f"--trials={data / 'v4/trials_201025.csv'}",
        *(f"--extra-images={file}" for file in photographs),
        "--preset=quick",
        "--json",
    ]
    with Service(folder / "home") as service:
        planned = json.loads(service.command(*run, "--dry-run").stdout)["steps"]
        began = time.perf_counter()
        report = service.client.wait(json.loads(service.command(*run, "--detach").stdout)["id"])
        taken = time.perf_counter() - began
        jobs = [Job(**job) for job in service.http.get(f"/v1/jobs/{report.id}/steps").json()]
    for step, job in zip(planned, jobs[-len(planned) :], strict=True):
        seconds = (job.finished - job.started).total_seconds()
        print(f"{job.kind:16} foretold {step['seconds']:4} s, took {seconds:4.0f} s")
    print(f"In all, foretold {sum(step['seconds'] for step in planned)} s, took {taken:.0f} s")
