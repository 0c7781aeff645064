"""Each everyday action through HTTP, the client and the command, on a small and a large subject."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.servers import Service
from voxelsight_data.simulation.drawing import draw_stimuli

SUBJECTS = {"small": (300, 1000), "large": (3000, 15_000)}  # trials, voxels
RIDGE = {"methods": ["ridge"], "preset": "quick"}
Actions = dict[str, Callable[[], object]]


def _http(service: Service, subject: Path, new: Path, out: Path) -> Actions:
    def curl(path: str, *arguments: Any) -> bytes:
        headers = ["-H", f"Authorization: Bearer {service.token}", "-H", "Prefer: wait=60"]
        return subprocess.check_output(
            ["curl", "-fsS", *headers, f"{service.url}/v1/{path}", *arguments]
        )

    def post(path: str, **body: Any) -> str:
        job = json.loads(curl(path, "--json", json.dumps(body)))
        assert job["state"] == "succeeded", job
        return str(job["id"])

    def dataset(file: Path, **options: Any) -> str:
        curl(f"files?name={file.name}", "-X", "POST", "-T", file)
        return post("jobs", kind="import-dataset", inputs={"files": file.name}, options=options)

    def save(result: str) -> None:
        names = json.loads(curl(f"results/{result}/files"))
        urls = (f"{service.url}/v1/results/{result}/files/{name}" for name in names)
        curl("jobs", "--create-dirs", "--output-dir", out, "--remote-name-all", *urls)

    def reconstruct() -> None:
        inputs = {"dataset": dataset(new, new_trials=True), "model": "ridge"}
        save(post("jobs", kind="reconstruct", inputs=inputs))

    return {
        "import": lambda: dataset(subject),
        "ridge and its report": lambda: save(post("experiments", dataset=subject.name, **RIDGE)),
        "ten new trials": reconstruct,
        "list jobs": lambda: curl("jobs"),
    }


def _client(service: Service, subject: Path, new: Path, out: Path) -> Actions:
    client = service.client
    return {
        "import": lambda: client.dataset(subject),
        "ridge and its report": lambda: client.result(
            client.experiment(subject.name, **RIDGE)
        ).save(out),
        "ten new trials": lambda: client.reconstruct("ridge", new).save(out),
        "list jobs": lambda: list(client.items("jobs")),
    }


def _command(service: Service, subject: Path, new: Path, out: Path) -> Actions:
    def action(*arguments: object) -> Callable[[], None]:
        return lambda: service.command(*arguments).check_returncode()

    return {
        "import": action("inspect", subject),
        "ridge and its report": action(
            "run", subject, "--method=ridge", "--preset=quick", "--out", out
        ),
        "ten new trials": action("reconstruct", "ridge", new, "--out", out),
        "list jobs": action("jobs", "list"),
    }


def interfaces(folder: Path) -> None:
    """Every measurement gets responses of its own, so that nothing is reused. Workers are warm."""
    rng = np.random.default_rng(0)

    def measure(
        interface: Callable[..., Actions], images: np.ndarray, voxels: int
    ) -> dict[str, float]:
        subject, new = folder / "subject.npz", folder / "new.npz"
        np.savez(subject, responses=rng.random((len(images), voxels), np.float32), images=images)
        np.savez(new, responses=rng.random((10, voxels), np.float32))
        found = {}
        for name, action in interface(service, subject, new, folder / "out").items():
            start = time.perf_counter()
            action()
            found[name] = time.perf_counter() - start
        return found

    with Service(folder / "home") as service:
        measure(_client, draw_stimuli(100, 64, rng)[0], 50)
        for label, (trials, voxels) in SUBJECTS.items():
            images = draw_stimuli(trials, 64, rng)[0]
            times = [measure(interface, images, voxels) for interface in (_http, _client, _command)]
            print(f"A {label} subject, {trials:,} x {voxels:,}: HTTP, client and command")
            for name in times[0]:
                print(f"  {name:22}", *(f"{found[name]:6.2f} s" for found in times), flush=True)
