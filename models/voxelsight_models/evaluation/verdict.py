"""What a method's pictures show: nothing, coarse properties alone, or the particular image.

Each claim must pass a permutation test over independent groups of stimuli. Where the time of a
trial alone would pass that test, the pictures must also beat that control, and be more like their
own stimuli than like training images of the same time.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from voxelsight.schemas.report.findings import Estimate, Outcome, Verdict
from voxelsight_data.dataset import Array
from voxelsight_models.evaluation import intervals, permutation
from voxelsight_models.evaluation.dependence import block_means
from voxelsight_models.evaluation.design import ExperimentDesign
from voxelsight_models.evaluation.identification import two_way
from voxelsight_models.evaluation.timing import JUST_SEEN, NEARBY, TimeControl

ABOVE: Outcome = "above its controls"
COARSE: Outcome = "coarse properties only"
NOT_ABOVE: Outcome = "not above its controls"
TOO_FEW: Outcome = "too few test stimuli to tell"
UNFAIR: Outcome = "not a fair test"
NO_TRAINING_TRIALS = (
    "There are no training trials here, so it is assumed that none was recorded among these."
)

MIN_STIMULI = 10
MIN_ORDERINGS = 100
LEVEL = 0.025  # one-sided, as one end of a 95 % interval is
TIME_LEVEL = 0.01  # a time control that is at chance would only add noise to the comparison


@dataclass(frozen=True)
class Judged:
    """A method's pictures, in the judge's eyes."""

    similarity: Array  # (targets, stimuli), to the test stimuli
    similarity_to: Callable[[Array], Array]  # (targets, n), to any n of the dataset's stimuli

    def preference(self, truth: Array, rivals: Array) -> Array:
        """(targets,): how much more each is like its own stimulus than its rival, if it has one.

        What an image has in common with every picture does not count.
        """
        distinct, which = np.unique(rivals.clip(0), return_inverse=True)
        own, other = self.similarity[:, truth], self.similarity_to(distinct)[:, which]
        lead = (own.diagonal() - own.mean(0)) - (other.diagonal() - other.mean(0))
        return np.where(rivals < 0, np.nan, lead)


@dataclass(frozen=True)
class ClaimEvidence:
    """What one method's pictures have to show for one claim."""

    p: float
    unbeaten: list[str]  # time controls that do as well


@dataclass(frozen=True)
class PermutationTest:
    """A test of one claim, in which groups of stimuli swap their pictures within strata."""

    design: ExperimentDesign
    groups: Array  # (stimuli,)
    strata: Array  # (groups,)
    covariates: Array  # (groups, properties)
    resamples: int

    @property
    def possible(self) -> bool:
        """Whether the strata allow enough orderings for a small p."""
        return permutation.log_orderings(self.strata) >= math.log(MIN_ORDERINGS)

    def _p(self, similarity: Array) -> float:
        by_group = block_means(self.design.per_stimulus(similarity), self.groups)
        return permutation.permutation_p(by_group, self.strata, self.covariates, self.resamples)

    @cached_property
    def telling(self) -> dict[str, TimeControl]:
        """The time controls that pass it, by name."""
        controls = self.design.time_controls.items()
        return {name: c for name, c in controls if self._p(c.similarity) < TIME_LEVEL}

    def _beats(self, pictures: Judged, control: TimeControl) -> float:
        """The p of a lead over it. Rendering the same guess better would not win on both counts."""
        design = self.design
        leads = (
            two_way(pictures.similarity, design.truth) - two_way(control.similarity, design.truth),
            pictures.preference(design.truth, control.rivals),
        )
        return max(intervals.lead_p(design.per_stimulus(lead), self.groups) for lead in leads)

    def weigh(self, pictures: Judged) -> ClaimEvidence:
        """The largest p of the pictures' own test and their leads over telling time controls."""
        leads = {name: self._beats(pictures, control) for name, control in self.telling.items()}
        unbeaten = [name for name, p in leads.items() if p >= LEVEL]
        return ClaimEvidence(max([self._p(pictures.similarity), *leads.values()]), unbeaten)


def _too_few(design: ExperimentDesign) -> str | None:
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


