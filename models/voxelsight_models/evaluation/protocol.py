"""The figures that every set of pictures gets: a value for each picture, and their means."""

from dataclasses import dataclass
from functools import cached_property

from voxelsight.schemas.options import ReportOptions
from voxelsight.schemas.report.findings import (
    HEADLINE,
    WITHIN_CATEGORY,
    Estimate,
    Estimates,
    MetricDescription,
)
from voxelsight_data.dataset import Array
from voxelsight_models.evaluation import identification, intervals
from voxelsight_models.evaluation.design import ExperimentDesign
from voxelsight_models.evaluation.metrics import Family, Metric, judge
from voxelsight_models.evaluation.scoring import Scores

Values = dict[str, Array]  # by metric, (targets,)


def _describe(metric: Metric) -> MetricDescription:
    settings = metric.settings
    if metric.lower_is_better:
        settings += "; lower is better"
    return MetricDescription(
        label=metric.label,
        settings=settings,
        percent=metric.kind == "two-way",
        lower_is_better=metric.lower_is_better,
    )


def _describe_share(label: str, settings: str) -> MetricDescription:
    return MetricDescription(label=label, settings=settings, percent=True, lower_is_better=False)


@dataclass(frozen=True)
class Protocol:
    """The metrics and statistics of one design."""

    design: ExperimentDesign
    families: list[Family]
    options: ReportOptions

    @property
    def n_way(self) -> dict[str, int]:
        """The n-way tasks that there are enough stimuli for, by metric."""
        return {f"judged_{n}_way": n for n in self.options.n_way if n <= len(self.design.stimuli)}

    @cached_property
    def metrics(self) -> dict[str, MetricDescription]:
        """By name: the judge's, those that follow from its similarities, and the rest."""
        found = {metric.name: _describe(metric) for metric in judge.FAMILY.metrics}
        for name, n in self.n_way.items():
            settings = f"the exact chance of beating {n - 1} random rivals"
            found[name] = _describe_share(f"Judged {n}-way", settings)
        if self.design.categories is not None:
            found[WITHIN_CATEGORY] = _describe_share(
                "Judged two-way within category", "rivals come from the stimulus's own category"
            )
        for family in self.families:
            found |= {metric.name: _describe(metric) for metric in family.metrics}
        return found

    def per_image(self, scores: Scores) -> Values:
        """Each metric's value for each target. Similarities become shares of identification."""
        truth, categories = self.design.truth, self.design.categories
        values = {
            name: score if score.ndim == 1 else identification.two_way(score, truth)
            for name, score in scores.items()
        }
        for name, n in self.n_way.items():
            values[name] = identification.n_way(scores[HEADLINE], truth, n)
        if categories is not None:
            same = categories[truth, None] == categories
            values[WITHIN_CATEGORY] = identification.two_way(scores[HEADLINE], truth, same)
        return values

    def means(self, values: Values) -> Estimates:
        """Each metric's mean over stimuli, with its interval."""
        return {
            name: self._estimate(name, own, share=self.metrics[name].percent)
            for name, own in values.items()
        }

    def difference(self, metric: str, first: Values, second: Values) -> Estimate | None:
        """First minus second on one metric, paired by stimulus."""
        return self._estimate(metric, first[metric] - second[metric], share=False)

    def _estimate(self, metric: str, values: Array, share: bool) -> Estimate | None:
        estimate = intervals.estimate_share if share else intervals.estimate
        design = self.design
        groups = design.groups_within_category if metric == WITHIN_CATEGORY else design.groups
        return estimate(design.per_stimulus(values), groups, self.options.resamples)
