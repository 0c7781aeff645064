"""Scoring each condition of a test apart, such as seen and imagined, and joining the findings."""

from dataclasses import replace

from voxelsight.schemas.options import ReportOptions
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight.schemas.steps import Monitor, Summary
from voxelsight_data.dataset import Dataset
from voxelsight_models.report.findings import Baselines, evaluate
from voxelsight_models.results import Result


def _joined(parts: list[Summary], counts: list[int]) -> Summary:
    """The first condition's findings, with the per-image values of all the `counts` targets."""
    metrics = {name: figure for part in parts for name, figure in part["metrics"].items()}
    methods = {}
    for method, first in parts[0]["methods"].items():
        per_image: dict[str, list[float | None]] = {name: [] for name in metrics}
        for part, count in zip(parts, counts, strict=True):
            own = part["methods"][method].pop("per_image")
            for name, values in per_image.items():
                values += own.get(name, [None] * count)
        methods[method] = first | {"per_image": per_image}
    return parts[0] | {"metrics": metrics, "methods": methods}


def evaluate_each(
    dataset: Dataset,
    results: list[Result],
    baselines: Baselines,
    options: ReportOptions,
    seed: int,
    monitor: Monitor,
) -> Summary:
    """The targets, the first condition's findings, and under `conditions` each one's, if several.

    There are no metrics without a known stimulus.
    """
    targets, places = [], dict[str, list[int]]()
    for place, target in enumerate(results[0].targets):
        condition = dataset.trials.condition_of(dataset.trials.trials_of(target["rows"])[0])
        listed = {name: target[name] for name in ("name", "stimulus", "rows")}
        targets.append(listed | {"condition": condition})
        if target["stimulus"] != NO_IMAGE:
            places.setdefault(condition, []).append(place)
    if not places:
        empty: Summary = {
            name: {} for name in ("metrics", "unavailable", "floors", "time_controls")
        }
        methods: Summary = {result.method: {} for result in results}
        return empty | {"targets": targets, "methods": methods, "conditions": {}}

    parts = {}
    for condition, own in places.items():
        theirs = replace(baselines, ridge=baselines.ridge.only(own) if baselines.ridge else None)
        ours = [result.only(own) for result in results]
        parts[condition] = evaluate(dataset, ours, theirs, options, seed, monitor)
        for place, group in zip(own, parts[condition].pop("groups"), strict=True):
            targets[place]["group"] = group
    joined = _joined(list(parts.values()), [len(own) for own in places.values()])
    return joined | {"targets": targets, "conditions": parts if len(parts) > 1 else {}}
