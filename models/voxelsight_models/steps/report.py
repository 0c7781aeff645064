"""The report on one or more methods' reconstructions, as a step."""

import platform
import shutil
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from voxelsight import __version__
from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import ReportOptions
from voxelsight.schemas.selection import ENCODER_STIMULI, NO_IMAGE
from voxelsight.schemas.steps import Artifact, StepContext, Summary
from voxelsight_data.dataset import Array, Dataset
from voxelsight_models.evaluation.intervals import lies_above
from voxelsight_models.evaluation.protocol import HEADLINE
from voxelsight_models.evaluation.reliability import reliability
from voxelsight_models.report import output, prose
from voxelsight_models.report.conditions import evaluate_each
from voxelsight_models.report.findings import Baselines
from voxelsight_models.results import Result
from voxelsight_models.steps.inputs import (
    dataset_of,
    duplicates_of_tests,
    split_of,
    thumbnails_in,
    training_stimuli,
)
from voxelsight_models.training.compute import best_compute

SIMULATED = "This subject is simulated. These pictures say nothing about any real brain."
TIME_TELLS = (
    "The time of a test trial says something of its image, so slow noise alone can score above "
    "chance here. Verdicts allow for that, and scores do not."
)


def _open(context: StepContext[ReportOptions]) -> tuple[list[Result], Result | None]:
    opened = {
        source.key: Result.open(source)
        for source in context.all("reconstructions") + context.all("floor")
    }
    results = [opened[source.key] for source in context.all("reconstructions")]
    trials = [[target["rows"] for target in result.targets] for result in opened.values()]
    if any(
        r.source.summary["dataset"] != context.one("dataset").key for r in opened.values()
    ) or any(t != trials[0] for t in trials):
        raise InputError(
            "A report's reconstructions must all be of the same trials of its dataset."
        )
    if len({result.method for result in results}) < len(results):
        raise InputError(
            "A report takes one set of reconstructions for each method.\n"
            "Compare settings of one method with a study."
        )
    return results, opened[context.one("floor").key] if context.all("floor") else None


def _training_images(
    source: Artifact, dataset: Dataset, train: list[int], shown: list[int]
) -> tuple[Array | None, list[Array | None]]:
    """Their mean, and for each of the stimuli `shown` the one whose thumbnail is nearest."""
    if not train:
        return None, [None] * len(shown)
    mean = np.rint(
        sum(dataset.images[row].astype(np.float32) for row in train) / np.float32(len(train))
    ).astype(np.uint8)
    thumbnails = torch.from_numpy(thumbnails_in(source.path)).flatten(1).float()
    nearest = torch.cdist(thumbnails[shown], thumbnails[train]).argmin(1).tolist()
    return mean, [
        dataset.images[train[place]] if s >= 0 else None
        for s, place in zip(shown, nearest, strict=True)
    ]


def _warnings(
    context: StepContext[ReportOptions], results: list[Result], trained: int, findings: Summary
) -> list[str]:
    summary, found = context.one("dataset").summary, []
    if summary["simulated"]:
        found.append(SIMULATED)
    if any(step["summary"].get("shuffled") for r in results for step in r.steps.values()):
        found.append("This is a control: the training responses were paired with the wrong images.")
    if seen := max(result.source.summary["seen_in_training"] for result in results):
        found.append(
            f"{seen:,} of the test stimuli were also training stimuli, which inflates every score."
        )
    for part in findings["conditions"].values() or [findings]:
        for control in part["time_controls"].values():
            if control["above_chance"] and lies_above(control[HEADLINE], 0.5):
                found.append(TIME_TELLS)
    if 0 < trained < ENCODER_STIMULI:
        found.append(
            f"With {trained} training stimuli, bvrm and hybrid run only on request: their encoder "
            f"needs about {ENCODER_STIMULI}."
        )
    return [*dict.fromkeys(found), *summary["warnings"]]


def _copies_left_out(result: Result, test_hashes: set[str]) -> Summary:
    """Copies among the extra images that were kept out: of test stimuli, and of any stimulus."""
    lists = [step["summary"].get("copies_left_out", []) for step in result.steps.values()]
    skipped = sum(target.get("copies_skipped", 0) for target in result.targets)
    return {
        "test_copies_left_out": skipped
        + max((sum(h in test_hashes for h in hashes) for hashes in lists), default=0),
        "copies_left_out": skipped + max(map(len, lists), default=0),
    }


def _versions() -> Summary:
    compute = best_compute()
    found = {"voxelsight": __version__, "python": platform.python_version()}
    found |= {name: version(name) for name in ("torch", "timm", "numpy")}
    return found | {
        "device": torch.cuda.get_device_name() if compute.cuda else "CPU",
        "precision": str(compute.dtype),
    }


