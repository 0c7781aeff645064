"""A folder of reconstructions: what is in it, writing it, and reading it for a report."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import NO_IMAGE, SEEN, Trials
from voxelsight.schemas.steps import Artifact, Summary
from voxelsight_data.dataset import Array


@dataclass(frozen=True)
class Target:
    """What one picture is of: a trial, or the repeats of a stimulus in one condition."""

    name: str  # of its file, too
    stimulus: int
    rows: list[int]  # of the dataset
    table_rows: list[int]  # the same trials, as the user's own table numbers them
    condition: str


def _suffixes(conditions: list[str]) -> dict[str, str]:
    """What each condition adds to a file's name. A lone condition adds nothing."""
    if len(conditions) == 1:
        return {conditions[0]: ""}
    safe = [re.sub(r"\W+", "-", condition)[:24] for condition in conditions]
    return {
        condition: f"_{name}" if safe.count(name) == 1 else f"_{name}.{place}"
        for place, (condition, name) in enumerate(zip(conditions, safe, strict=True))
    }


def list_targets(trials: Trials, rows: list[int], average: bool) -> list[Target]:
    """One for each test stimulus in each condition, or for each trial, the seen ones first.

    A trial with no image goes by its row in the user's table, and comes last.
    """
    if not rows:
        raise InputError(
            "The dataset has no test trials.\nMark some as `test` in its split, or select some."
        )
    known = [row for row in rows if trials.stimulus[row] != NO_IMAGE]
    conditions = sorted(set(map(trials.condition_of, known)), key=lambda c: (c != SEEN, c))
    suffixes, found = _suffixes(conditions), dict[tuple[int, int, int], Target]()
    listed = dict(zip(rows, trials.rows_of(rows), strict=True))
    for row in known:
        stimulus, condition = trials.stimulus[row], trials.condition_of(row)
        suffix = suffixes[condition] if average else f"_trial-{listed[row]}"
        key = conditions.index(condition), stimulus, 0 if average else row
        name = trials.names[stimulus] + suffix
        target = found.setdefault(key, Target(name, stimulus, [], [], condition))
        target.rows.append(row)
        target.table_rows.append(listed[row])
    prefix = "trial-" if trials.names else ""
    unknown = [
        Target(f"{prefix}{listed[row]}", NO_IMAGE, [row], [listed[row]], trials.condition_of(row))
        for row in sorted({*rows} - {*known})
    ]
    return [found[key] for key in sorted(found)] + unknown


def write_result(
    out: Path, method: str, targets: list[Target], pictures: Array, details: dict[str, list[Any]]
) -> None:
    np.save(out / "reconstructions.npy", pictures)
    (out / method).mkdir()
    for target, picture in zip(targets, pictures, strict=True):
        Image.fromarray(picture).save(out / method / f"{target.name}.png")
    listed = [
        {"name": target.name, "stimulus": target.stimulus, "rows": target.table_rows}
        | {"condition": target.condition}
        | {name: values[i] for name, values in details.items()}
        for i, target in enumerate(targets)
    ]
    (out / "targets.json").write_text(json.dumps(listed))


@dataclass(frozen=True)
class Result:
    """One method's pictures, with those of its controls."""

    source: Artifact
    targets: list[dict[str, Any]]  # those with a known stimulus first; `rows` are the user's
    pictures: Array
    noise: Array | None
    ceiling: Array | None
    candidates: Array | None

    @classmethod
    def open(cls, source: Artifact) -> "Result":
        files = (source.path / f"{name}.npy" for name in ("noise", "ceiling", "candidates"))
        optional = [np.load(file, mmap_mode="r") if file.exists() else None for file in files]
        targets = json.loads((source.path / "targets.json").read_bytes())
        return cls(source, targets, np.load(source.path / "reconstructions.npy"), *optional)

    def only(self, places: list[int]) -> "Result":
        """With just those of its targets, whose stimuli are known."""
        return replace(
            self,
            targets=[self.targets[place] for place in places],
            pictures=self.pictures[places],
            ceiling=None if self.ceiling is None else self.ceiling[places],
            candidates=None if self.candidates is None else self.candidates[places],
        )

    @property
    def method(self) -> str:
        return str(self.source.summary["method"])

    @property
    def steps(self) -> dict[str, Summary]:
        """The steps behind its model, by kind. Of several banks, the last."""
        return {step["kind"]: step for step in self.source.summary["steps"]}
