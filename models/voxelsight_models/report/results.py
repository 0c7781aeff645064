"""A reconstruct job's output, as a report reads it."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from voxelsight.schemas.work import Input, Summary
from voxelsight_data.dataset import Array


@dataclass(frozen=True)
class Result:
    source: Input
    targets: list[dict[str, Any]]  # those with a known stimulus come first
    pictures: Array
    noise: Array | None
    ceiling: Array | None
    candidates: Array | None

    @classmethod
    def open(cls, source: Input) -> "Result":
        files = (source.path / f"{name}.npy" for name in ("noise", "ceiling", "candidates"))
        optional = [np.load(file, mmap_mode="r") if file.exists() else None for file in files]
        targets = json.loads((source.path / "targets.json").read_bytes())
        return cls(source, targets, np.load(source.path / "reconstructions.npy"), *optional)

    @property
    def method(self) -> str:
        return str(self.source.summary["method"])

    @property
    def steps(self) -> dict[str, Summary]:
        """The steps behind its model, by kind. Of several banks, the last."""
        return {step["kind"]: step for step in self.source.summary["steps"]}
