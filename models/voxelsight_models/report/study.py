"""Pooling the reports of a study's experiments into one comparison."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.report.experiment import GroupedTarget
from voxelsight.schemas.report.findings import Estimate, Estimates, MetricDescription, PerImage
from voxelsight.schemas.report.study import StudyExperiment, StudyReport, StudyRow
from voxelsight.schemas.selection import SEEN
from voxelsight_models.evaluation.intervals import estimate, estimate_share
from voxelsight_models.report import output

RESAMPLES = 2000


class _MethodScores(BaseModel):
    verdict: str | None = None
    per_image: PerImage = {}


class _ConditionScores(BaseModel):
    methods: dict[str, _MethodScores]


class ReportScores(_ConditionScores):
    """The part of an experiment's report.json that a study pools, which every release wrote."""

    metrics: dict[str, MetricDescription]
    warnings: list[str]
    targets: list[GroupedTarget]
    conditions: dict[str, _ConditionScores] = {}

    def values(self) -> Iterator[tuple[str, str, GroupedTarget, float]]:
        """Every method, metric and target that has a value, with that value."""
        for name, method in self.methods.items():
            for metric, values in method.per_image.items():
                # Targets with no known image come last, and have no values.
                for target, value in zip(self.targets, values, strict=False):
                    if value is not None:
                        yield name, metric, target, value

    def verdicts(self) -> Iterator[tuple[str, str, str]]:
        """Every method and condition of the trials that has a verdict, with that verdict."""
        conditions = self.conditions or {self.targets[0].condition: self}
        for condition, scores in conditions.items():
            for name, method in scores.methods.items():
                if method.verdict:
                    yield name, condition, method.verdict


class _RowName(NamedTuple):
    subject: str
    condition: str  # of the study
    method: str

    @classmethod
    def of(cls, experiment: StudyExperiment, method: str, trial_condition: str) -> "_RowName":
        """Trials that were not simply seen get rows of their own."""
        if trial_condition != SEEN:
            method += f" ({trial_condition})"
        return cls(experiment.subject, experiment.condition, method)


@dataclass
class _Pool:
    """One row's values over its seeds and folds."""

    values: dict[str, dict[int, list[float]]] = field(default_factory=dict)  # by metric, stimulus
    groups: dict[int, str] = field(default_factory=dict)  # by stimulus; those of one are dependent
    verdicts: Counter[str] = field(default_factory=Counter)  # of its experiments

    def add(self, metric: str, stimulus: int, group: str, value: float) -> None:
        self.values.setdefault(metric, {}).setdefault(stimulus, []).append(value)
        self.groups.setdefault(stimulus, group)

    def scores(self, metrics: dict[str, MetricDescription]) -> Estimates:
        return {
            name: self._estimate(self._means(name), share=metrics[name].percent)
            for name in self.values
        }

    def differences_from(self, other: "_Pool") -> Estimates:
        """Its values minus `other`'s, on the stimuli of both."""
        found = {}
        for name in self.values:
            ours, theirs = self._means(name), other._means(name)
            shared = [stimulus for stimulus in ours if stimulus in theirs]
            gaps = {stimulus: ours[stimulus] - theirs[stimulus] for stimulus in shared}
            found[name] = self._estimate(gaps, share=False)
        return found

    def _means(self, metric: str) -> dict[int, float]:
        by_stimulus = self.values.get(metric, {})
        return {stimulus: float(np.mean(values)) for stimulus, values in by_stimulus.items()}

    def _estimate(self, by_stimulus: dict[int, float], share: bool) -> Estimate | None:
        groups = [self.groups[stimulus] for stimulus in by_stimulus]
        interval = estimate_share if share else estimate
        return interval(np.array(list(by_stimulus.values())), np.array(groups), RESAMPLES)


def compare_reports(
    experiments: list[StudyExperiment], reports: Iterable[ReportScores]
) -> StudyReport:
    """`reports` has one for each of the `experiments` that did not fail, in their order."""
    pools: dict[_RowName, _Pool] = defaultdict(_Pool)
    metrics: dict[str, MetricDescription] = {}
    warnings: list[str] = []
    succeeded = [experiment for experiment in experiments if experiment.cause is None]
    for experiment, report in zip(succeeded, reports, strict=True):
        metrics |= report.metrics
        warnings += report.warnings
        for method, metric, target, value in report.values():
            group = target.stimulus if target.group is None else target.group  # 0.1 made no groups
            pool = pools[_RowName.of(experiment, method, target.condition)]
            pool.add(metric, target.stimulus, f"{experiment.id} {group}", value)
        for method, condition, verdict in report.verdicts():
            pools[_RowName.of(experiment, method, condition)].verdicts[verdict] += 1
    return StudyReport(
        format=STEPS["compare"].format,
        rows=_rows(pools, metrics, experiments),
        warnings=list(dict.fromkeys(warnings)),
        failed=[experiment for experiment in experiments if experiment.cause is not None],
        metrics=metrics,
        experiments=experiments,
    )


def _rows(
    pools: dict[_RowName, _Pool],
    metrics: dict[str, MetricDescription],
    experiments: list[StudyExperiment],
) -> list[StudyRow]:
    """A row for each pool, with its differences from its subject's first condition."""
    failures = Counter((e.subject, e.condition) for e in experiments if e.cause is not None)
    first_conditions = {e.subject: e.condition for e in reversed(experiments)}
    # With its first condition lost, a subject has nothing that the others differ from.
    paired = {name.subject for name in pools if name.condition == first_conditions[name.subject]}
    first_pools: dict[tuple[str, str], _Pool] = {}
    rows = []
    for name, pool in pools.items():
        first = first_pools.setdefault((name.subject, name.method), pool)
        has_differences = name.subject in paired and first is not pool
        row = StudyRow(
            subject=name.subject,
            condition=name.condition,
            method=name.method,
            stimuli=len(pool.groups),
            verdicts=dict(pool.verdicts.most_common()),
            metrics=pool.scores(metrics),
            differences=pool.differences_from(first) if has_differences else {},
            failed=failures[name.subject, name.condition],
        )
        rows.append(row)
    return rows


def _bounds(found: Estimate | None) -> list[float | None]:
    return [found.mean, found.low, found.high] if found else [None, None, None]


def _table(study: StudyReport) -> output.Table:
    """Of metrics.csv: a line for each row and metric, and then one for each failed experiment."""
    figures = ["mean", "low", "high", "difference_mean", "difference_low", "difference_high"]
    table: output.Table = [["subject", "condition", "method", "metric", *figures, "failure"]]
    for row in study.rows:
        gap = f"without {row.failed} of its experiments" if row.failed else None
        for metric, found in row.metrics.items():
            values = [*_bounds(found), *_bounds(row.differences.get(metric))]
            table.append([row.subject, row.condition, row.method, metric, *values, gap])
    blanks = [None] * (2 + len(figures))
    for experiment in study.failed:
        table.append([experiment.subject, experiment.condition, *blanks, experiment.cause])
    return table


def write_study(folder: Path, study: StudyReport) -> None:
    """Write report.json, metrics.csv and report.html."""
    output.write_json(folder / "report.json", study)
    output.write_csv(folder / "metrics.csv", _table(study))
    output.write_page(folder / "report.html", "study.html", title="Study", study=study)
