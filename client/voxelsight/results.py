"""A finished experiment or reconstruction, as arrays, a table and files."""

import io
import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from voxelsight.schemas.resources import Job

if TYPE_CHECKING:
    from voxelsight.client import Client


class Result:
    def __init__(self, client: "Client", job: Job) -> None:
        self.client, self.job = client, job

    @cached_property
    def report(self) -> dict[str, Any]:
        """The content of report.json."""
        report: dict[str, Any] = json.loads(self.client.read(self.job, "report.json"))
        return report

    @property
    def names(self) -> list[str]:
        """What each picture is of, in the order of `images`."""
        return [target["name"] for target in self.report["targets"]]

    @cached_property
    def images(self) -> dict[str, NDArray[np.uint8]]:
        """For each method, (pictures, size, size, 3)."""
        return {
            name: np.load(io.BytesIO(self.client.read(self.job, f"{name}.npy")))
            for name in self.report["methods"]
        }

    @property
    def models(self) -> dict[str, str]:
        """For each method, the id that `Client.reconstruct` takes."""
        return {name: method["model"] for name, method in self.report["methods"].items()}

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """A row for each method and stimulus. `pandas.DataFrame` takes it as it is."""
        return [
            {
                "method": name,
                "stimulus": stimulus,
                **dict(zip(method["per_image"], values, strict=True)),
            }
            for name, method in self.report["methods"].items()
            if "per_image" in method
            for stimulus, *values in zip(self.names, *method["per_image"].values(), strict=False)
        ]

    def save(self, folder: str | Path) -> Path:
        return self.client.download(self.job, folder)

    def _repr_png_(self) -> bytes:
        return self.client.read(self.job, "grid.png")

    def __repr__(self) -> str:
        return (
            f"<Result {self.job.id}: {', '.join(self.report['methods'])} on {len(self.names)} "
            "pictures>"
        )
