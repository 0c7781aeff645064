"""Scores, intervals and verdicts: what is found on the test trials of one condition."""

from typing import Annotated, Literal

from pydantic import Field

from voxelsight.schemas.base import Schema
from voxelsight.schemas.report import omitted_if_none

HEADLINE = "judged_two_way"
WITHIN_CATEGORY = "judged_within_category"

Outcome = Literal[
    "above its controls",
    "coarse properties only",
    "not above its controls",
    "too few test stimuli to tell",
    "not a fair test",
]


class Estimate(Schema):
    """A mean over stimuli, and its 95 % interval."""

    mean: float = Field(description="Each stimulus counts once, however many pictures it has.")
    low: float | None = Field(description="The lower end. Null where one group gave every value.")
    high: float | None = Field(description="The upper end, or null likewise.")


Estimates = dict[str, Estimate | None]  # by metric; None where no picture has a value
PerImage = Annotated[
    dict[str, list[float | None]],
    Field(description="By metric, a value or null for each target whose stimulus is known."),
]


class MetricDescription(Schema):
    """What a metric is, and how to read it."""

    label: str = Field(description="Its name in tables.")
    settings: str = Field(description="The resolution, layer and other choices behind it.")
    percent: bool = Field(description="It is a share from 0 to 1, which tables show in percent.")
    lower_is_better: bool | None = omitted_if_none("Release 0.1 did not record it.")


class Verdict(Schema):
    """Whether pictures show nothing, coarse properties alone, or the particular image."""

    verdict: Outcome = Field(description="Only the first means that they show the image.")
    reason: str = Field(description="Why, and what the verdict does not cover.")
    p_value: float | None = Field(
        None, description="Against showing no more than coarse properties and the time."
    )
    p_any: float | None = Field(None, description="Against showing no more than the time.")


class Rivalry(Schema):
    """A method beside a rival. A lead is clear where its interval excludes 0."""

    leads: list[str] = Field(description="The metrics on which the method is clearly better.")
    trails: list[str] = Field(description="Those on which it is clearly worse.")
    differences: Estimates = Field(description="By metric, the method's value minus the rival's.")
    sentence: str = Field(description="The leads and trails in words.")


class CandidateScores(Schema):
    """MSE and SSIM of the candidates that a method ranked highest."""

    kept: int = Field(description="Candidates for each target.")
    best: Estimates = Field(description="Of the first.")
    all: Estimates = Field(description="Of the mean over all that were kept.")


class MethodFindings(Verdict):
    """One method's verdict and scores."""

    metrics: Estimates = Field(description="Its scores, by metric.")
    controls: dict[str, Estimates] = Field(
        description="The scores of its pictures from shuffled responses, noise or true latents."
    )
    also_used_in_training: list[str] = Field(
        description="The metrics whose network served in its training, which flatters it."
    )
    against: dict[str, Estimate | None] = Field(
        description="For each other method, the lead over it in judged two-way identification."
    )
    against_ridge: Rivalry | None = omitted_if_none("Beside ridge to pixels, unless it is that.")
    candidates: CandidateScores | None = omitted_if_none("If it ranks candidates.")
    encoder_identification: float | None = omitted_if_none(
        "How often its encoding model picks the true image from among the test stimuli."
    )
    category_accuracy: float | None = omitted_if_none("How often it decoded the right category.")
    majority_class_rate: float | None = omitted_if_none(
        "How often the commonest training category was right."
    )


class TimeControlScore(Schema):
    """How well the time of a trial alone identifies its image."""

    judged_two_way: Estimate | None = Field(description="The score of that guess.")
    above_chance: bool = Field(description="If so, a method must also beat the guess.")


class SharedFindings(Schema):
    """What holds for all methods alike."""

    metrics: dict[str, MetricDescription] = Field(description="The metrics that were computed.")
    unavailable: dict[str, str] = Field(description="Why each other that was asked for was not.")
    floors: dict[str, Estimates] = Field(description="The scores of each baseline.")
    time_controls: dict[str, TimeControlScore] = Field(
        description="By what each guesses from. Most need training trials."
    )
    test_stimuli: int = Field(
        0, exclude_if=lambda count: not count, description="Distinct images, if any is known."
    )
    independent_stimuli: int = Field(
        0,
        exclude_if=lambda count: not count,
        description="Their groups, where those that look alike or came in one block count as one.",
    )


class ConditionFindings(SharedFindings):
    """On the test trials of one condition."""

    methods: dict[str, MethodFindings] = Field(description="By name.")
