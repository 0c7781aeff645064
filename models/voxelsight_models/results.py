"""A folder of reconstructions: what is in it, writing it, and reading it for a report."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import NO_IMAGE, Trials
from voxelsight.schemas.work import Input, Summary
from voxelsight_data.dataset import Array


@dataclass(frozen=True)
class Target:
    name: str
    stimulus: int
    rows: list[int]


def list_targets(trials: Trials, rows: list[int], average: bool) -> list[Target]:
    """One for each test stimulus or trial. A trial with no image goes by its row."""
    if not rows:
        raise InputError(
            "The dataset has no test trials.\nMark some as `test` in its split, or select some."
        )
    found: dict[tuple[int, int], Target] = {}
    for row in rows:
        stimulus = trials.stimulus[row]
        if stimulus == NO_IMAGE:
            found[stimulus, row] = Target(
                f"trial-{row}" if trials.names else str(row), stimulus, [row]
            )
        elif average:
            found.setdefault(
                (stimulus, 0), Target(trials.names[stimulus], stimulus, [])
            ).rows.append(row)
        else:
            found[stimulus, row] = Target(f"{trials.names[stimulus]}_trial-{row}", stimulus, [row])
    return [found[key] for key in sorted(found, key=lambda key: (key[0] == NO_IMAGE, key))]


def write_result(
    out: Path, method: str, targets: list[Target], pictures: Array, details: dict[str, list[Any]]
) -> None:
    np.save(out / "reconstructions.npy", pictures)
    (out / method).mkdir()
    for target, picture in zip(targets, pictures, strict=True):
        Image.fromarray(picture).save(out / method / f"{target.name}.png")
    listed = [
        vars(target) | {name: values[i] for name, values in details.items()}
        for i, target in enumerate(targets)
    ]
    (out / "targets.json").write_text(json.dumps(listed))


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
