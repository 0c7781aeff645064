"""The summaries of reconstructions, reports and comparisons."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import (
    ConfigDict,
    Field,
    SerializeAsAny,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
)

from voxelsight.planning.catalogue import resolve
from voxelsight.schemas.base import Schema
from voxelsight.schemas.options import Options
from voxelsight.schemas.report import omitted_if_none
from voxelsight.schemas.report.findings import Estimates
from voxelsight.schemas.report.study import StudyExperiment, StudyRow
from voxelsight.schemas.summaries import StepSummary

ANY_OBJECT = WithJsonSchema({"type": "object"})


class StepRecord(Schema):
    """One of the steps that made a model."""

    id: str = Field(description="Of its job.")
    kind: str = Field(description="Its name in the catalogue, which decides the last two fields.")
    key: str = Field(description="The hash of its request, and so of its inputs.")
    seed: int = Field(description="Of its random numbers.")
    options: Annotated[SerializeAsAny[Options], ANY_OBJECT] = Field(
        description="Every option of the step, as it ran."
    )
    summary: Annotated[SerializeAsAny[StepSummary], ANY_OBJECT] = Field(
        description="What the step said of its output."
    )

    @field_validator("options", "summary", mode="before")
    @classmethod
    def _as_the_catalogue_declares(cls, stored: object, info: ValidationInfo) -> object:
        # The catalogue imports this module, so it is looked up when a record is read.
        step = resolve("voxelsight.planning.catalogue.steps:step_of")(info.data.get("kind"))
        declared = step.options if info.field_name == "options" else step.summary
        return declared.model_validate(stored)


def summaries_of[SummaryT: StepSummary](
    steps: Iterable[StepRecord], kind: type[SummaryT]
) -> list[SummaryT]:
    """The summaries of that type, in the order of their steps."""
    return [step.summary for step in steps if isinstance(step.summary, kind)]


class ReconstructionSummary(StepSummary):
    """Of one method's pictures, made here or elsewhere."""

    method: str = Field(description="What reports call the pictures, and the name of their folder.")
    model: str | None = Field(description="The model's id. Null for pictures made elsewhere.")
    dataset: str = Field(description="The key of the dataset whose trials they show.")
    targets: int = Field(description="How many pictures there are.")
    seen_in_training: int = Field(
        description="Test stimuli that the model was trained on, or on duplicates of."
    )
    steps: list[StepRecord] = Field(description="Those behind the model, with its own last.")


class FindingsBrief(Schema):
    """A method's verdict and scores on one condition."""

    verdict: str = Field(description="Whether its pictures show the particular image.")
    reason: str = Field(description="Why, and what the verdict does not cover.")
    p_value: float | None = Field(
        None, description="Against showing no more than coarse properties and the time."
    )
    metrics: Estimates = Field(description="Its scores, by metric.")
    against_ridge: str | None = omitted_if_none("Where it leads and trails ridge, in words.")


class OutputBrief(Schema):
    """Where a method's pictures came from."""

    model: str | None = Field(description="The model's id. Null for pictures made elsewhere.")
    test_copies_left_out: int = Field(description="Extra images that duplicated test stimuli.")


class UnscoredBrief(OutputBrief):
    """A method in a report where no trial's image is known."""

    model_config = ConfigDict(extra="forbid")  # or a faulty ScoredBrief would pass for one


class ScoredBrief(FindingsBrief, OutputBrief):
    """A method, with its findings on the first condition."""


class ReportSummary(StepSummary):
    """Of an experiment's report: the part of report.json that a terminal shows."""

    warnings: list[str] = Field(description="What a reader must know before the figures.")
    test_copies_left_out: int = Field(description="The most that any method left out.")
    methods: dict[str, ScoredBrief | UnscoredBrief] = Field(description="By name.")
    conditions: dict[str, dict[str, FindingsBrief]] = Field(
        {}, description="By condition and method. Empty for only one condition."
    )


class ComparisonSummary(StepSummary):
    """Of a study's comparison."""

    rows: list[StudyRow] = Field(description="One for each subject, condition and method.")
    warnings: list[str] = Field(description="Those of all its experiments, once each.")
    failed: list[StudyExperiment] = Field([], description="Experiments that the rows leave out.")