def _content(
    context: StepContext[ReportOptions],
    dataset: Dataset,
    results: list[Result],
    baselines: Baselines,
) -> Summary:
    """Of report.json."""
    source, trials = context.one("dataset"), dataset.trials
    findings = evaluate_each(
        dataset, results, baselines, context.options, context.seed, context.monitor
    )
    targets, methods, train = findings["targets"], findings["methods"], training_stimuli(context)
    test_hashes = {trials.hashes[t["stimulus"]] for t in targets if t["stimulus"] != NO_IMAGE}
    for result in results:
        methods[result.method] |= _copies_left_out(result, test_hashes) | {
            "model": result.source.summary["model"],
            "targets": result.targets,
        }
    steps = list(
        {step["key"]: step for r in results for step in r.source.summary["steps"]}.values()
    )
    test = trials.trials_of(sorted(row for target in targets for row in target["rows"]))
    sides = replace(split_of(context), test=test)
    content = findings | {
        "format": STEPS["report"].format,
        "warnings": _warnings(context, results, len(train), findings),
        "test_copies_left_out": max(method["test_copies_left_out"] for method in methods.values()),
        "dataset": source.summary | {"id": source.id, "name": source.name, "key": source.key},
        "selection": context.selection.model_dump(include={"regions", "shuffle", "tuning"}),
        "split": {side: trials.rows_of(own) for side, own in asdict(sides).items()},
        "trained_on_conditions": sorted(set(map(trials.condition_of, baselines.train))),
        "training_copies_left_out": len(duplicates_of_tests(context).keys() - set(train)),
        "reliability": reliability(dataset, test) or reliability(dataset, sides.train),
        "steps": steps,
        "seed": context.seed,
        "resamples": context.options.resamples,
        "versions": _versions(),
        "departures": prose.departures(steps),
    }
    return content | {"methods_paragraph": prose.methods_paragraph(content)}


def _table(report: Summary) -> list[list[Any]]:
    """Of metrics.csv. The condition, where there are several, is the last column."""
    last = ["condition"] if report["conditions"] else []
    rows: list[list[Any]] = [["method", "stimulus", "trials", *report["metrics"], *last]]
    for method, found in report["methods"].items():
        columns = [found["per_image"][name] for name in report["metrics"]]
        for target, *values in zip(report["targets"], *columns, strict=False):
            labels = [target[name] for name in last]
            rows.append([method, target["name"], len(target["rows"]), *values, *labels])
    return rows


def _brief(methods: dict[str, Summary]) -> dict[str, Summary]:
    """What a job's summary says of each method."""
    keys = ("model", "verdict", "reason", "p_value", "metrics", "test_copies_left_out")
    brief = {name: {k: found[k] for k in keys if k in found} for name, found in methods.items()}
    for name, found in methods.items():
        if "against_ridge" in found:
            brief[name]["against_ridge"] = found["against_ridge"]["sentence"]
    return brief


def report(context: StepContext[ReportOptions]) -> Summary:
    dataset, source, out = dataset_of(context), context.one("dataset"), context.out
    results, ridge = _open(context)
    shown, sides = [target["stimulus"] for target in results[0].targets], split_of(context)
    mean, nearest = _training_images(source, dataset, training_stimuli(context), shown)
    baselines = Baselines(sides.train + sides.validation, mean, ridge)
    content = _content(context, dataset, results, baselines)

    context.monitor.progress(1, "writing the report")
    gallery: dict[str, list[Array | None]] = {}
    if max(shown) != NO_IMAGE:
        gallery["stimulus"] = [None if s == NO_IMAGE else dataset.images[s] for s in shown]
    for result in results:
        gallery[result.method] = list(result.pictures)
        shutil.copytree(result.source.path / result.method, out / result.method)
        shutil.copyfile(result.source.path / "reconstructions.npy", out / f"{result.method}.npy")
    title = "Reconstructions"
    if source.summary["simulated"]:
        title += " from a simulated subject"
    conditions = [target["condition"] for target in content["targets"]]
    output.write_json(out / "report.json", content)
    output.write_csv(out / "metrics.csv", _table(content))
    output.write_grid(out / "grid.png", gallery, title, conditions)
    output.write_page(
        out / "report.html",
        "report.html",
        title=title,
        r=content,
        results=results,
        gallery=gallery | {"nearest training": nearest},
    )
    return {
        "warnings": content["warnings"],
        "test_copies_left_out": content["test_copies_left_out"],
        "methods": _brief(content["methods"]),
        "conditions": {name: _brief(c["methods"]) for name, c in content["conditions"].items()},
    }
