"""The figures that every set of pictures gets: a value for each picture, and their means."""

from dataclasses import dataclass
from functools import cached_property

from voxelsight.schemas.options import ReportOptions
from voxelsight_data.dataset import Array
from voxelsight_models.evaluation import identification, intervals
from voxelsight_models.evaluation.design import Design
from voxelsight_models.evaluation.intervals import Estimate
from voxelsight_models.evaluation.metrics import Family, Metric, judge
from voxelsight_models.evaluation.scoring import Scores

HEADLINE = "judged_two_way"
WITHIN_CATEGORY = "judged_within_category"
Values = dict[str, Array]  # by metric, (targets,)
Estimates = dict[str, Estimate | None]  # by metric


@dataclass(frozen=True)
class Figure:
    """How a report presents a metric."""

    label: str
    settings: str
    percent: bool = True  # a share from 0 to 1
    lower_is_better: bool = False

    @classmethod
    def of(cls, metric: Metric) -> "Figure":
        lower = metric.lower_is_better
        settings = f"{metric.settings}; lower is better" if lower else metric.settings
        return cls(metric.label, settings, metric.kind == "two-way", lower)


@dataclass(frozen=True)
class Protocol:
    """The metrics and statistics of one design."""

    design: Design
    families: list[Family]
    options: ReportOptions

    @property
    def n_way(self) -> dict[str, int]:
        """The n-way tasks that there are enough stimuli for, by metric."""
        return {f"judged_{n}_way": n for n in self.options.n_way if n <= len(self.design.stimuli)}

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """By metric: the judge's, those that follow from its similarities, and the rest."""
        found = {metric.name: Figure.of(metric) for metric in judge.FAMILY.metrics}
        for name, n in self.n_way.items():
            settings = f"the exact chance of beating {n - 1} random rivals"
            found[name] = Figure(f"Judged {n}-way", settings)
        if self.design.categories is not None:
            found[WITHIN_CATEGORY] = Figure(
                "Judged two-way within category", "rivals come from the stimulus's own category"
            )
        return found | {m.name: Figure.of(m) for family in self.families for m in family.metrics}

    def per_image(self, scores: Scores) -> Values:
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
        return {
            name: self._estimate(name, v, self.figures[name].percent) for name, v in values.items()
        }

    def differences(self, first: Values, second: Values) -> Estimates:
        """First minus second, paired by stimulus, on the metrics of `second`."""
        return {
            name: self._estimate(name, first[name] - second[name], share=False) for name in second
        }

    def _estimate(self, metric: str, values: Array, share: bool) -> Estimate | None:
        estimate = intervals.estimate_share if share else intervals.estimate
        design = self.design
        groups = design.groups_within_category if metric == WITHIN_CATEGORY else design.groups
        return estimate(design.per_stimulus(values), groups, self.options.resamples)
