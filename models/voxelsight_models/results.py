"""A folder of reconstructions: what is in it, writing it, and reading it for a report."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import TypeAdapter

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.report.experiment import DetailedTarget
from voxelsight.schemas.selection import NO_IMAGE, SEEN, Trials
from voxelsight.schemas.steps import Artifact
from voxelsight.schemas.summaries.results import ReconstructionSummary
from voxelsight_data.dataset import Array
from voxelsight_models.evaluation.controls import MethodPictures

TARGETS = TypeAdapter(list[DetailedTarget])  # the content of targets.json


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
    out: Path,
    method: str,
    targets: list[Target],
    pictures: Array,
    details: Mapping[str, Sequence[object]],
) -> None:
    """Save `pictures` (targets, size, size, 3) uint8, as one array and one by one.

    Each of `details` has a value for each target, and is stored as a field of `DetailedTarget`.
    """
    np.save(out / "reconstructions.npy", pictures)
    (out / method).mkdir()
    records = []
    for place, (target, picture) in enumerate(zip(targets, pictures, strict=True)):
        Image.fromarray(picture).save(out / method / f"{target.name}.png")
        record = {
            "name": target.name,
            "stimulus": target.stimulus,
            "rows": target.table_rows,
            "condition": target.condition,
        }
        records.append(record | {name: values[place] for name, values in details.items()})
    (out / "targets.json").write_text(json.dumps(records))


@dataclass(frozen=True)
class StoredPictures:
    """One method's stored pictures, with those of its controls. Arrays are uint8."""

    folder: Path
    summary: ReconstructionSummary
    targets: list[DetailedTarget]  # those with a known stimulus first
    pictures: Array  # (targets, size, size, 3)
    from_noise: Array | None  # (draws, size, size, 3)
    from_true_latents: Array | None  # (targets with a known stimulus, size, size, 3)
    candidates: Array | None  # (targets, kept, size, size, 3), best first
    samples: Array | None  # (the first targets, samples, size, size, 3)
    agreement: Array | None  # (targets, cells, cells), floats from 0 to 1

    @classmethod
    def open(cls, source: Artifact) -> "StoredPictures":
        """Of a step that reconstructed, or took in pictures made elsewhere."""

        def if_stored(name: str) -> Array | None:
            file = source.path / name
            return np.load(file, mmap_mode="r") if file.exists() else None

        return cls(
            folder=source.path,
            summary=source.summary_as(ReconstructionSummary),
            targets=TARGETS.validate_json((source.path / "targets.json").read_bytes()),
            pictures=np.load(source.path / "reconstructions.npy"),
            from_noise=if_stored("noise.npy"),
            from_true_latents=if_stored("ceiling.npy"),
            candidates=if_stored("candidates.npy"),
            samples=if_stored("samples.npy"),
            agreement=if_stored("agreement.npy"),
        )

    @property
    def method(self) -> str:
        """What reports call the pictures."""
        return self.summary.method

    def for_assessment(self, ridge: "StoredPictures | None") -> MethodPictures:
        """Its pictures and what bears on judging them, in a report with that baseline."""
        steps = self.summary.steps
        made_here = self.summary.model is not None  # pictures from elsewhere may have any name
        return MethodPictures(
            pictures=self.pictures,
            from_noise=self.from_noise,
            from_true_latents=self.from_true_latents,
            candidates=self.candidates,
            seen_in_training=self.summary.seen_in_training,
            networks=frozenset(network for step in steps for network in step.options.weights()),
            is_ridge=made_here and ridge is not None and self.method == ridge.method,
        )
