"""A study's comparison table, as a step."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.errors import InputError, VoxelsightError
from voxelsight.schemas.options import CompareOptions
from voxelsight.schemas.selection import SEEN
from voxelsight.schemas.steps import Artifact, StepContext, Summary
from voxelsight_models.evaluation.intervals import Estimate, estimate, estimate_share
from voxelsight_models.report import output

RESAMPLES = 2000
Cell = tuple[str, str, str]  # subject, condition, method


@dataclass
class Pool:
    """One row's values over its seeds and folds."""

    values: dict[str, dict[int, list[float]]] = field(default_factory=dict)  # by metric, stimulus
    groups: dict[int, str] = field(default_factory=dict)  # by stimulus; those of one are dependent
    verdicts: Counter[str] = field(default_factory=Counter)  # of its experiments

    def add(self, metric: str, stimulus: int, group: str, value: float) -> None:
        self.values.setdefault(metric, {}).setdefault(stimulus, []).append(value)
        self.groups.setdefault(stimulus, group)

    def means(self, metric: str) -> dict[int, float]:
        return {s: float(np.mean(found)) for s, found in self.values.get(metric, {}).items()}

    def estimate(self, by_stimulus: dict[int, float], share: bool = False) -> Estimate | None:
        values, groups = list(by_stimulus.values()), [self.groups[s] for s in by_stimulus]
        interval = estimate_share if share else estimate
        return interval(np.array(values), np.array(groups), RESAMPLES)


def _pool(pools: dict[Cell, Pool], report: Summary, source: str, subject: str, label: str) -> None:
    """Add a report's values. Trials that were not simply seen get rows of their own."""

    def pool(method: str, met: str) -> Pool:
        return pools[subject, label, method if met == SEEN else f"{method} ({met})"]

    for method, found in report["methods"].items():
        for metric, values in found.get("per_image", {}).items():
            for target, value in zip(report["targets"], values, strict=False):
                stimulus, met = target["stimulus"], target.get("condition", SEEN)
                if value is not None:
                    group = f"{source} {target.get('group', stimulus)}"
                    pool(method, met).add(metric, stimulus, group, value)
    first = report["targets"][0].get("condition", SEEN)
    for met, part in (report.get("conditions") or {first: report}).items():
        for method, found in part["methods"].items():
            if "verdict" in found:
                pool(method, met).verdicts[found["verdict"]] += 1


def _row(cell: Cell, pool: Pool, first: Pool, described: Summary) -> Summary:
    """`first` is what its differences are from. If that is `pool` itself, it has none."""
    metrics, differences = {}, {}
    for name in pool.values:
        ours, theirs = pool.means(name), first.means(name)
        metrics[name] = pool.estimate(ours, described[name]["percent"])
        if first is not pool:
            differences[name] = pool.estimate({s: ours[s] - theirs[s] for s in ours if s in theirs})
    labels = dict(zip(("subject", "condition", "method"), cell, strict=True))
    return labels | {
        "stimuli": len(pool.groups),
        "verdicts": dict(pool.verdicts.most_common()),
        "metrics": metrics,
        "differences": differences,
    }


def _require_a_report(sources: list[Artifact]) -> None:
    failures = [source.failure for source in sources if source.failure]
    if len(failures) == len(sources):
        kind = InputError if failures[0].get("bad_input") else VoxelsightError
        raise kind(f"No experiment of the study gave a report. The first: {failures[0]['message']}")


def _rows(
    pooled: dict[Cell, Pool], described: Summary, experiments: list[Summary]
) -> list[Summary]:
    """A row for each pool, with how many of its experiments failed."""
    failures = Counter((e["subject"], e["condition"]) for e in experiments if "cause" in e)
    first_conditions = {e["subject"]: e["condition"] for e in reversed(experiments)}
    # With its first condition lost, a subject has nothing that the others differ from.
    paired = {subject for subject, condition, _ in pooled if condition == first_conditions[subject]}
    firsts: dict[tuple[str, str], Pool] = {}
    rows = []
    for cell, pool in pooled.items():
        subject, condition, method = cell
        first = firsts.setdefault((subject, method), pool) if subject in paired else pool
        rows.append(_row(cell, pool, first, described) | {"failed": failures[subject, condition]})
    return rows


def _table(rows: list[Summary], failed: list[Summary]) -> list[list[Any]]:
    """A line for each row and metric, and then one for each failed experiment."""
    bounds = ("mean", "low", "high")
    figures = [*bounds, *(f"difference_{bound}" for bound in bounds)]
    table: list[list[Any]] = [["subject", "condition", "method", "metric", *figures, "failure"]]
    for row in rows:
        gap = f"without {row['failed']} of its experiments" if row["failed"] else ""
        for name in row["metrics"]:
            values = [
                (row[kind].get(name) or {}).get(bound, "")
                for kind in ("metrics", "differences")
                for bound in bounds
            ]
            table.append([row["subject"], row["condition"], row["method"], name, *values, gap])
    blanks = [""] * (2 + len(figures))
    return table + [[e["subject"], e["condition"], *blanks, e["cause"]] for e in failed]


def compare(context: StepContext[CompareOptions]) -> Summary:
    sources, cells = context.all("reports"), context.options.cells
    if len(sources) != len(cells):
        raise InputError(
            f"There are {len(sources)} reports but {len(cells)} cells. Each report needs one."
        )
    _require_a_report(sources)
    pooled: dict[Cell, Pool] = defaultdict(Pool)
    described, warnings, experiments = Summary(), list[str](), []
    for source, cell in zip(sources, cells, strict=True):
        experiment = cell.model_dump() | {"id": source.id, "seed": source.seed}
        if source.failure:
            experiments.append(experiment | {"cause": source.failure["message"]})
            continue
        experiments.append(experiment)
        report = json.loads((source.path / "report.json").read_bytes())
        described |= report["metrics"]
        warnings += report["warnings"]
        _pool(pooled, report, source.id, cell.subject, cell.condition)
    rows, failed = _rows(pooled, described, experiments), [e for e in experiments if "cause" in e]
    summary = {"rows": rows, "warnings": list(dict.fromkeys(warnings)), "failed": failed}
    content = {
        "format": STEPS["compare"].format,
        **summary,
        "metrics": described,
        "experiments": experiments,
    }
    output.write_json(context.out / "report.json", content)
    output.write_csv(context.out / "metrics.csv", _table(rows, failed))
    output.write_page(context.out / "report.html", "study.html", title="Study", r=content)
    return summary
