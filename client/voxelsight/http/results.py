"""A finished experiment, reconstruction or study, as arrays, a table and files."""

import io
import json
import warnings
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.resources import Job
from voxelsight.schemas.selection import SEEN

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Downloader(Protocol):
    """What a result needs of the `Client` that opened it."""

    def read(self, job: Job, path: str) -> bytes:
        """One of the files that a job made."""

    def download(self, ref: Job, folder: str | Path) -> Path:
        """All of them, into a folder."""

    def result(self, ref: str) -> "Result":
        """The report of an experiment."""


class _Report:
    kind: ClassVar[str]

    def __init__(self, client: Downloader, job: Job) -> None:
        if job.kind != self.kind:
            raise InputError(
                f"{job.id} comes from {job.kind}. `result` opens an experiment, `comparison` a "
                "study, and `download` anything."
            )
        self.client, self.job = client, job

    @cached_property
    def report(self) -> dict[str, Any]:
        """The content of report.json."""
        report: dict[str, Any] = json.loads(self.client.read(self.job, "report.json"))
        return report

    def save(self, folder: str | Path) -> Path:
        """Download its pages, pictures and tables into `folder`."""
        return self.client.download(self.job, folder)


class Result(_Report):
    """The report of one experiment, or of new trials put through a model."""

    kind = "report"

    @property
    def verdicts(self) -> dict[str, str | None]:
        """For each method; None if no trial's image is known. Of several conditions, the first."""
        return {name: method.get("verdict") for name, method in self.report["methods"].items()}

    @property
    def verdicts_by_condition(self) -> dict[str, dict[str, str]]:
        """For each condition and method. Empty unless the test trials have several conditions."""
        return {
            condition: {name: method["verdict"] for name, method in found["methods"].items()}
            for condition, found in self.report.get("conditions", {}).items()
        }

    @property
    def names(self) -> list[str]:
        """What each picture is of, in the order of `images`."""
        return [target["name"] for target in self.report["targets"]]

    @cached_property
    def images(self) -> dict[str, "NDArray[np.uint8]"]:
        """For each method, (pictures, size, size, 3)."""
        import numpy as np  # here, so that commands start without it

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
        targets = self.report["targets"]
        return [
            {
                "method": name,
                "stimulus": target["name"],
                "condition": target.get("condition", SEEN),
                "trials": len(target["rows"]),
                **dict(zip(method["per_image"], values, strict=True)),
            }
            for name, method in self.report["methods"].items()
            if "per_image" in method
            for target, *values in zip(targets, *method["per_image"].values(), strict=False)
        ]

    def _repr_png_(self) -> bytes:
        return self.client.read(self.job, "grid.png")

    def __repr__(self) -> str:
        return (
            f"<Result {self.job.id}: {', '.join(self.report['methods'])} on {len(self.names)} "
            "pictures>"
        )


class Comparison(_Report):
    """The table of a study, and a way to each of its experiments."""

    kind = "compare"

    def __init__(self, client: Downloader, job: Job) -> None:
        super().__init__(client, job)
        if shortfall := job.shortfall():
            warnings.warn(f"{shortfall} `failed` has the causes.", stacklevel=3)

    @property
    def failed(self) -> list[dict[str, Any]]:
        """The experiments that gave no report, each with its `cause`. The table leaves them out."""
        return list(self.report.get("failed", []))

    def table(self, metric: str = "judged_two_way") -> list[dict[str, Any]]:
        """A row for each subject, condition and method, with its difference from the first
        condition, and how many of its experiments `failed`.
        """
        if metric not in self.report["metrics"]:
            raise InputError(
                f"There is no metric {metric}. Choose from {', '.join(self.report['metrics'])}."
            )
        return [
            {label: row[label] for label in ("subject", "condition", "method")}
            | (row["metrics"].get(metric) or {})
            | {f"difference_{k}": v for k, v in (row["differences"].get(metric) or {}).items()}
            | {"failed": row.get("failed", 0)}
            for row in self.report["rows"]
        ]

    def results(self, subject: str, condition: str = "all") -> list[Result]:
        """Its experiment, or one for each seed and fold."""
        cells = [(e["subject"], e["condition"], e["id"]) for e in self.report["experiments"]]
        if not (ids := [ref for *cell, ref in cells if cell == [subject, condition]]):
            known = "; ".join(dict.fromkeys(f"{s}, {c}" for s, c, _ in cells))
            raise InputError(f"The study has no {subject}, {condition}. It has {known}.")
        return [self.client.result(ref) for ref in ids]
