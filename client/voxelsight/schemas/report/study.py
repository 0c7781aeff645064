"""A study's comparison of experiments."""

from pydantic import Field

from voxelsight.schemas.base import Schema
from voxelsight.schemas.report import omitted_if_none
from voxelsight.schemas.report.findings import Estimates, MetricDescription


class StudyRow(Schema):
    """One method on one subject and condition, pooled over folds and averaged over seeds."""

    subject: str = Field(description="As the study names it.")
    condition: str = Field(description="The study's setting of regions and options.")
    method: str = Field(description="With the trials' condition in brackets, unless it is seen.")
    stimuli: int = Field(description="Distinct test stimuli, over all folds.")
    verdicts: dict[str, int] = Field({}, description="How many of its experiments got each.")
    metrics: Estimates = Field(description="Its scores, by metric.")
    differences: Estimates = Field(
        description="Its scores minus the first condition's, on the stimuli of both."
    )
    failed: int = Field(0, description="Its experiments that gave no report.")


class StudyExperiment(Schema):
    """One seed and fold of one subject and condition."""

    subject: str = Field(description="As the study names it.")
    condition: str = Field(description="The study's setting of regions and options.")
    id: str = Field(description="Of its report's job.")
    seed: int = Field(description="Of its random numbers.")
    cause: str | None = omitted_if_none("Why it gave no report, if it gave none.")


class StudyReport(Schema):
    """A study's report.json."""

    format: int = Field(description="The version of this layout.")
    rows: list[StudyRow] = Field(description="The comparison.")
    warnings: list[str] = Field(description="Those of all its experiments, once each.")
    failed: list[StudyExperiment] = Field(description="The experiments that the rows leave out.")
    metrics: dict[str, MetricDescription] = Field(description="Those of any experiment.")
    experiments: list[StudyExperiment] = Field(description="All, in the order of the request.")
