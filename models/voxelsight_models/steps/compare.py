"""A study's comparison table, as a step."""

import json
from collections import defaultdict
from typing import Any

import numpy as np

from voxelsight.catalogue.steps import STEPS
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import CompareOptions
from voxelsight.schemas.work import Summary, Work
from voxelsight_models.evaluation.statistics import estimate
from voxelsight_models.report import output

RESAMPLES = 2000
Cell = tuple[str, str, str]  # subject, condition, method
Pooled = dict[str, dict[int, list[float]]]  # by metric and stimulus: a value for each seed or fold


def _means(values: dict[int, list[float]]) -> dict[int, float]:
    return {stimulus: float(np.mean(found)) for stimulus, found in values.items()}


def _row(cell: Cell, pooled: Pooled, first: Pooled) -> Summary:
    metrics, differences = {}, {}
    for name, values in pooled.items():
        ours, theirs = _means(values), _means(first.get(name, {}))
        metrics[name] = estimate(np.array(list(ours.values())), RESAMPLES)
        if first is not pooled:
            differences[name] = estimate(
                np.array([ours[s] - theirs[s] for s in ours if s in theirs]), RESAMPLES
            )
    labels = dict(zip(("subject", "condition", "method"), cell, strict=True))
    return labels | {
        "stimuli": max(map(len, pooled.values())),
        "metrics": metrics,
        "differences": differences,
    }


def compare(work: Work[CompareOptions]) -> Summary:
    sources, cells = work.all("reports"), work.options.cells
    if len(sources) != len(cells):
        raise InputError(
            f"There are {len(sources)} reports but {len(cells)} cells. Each report needs one."
        )
    pooled: dict[Cell, Pooled] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    described, warnings, experiments = Summary(), list[str](), []
    for source, cell in zip(sources, cells, strict=True):
        report = json.loads((source.path / "report.json").read_bytes())
        described |= report["metrics"]
        warnings += report["warnings"]
        experiments.append(cell.model_dump() | {"id": source.id, "seed": source.seed})
        for method, found in report["methods"].items():
            for name, values in found.get("per_image", {}).items():
                for target, value in zip(report["targets"], values, strict=False):
                    if value is not None:
                        pooled[cell.subject, cell.condition, method][name][
                            target["stimulus"]
                        ].append(value)
    firsts: dict[tuple[str, str], Pooled] = {}
    rows = [
        _row(cell, values, firsts.setdefault((cell[0], cell[2]), values))
        for cell, values in pooled.items()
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
