"""The protocol that every method goes through: its controls, its figures and its verdict."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from voxelsight.schemas.options import ReportOptions
from voxelsight.schemas.selection import Trials
from voxelsight_data.dataset import Array
from voxelsight_models.evaluation import statistics
from voxelsight_models.evaluation.scoring import Scores

HEADLINE = "judged_two_way"
ABOVE, NOT_ABOVE, TOO_FEW = (
    "above its controls",
    "not above its controls",
    "too few test stimuli to tell",
)
SEEN = "not a fair test"
MIN_STIMULI = 10
LEVEL = 0.05
Values = dict[str, Array]  # by metric, (pairs,)


@dataclass(frozen=True)
class Design:
    """The test stimuli, numbered from 0."""

    truth: Array  # (targets,), each one's stimulus
    blocks: Array  # (stimuli,), within which they may be permuted
    categories: Array | None  # (stimuli,)

    @classmethod
    def of(cls, trials: Trials, stimuli: list[int], rows: list[list[int]]) -> "Design":
        """From each target's stimulus and trials. A stimulus belongs to the run that showed it
        most.
        """
        truth = np.unique(stimuli, return_inverse=True)[1]
        own: list[list[int]] = [[] for _ in range(truth.max() + 1)]
        for stimulus, trial_rows in zip(truth, rows, strict=True):
            own[stimulus] += trial_rows

        def commonest(labels: list[str]) -> Array:
            found = [Counter(labels[row] for row in sorted(r)).most_common(1)[0][0] for r in own]
            return np.unique(found, return_inverse=True)[1]

        groups = trials.run or trials.session
        blocks = commonest(groups) if groups else np.zeros(len(own), int)
        return cls(truth, blocks, commonest(trials.category) if trials.category else None)

    def shuffled(self, seed: int) -> Array:
        """For each target, a target of another stimulus in its block, chosen at random."""
        first = np.unique(self.truth, return_index=True)[1]
        return np.asarray(
            first[statistics.shuffle_within(self.blocks, np.random.default_rng(seed))[self.truth]]
        )


def derived_metrics(design: Design, options: ReportOptions) -> dict[str, tuple[str, str]]:
    """Labels and settings of the metrics that follow from the judge's similarities."""
    found = {
        f"judged_{n}_way": (f"Judged {n}-way", f"the exact chance of beating {n - 1} random rivals")
        for n in options.n_way
        if n <= len(design.blocks)
    }
    if design.categories is not None:
        found["judged_within_category"] = (
            "Judged two-way within category",
            "rivals come from the stimulus's own category",
        )
    return found


def per_image(scores: Scores, design: Design, options: ReportOptions) -> Values:
    values = {
        name: s if s.ndim == 1 else statistics.two_way(s, design.truth)
        for name, s in scores.items()
    }
    for n in options.n_way:
        if n <= len(design.blocks):
            values[f"judged_{n}_way"] = statistics.n_way(scores[HEADLINE], design.truth, n)
    if design.categories is not None:
        same = design.categories[design.truth, None] == design.categories
        values["judged_within_category"] = statistics.two_way(scores[HEADLINE], design.truth, same)
    return values


def summarise(values: Values, design: Design, resamples: int) -> dict[str, Any]:
    return {
        name: statistics.estimate(statistics.per_stimulus(v, design.truth), resamples)
        for name, v in values.items()
    }


def verdict(
    similarity: Array, floors: dict[str, Array | None], design: Design, resamples: int, seen: int
) -> dict[str, Any]:
    """`floors` holds the judged two-way values (targets,) of the controls other than shuffling.

    None is one that could not be run. `seen` counts the test stimuli that it was trained on.
    """
    if seen:
        cause = f"It was trained on {seen:,} of the test stimuli, which inflates every score."
        return {"verdict": SEEN, "reason": cause, "p_value": None, "differences": {}}
    stimuli = len(design.blocks)
    orderings = sum(math.lgamma(size + 1) for size in np.bincount(design.blocks))
    if stimuli < MIN_STIMULI or orderings < math.log(100):
        cause = (
            f"It takes {MIN_STIMULI} test stimuli, and there are {stimuli}."
            if stimuli < MIN_STIMULI
            else "Hardly any two test stimuli share a run, so they cannot be permuted within runs."
        )
        return {"verdict": TOO_FEW, "reason": cause, "p_value": None, "differences": {}}
    own = statistics.two_way(similarity, design.truth)
    p = statistics.permutation_p(similarity, design.truth, design.blocks, resamples)
    differences = {
        name: statistics.estimate(statistics.per_stimulus(own - floor, design.truth), resamples)
        for name, floor in floors.items()
        if floor is not None
    }
    absent = [name for name in floors if name not in differences]
    beaten = {"shuffled responses": p < LEVEL} | {
        name: bool(d and d["low"] > 0) for name, d in differences.items()
    }
    won, lost = (
        [name for name, clear in beaten.items() if clear is wanted] for wanted in (True, False)
    )
    said = {"beats": won, "does not clearly beat": lost, "could not be compared with": absent}
    reason = " ".join(f"It {verb} {', '.join(names)}." for verb, names in said.items() if names)
    return {
        "verdict": NOT_ABOVE if lost else ABOVE,
        "reason": reason,
        "p_value": p,
        "differences": differences,
    }
