"""A study's comparison table, as a step."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from voxelsight.catalogue.steps import STEPS
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import CompareOptions
from voxelsight.schemas.selection import SEEN
from voxelsight.schemas.work import Summary, Work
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


def compare(work: Work[CompareOptions]) -> Summary:
    sources, cells = work.all("reports"), work.options.cells
    if len(sources) != len(cells):
        raise InputError(
            f"There are {len(sources)} reports but {len(cells)} cells. Each report needs one."
        )
    pooled: dict[Cell, Pool] = defaultdict(Pool)
    described, warnings, experiments = Summary(), list[str](), []
    for source, cell in zip(sources, cells, strict=True):
        report = json.loads((source.path / "report.json").read_bytes())
        described |= report["metrics"]
        warnings += report["warnings"]
        experiments.append(cell.model_dump() | {"id": source.id, "seed": source.seed})
        _pool(pooled, report, source.id, cell.subject, cell.condition)
    firsts: dict[tuple[str, str], Pool] = {}
    rows = [
        _row(cell, pool, firsts.setdefault((cell[0], cell[2]), pool), described)
        for cell, pool in pooled.items()
    ]
    content = {
        "format": STEPS["compare"].format,
        "rows": rows,
        "metrics": described,
        "warnings": list(dict.fromkeys(warnings)),
        "experiments": experiments,
    }
    bounds = ("mean", "low", "high")
    table: list[list[Any]] = [
        ["subject", "condition", "method", "metric", *bounds, *(f"difference_{b}" for b in bounds)]
    ]
    for cell_key, row in zip(pooled, rows, strict=True):
        for name in row["metrics"]:
            table.append(
                [
                    *cell_key,
                    name,
                    *(
                        (row[kind].get(name) or {}).get(b, "")
                        for kind in ("metrics", "differences")
                        for b in bounds
                    ),
                ]
            )
    output.write_json(work.out / "report.json", content)
    output.write_csv(work.out / "metrics.csv", table)
    output.write_page(work.out / "report.html", "study.html", title="Study", r=content)
    return {"rows": rows, "warnings": content["warnings"]}