def _shown(design: ExperimentDesign, headline: Estimate | None) -> str:
    """The reason for a pass, with what it does not cover."""
    sentences = [f"Its pictures show the particular image, beyond {_coarse(design)}."]
    if design.categories is None:
        sentences.append("No categories were given, so the category was not ruled out.")
    if NEARBY not in design.time_controls:
        sentences.append(NO_TRAINING_TRIALS)
    if headline and not np.array_equal(design.groups, design.groups_within_category):
        sentences.append(
            "The categories came in blocks, which widens the interval. For these very categories "
            f"it is {headline.low:.1%} to {headline.high:.1%}.".replace("%", " %")
        )
    return " ".join(sentences)


def _coarse(design: ExperimentDesign) -> str:
    looks = "brightness, colour and contrast"
    return looks if design.categories is None else f"category, {looks}"


def _explain(
    image: ClaimEvidence,
    anything: ClaimEvidence,
    headline: Estimate | None,
    design: ExperimentDesign,
) -> tuple[Outcome, str]:
    """The verdict and its reason."""
    if image.p < LEVEL:
        if intervals.lies_above(headline, 0.5):
            return ABOVE, _shown(design, headline)
        return TOO_FEW, (
            "Its pictures seem to show the particular image, but the interval of their score "
            "reaches chance. More test stimuli would settle it."
        )
    if unbeaten := image.unbeaten or anything.unbeaten:
        remedy = "Hold out whole runs or scenes, or show the images in a random order."
        if unbeaten[0] == JUST_SEEN:
            remedy = "Cue the imagery with something other than its image."
        return NOT_ABOVE, (
            f"It does not clearly beat a guess from the {unbeaten[0]}, which needs no response. "
            f"{remedy}"
        )
    if anything.p < LEVEL:
        return COARSE, (
            f"Its pictures match their stimuli, but show nothing beyond {_coarse(design)}."
        )
    return NOT_ABOVE, "Its pictures match their stimuli no better than shuffled ones do."


@dataclass(frozen=True)
class VerdictTests:
    """The two permutation tests of a design, which all methods share."""

    design: ExperimentDesign
    resamples: int

    @cached_property
    def any_match(self) -> PermutationTest:
        """The test that pictures match their stimuli in any way at all."""
        groups = self.design.groups
        count = groups.max() + 1
        one_stratum, no_covariates = np.zeros(count, int), np.empty((count, 0))
        return PermutationTest(self.design, groups, one_stratum, no_covariates, self.resamples)

    @cached_property
    def particular_image(self) -> PermutationTest:
        """The test in which category, brightness, colour and contrast are of no help."""
        appearance, categories = self.design.coarse_properties()
        strata = np.unique(categories, return_inverse=True)[1]
        # Half of what the categories leave goes to appearance, and half to the test.
        curves = permutation.smooth_curves(appearance, (len(strata) - int(strata.max())) // 2)
        groups = self.design.groups_within_category
        return PermutationTest(self.design, groups, strata, curves, self.resamples)

    def decide(self, pictures: Judged, seen: int = 0) -> Verdict:
        """The verdict on one method, which was trained on `seen` of the test stimuli."""
        design = self.design
        if seen:
            return Verdict(
                verdict=UNFAIR,
                reason=f"It was trained on {seen:,} of the test stimuli, or on copies of them, "
                "which inflates every score.",
            )
        if cause := _too_few(design):
            return Verdict(verdict=TOO_FEW, reason=cause)
        anything, test = self.any_match.weigh(pictures), self.particular_image
        if not test.possible:
            cause = "Too few test stimuli share a category to tell an image from its category."
            if anything.p < LEVEL:
                cause = f"Its pictures match their stimuli, at least coarsely. {cause}"
            return Verdict(verdict=TOO_FEW, reason=cause, p_any=anything.p)
        image = test.weigh(pictures)
        identified = design.per_stimulus(two_way(pictures.similarity, design.truth))
        headline = intervals.estimate_share(identified, test.groups, self.resamples)
        verdict, reason = _explain(image, anything, headline, design)
        return Verdict(verdict=verdict, reason=reason, p_value=image.p, p_any=anything.p)
