"""What a method's pictures show: nothing, coarse properties alone, or the particular image.

Each claim must pass a permutation test over independent groups of stimuli. Where the time of a
trial alone would pass that test, the pictures must also beat that control.
"""

import math
from dataclasses import dataclass

import numpy as np

from voxelsight_data.dataset import Array
from voxelsight_models.evaluation import intervals, permutation
from voxelsight_models.evaluation.dependence import group_means
from voxelsight_models.evaluation.design import Design
from voxelsight_models.evaluation.identification import two_way

ABOVE = "above its controls"
COARSE = "coarse properties only"
NOT_ABOVE = "not above its controls"
TOO_FEW = "too few test stimuli to tell"
UNFAIR = "not a fair test"

MIN_STIMULI = 10
MIN_ORDERINGS = 100
LEVEL = 0.025  # one-sided, as one end of a 95 % interval is
TIME_LEVEL = 0.01  # a time control that is at chance would only add noise to the comparison


@dataclass(frozen=True)
class Verdict:
    verdict: str
    reason: str
    p_value: float | None = None  # against showing no more than coarse properties and the time
    p_any: float | None = None  # against showing no more than the time


@dataclass(frozen=True)
class Evidence:
    """For one claim."""

    p: float
    unbeaten: list[str]  # time controls that do as well


@dataclass(frozen=True)
class Test:
    """A permutation test on a design, in which groups of stimuli swap within strata."""

    design: Design
    groups: Array  # (stimuli,)
    strata: Array  # (groups,)
    covariates: Array  # (groups, properties)
    resamples: int

    @classmethod
    def of_anything(cls, design: Design, resamples: int) -> "Test":
        count = design.groups.max() + 1
        return cls(design, design.groups, np.zeros(count, int), np.empty((count, 0)), resamples)

    @classmethod
    def of_the_image(cls, design: Design, resamples: int) -> "Test":
        """Category, brightness, colour and contrast are of no help in this one."""
        appearance, categories = design.coarse_properties()
        strata = np.unique(categories, return_inverse=True)[1]
        # Half of what the categories leave goes to appearance, and half to the test.
        curves = permutation.smooth_curves(appearance, (len(strata) - strata.max()) // 2)
        return cls(design, design.groups_within_category, strata, curves, resamples)

    @property
    def possible(self) -> bool:
        return permutation.orderings(self.strata) >= math.log(MIN_ORDERINGS)

    def _p(self, similarity: Array) -> float:
        by_picture = group_means(self.design.per_stimulus(similarity), self.groups)
        by_group = group_means(by_picture.T, self.groups).T
        return permutation.permutation_p(by_group, self.strata, self.covariates, self.resamples)

    def telling(self) -> dict[str, Array]:
        """The time controls that pass it."""
        controls = self.design.time_controls.items()
        return {name: control for name, control in controls if self._p(control) < TIME_LEVEL}

    def weigh(self, similarity: Array) -> Evidence:
        """The largest p of the pictures' own test and their leads over telling time controls."""
        design, leads = self.design, {}
        for name, control in self.telling().items():
            lead = two_way(similarity, design.truth) - two_way(control, design.truth)
            leads[name] = intervals.lead_p(design.per_stimulus(lead), self.groups)
        unbeaten = [name for name, p in leads.items() if p >= LEVEL]
        return Evidence(max([self._p(similarity), *leads.values()]), unbeaten)


def telling_time_controls(design: Design, resamples: int) -> set[str]:
    """Those that identify the test stimuli better than chance."""
    return set(Test.of_anything(design, resamples).telling())


def _too_few(design: Design) -> str | None:
    """Why no verdict can be given, if none can."""
    stimuli, independent = len(design.stimuli), design.groups_within_category.max() + 1
    if stimuli < MIN_STIMULI:
        return f"It takes {MIN_STIMULI} test stimuli, and there are {stimuli}."
    if independent < MIN_STIMULI:
        return (
            f"It takes {MIN_STIMULI} independent test stimuli. These {stimuli:,} count as "
            f"{independent}, because they look alike, as frames of one shot do. Test on more "
            "scenes that differ."
        )
    return None


def _explain(image: Evidence, anything: Evidence, clears_chance: bool) -> tuple[str, str]:
    """The verdict and its reason."""
    coarse = "category, brightness, colour and contrast"
    if clears_chance and image.p < LEVEL:
        return ABOVE, f"Its pictures show the particular image, beyond its {coarse}."
    if unbeaten := image.unbeaten or anything.unbeaten:
        return NOT_ABOVE, (
            f"It does not clearly beat a guess from the {' or the '.join(unbeaten)}, which needs "
            "no response. Hold out whole runs or scenes, or show the images in a random order."
        )
    if image.p < LEVEL:
        return NOT_ABOVE, "The interval of its two-way identification reaches chance."
    if anything.p < LEVEL:
        return COARSE, f"Its pictures match their stimuli, but show nothing beyond {coarse}."
    return NOT_ABOVE, "Its pictures match their stimuli no better than shuffled ones do."


def decide(similarity: Array, design: Design, resamples: int, seen: int = 0) -> Verdict:
    """The verdict on pictures whose judged `similarity` to the stimuli is (targets, stimuli).

    `seen` counts the test stimuli that the model was trained on.
    """
    if seen:
        return Verdict(
            UNFAIR,
            f"It was trained on {seen:,} of the test stimuli, or on copies of them, which inflates "
            "every score.",
        )
    if cause := _too_few(design):
        return Verdict(TOO_FEW, cause)
    anything = Test.of_anything(design, resamples).weigh(similarity)
    test = Test.of_the_image(design, resamples)
    if not test.possible:
        cause = "Too few test stimuli share a category to tell an image from its category."
        return Verdict(TOO_FEW, cause, p_any=anything.p)
    image = test.weigh(similarity)
    identified = design.per_stimulus(two_way(similarity, design.truth))
    headline = intervals.estimate_share(identified, test.groups, resamples)
    verdict, reason = _explain(image, anything, intervals.lies_above(headline, 0.5))
    return Verdict(verdict, reason, image.p, anything.p)
