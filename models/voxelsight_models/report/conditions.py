"""Scoring each condition of a test apart, such as seen and imagined, and joining the findings."""

from dataclasses import dataclass

import numpy as np

from voxelsight.schemas.report.experiment import DetailedTarget, GroupedTarget
from voxelsight.schemas.report.findings import ConditionFindings, MethodFindings, MetricDescription
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight.schemas.summaries.models import CategorySummary
from voxelsight.schemas.summaries.results import summaries_of
from voxelsight_models.evaluation.assessment import Assessment, Assessor
from voxelsight_models.evaluation.controls import Baselines
from voxelsight_models.results import StoredPictures


@dataclass(frozen=True)
class Conditions:
    """Every target, and the assessment of each condition that has a known stimulus."""

    targets: list[GroupedTarget]
    assessments: dict[str, Assessment]  # in the order of their targets

    @property
    def findings(self) -> dict[str, ConditionFindings]:
        """By condition."""
        return {name: assessment.findings for name, assessment in self.assessments.items()}

    @property
    def metrics(self) -> dict[str, MetricDescription]:
        """Those of any condition. One with few stimuli lacks the larger n-way tasks."""
        metrics: dict[str, MetricDescription] = {}
        for findings in self.findings.values():
            metrics |= findings.metrics
        return metrics

    def first(self) -> ConditionFindings:
        """The first condition's findings, with the metrics of all. Empty if there is none."""
        if not self.assessments:
            return ConditionFindings(
                metrics={}, unavailable={}, floors={}, time_controls={}, methods={}
            )
        return next(iter(self.findings.values())).model_copy(update={"metrics": self.metrics})

    def per_image(self, method: str) -> dict[str, list[float | None]]:
        """By metric, a value or None for each target of every condition."""
        columns: dict[str, list[float | None]] = {name: [] for name in self.metrics}
        for assessment in self.assessments.values():
            missing = np.full(len(assessment.groups), np.nan)
            for name, column in columns.items():
                values = assessment.per_image[method].get(name, missing)
                column += [value if np.isfinite(value) else None for value in values.tolist()]
        return columns


def assess_conditions(
    assessor: Assessor,
    methods: list[StoredPictures],
    baselines: Baselines,
    ridge: StoredPictures | None,
) -> Conditions:
    """Of `methods`, which all have the same targets. `ridge` is the baseline's, if there is one."""
    trials, targets, places = assessor.trials, [], dict[str, list[int]]()
    for place, target in enumerate(methods[0].targets):
        # Release 0.1 stored no condition with its targets.
        condition = trials.condition_of(trials.trials_of(target.rows)[0])
        targets.append(
            GroupedTarget(
                name=target.name, stimulus=target.stimulus, rows=target.rows, condition=condition
            )
        )
        if target.stimulus != NO_IMAGE:
            places.setdefault(condition, []).append(place)

    assessments = {}
    for condition, own in places.items():
        rows = [trials.trials_of(targets[place].rows) for place in own]
        pictures = {made.method: made.for_assessment(ridge).only(own) for made in methods}
        assessment = assessments[condition] = assessor.assess(rows, pictures, baselines.only(own))
        for place, group in zip(own, assessment.groups.tolist(), strict=True):
            targets[place].group = group
        for made in methods:
            details = [made.targets[place] for place in own]
            _add_accuracies(assessment.findings.methods[made.method], made, details)
    return Conditions(targets, assessments)


def _add_accuracies(
    findings: MethodFindings, made: StoredPictures, targets: list[DetailedTarget]
) -> None:
    """Of the parts that can be judged on their own: the encoder and the category decoder."""
    if picks := [target.identified for target in targets if target.identified is not None]:
        findings.encoder_identification = float(np.mean(picks))
    labelled = [target for target in targets if target.category]
    decoders = summaries_of(made.summary.steps, CategorySummary)
    if labelled and decoders:
        right = [target.category == target.decoded_category for target in labelled]
        commonest = [target.category == decoders[-1].majority for target in labelled]
        findings.category_accuracy = float(np.mean(right))
        findings.majority_class_rate = float(np.mean(commonest))
