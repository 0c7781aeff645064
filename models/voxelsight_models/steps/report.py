"""The report on one or more methods' reconstructions, as a step."""

import shutil
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from voxelsight.catalogue.steps import STEPS
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import ReportOptions
from voxelsight.schemas.selection import ENCODER_STIMULI
from voxelsight.schemas.work import Input, Summary, Work
from voxelsight_data.dataset import Array, Dataset
from voxelsight_models.evaluation.reliability import reliability
from voxelsight_models.report import findings, output, prose
from voxelsight_models.results import Result
from voxelsight_models.steps.inputs import (
    copies_of_tests,
    dataset_of,
    prints_in,
    sides_of,
    training_stimuli,
)

SIMULATED = "This subject is simulated. These pictures say nothing about any real brain."


def _open(work: Work[ReportOptions]) -> tuple[list[Result], Result | None]:
    opened = {
        source.key: Result.open(source)
        for source in work.all("reconstructions") + work.all("floor")
    }
    results = [opened[source.key] for source in work.all("reconstructions")]
    trials = [[target["rows"] for target in result.targets] for result in opened.values()]
    if any(r.source.summary["dataset"] != work.one("dataset").key for r in opened.values()) or any(
        t != trials[0] for t in trials
    ):
        raise InputError(
            "A report's reconstructions must all be of the same trials of its dataset."
        )
    if len({result.method for result in results}) < len(results):
        raise InputError(
            "A report takes one set of reconstructions for each method.\n"
            "Compare settings of one method with a study."
        )
    return results, opened[work.one("floor").key] if work.all("floor") else None


def _training_images(
    source: Input, dataset: Dataset, train: list[int], shown: list[int]
) -> tuple[Array | None, list[Array | None]]:
    """Their mean, and for each of the stimuli `shown` the one whose thumbnail is nearest."""
    if not train:
        return None, [None] * len(shown)
    mean = np.rint(
        sum(dataset.images[row].astype(np.float32) for row in train) / np.float32(len(train))
    ).astype(np.uint8)
    prints = torch.from_numpy(prints_in(source.path)).flatten(1).float()
    nearest = torch.cdist(prints[shown], prints[train]).argmin(1).tolist()
    return mean, [
        dataset.images[train[place]] if s >= 0 else None
        for s, place in zip(shown, nearest, strict=True)
    ]


def _warnings(work: Work[ReportOptions], results: list[Result], trained: int) -> list[str]:
    summary = work.one("dataset").summary
    seen = max(result.source.summary["seen_in_training"] for result in results)
    found = [
        SIMULATED * summary["simulated"],
        "This is a control: the training responses were paired with the wrong images."
        * any(s["summary"].get("shuffled") for r in results for s in r.source.summary["steps"]),
        f"{seen:,} of the test stimuli were also training stimuli, which inflates every score."
        * bool(seen),
        f"With {trained} training stimuli, bvrm and hybrid run only on request: their encoder "
        f"needs about {ENCODER_STIMULI}." * (0 < trained < ENCODER_STIMULI),
        *summary["warnings"],
    ]
    return list(filter(None, found))


def _table(report: Summary) -> list[list[Any]]:
    rows: list[list[Any]] = [["method", "stimulus", "trials", *report["metrics"]]]
    for method, found in report["methods"].items():
        columns = [found["per_image"][name] for name in report["metrics"]]
        for target, *values in zip(report["targets"], *columns, strict=False):
            rows.append([method, target["name"], len(target["rows"]), *values])
    return rows


def report(work: Work[ReportOptions]) -> Summary:
    dataset, source, out = dataset_of(work), work.one("dataset"), work.out
    results, floor = _open(work)
    targets = [
        {name: target[name] for name in ("name", "stimulus", "rows")}
        for target in results[0].targets
    ]
    shown = [target["stimulus"] for target in targets]
    train = training_stimuli(work)
    mean, nearest = _training_images(source, dataset, train, shown)
    general, methods = findings.evaluate(
        dataset, results, floor, mean, work.options, work.seed, work.monitor
    )
    test_hashes = {dataset.trials.hashes[stimulus] for stimulus in shown if stimulus >= 0}
    for result in results:
        methods[result.method] |= {
            "model": result.source.summary["model"],
            "targets": result.targets,
        }
        methods[result.method] |= findings.accuracies(result) | findings.copies_left_out(
            result, test_hashes
        )
        shutil.copytree(result.source.path / result.method, out / result.method)
        shutil.copyfile(result.source.path / "reconstructions.npy", out / f"{result.method}.npy")
    steps = list(
        {
            step["key"]: step for result in results for step in result.source.summary["steps"]
        }.values()
    )
    sides = sides_of(work)
    split = asdict(sides) | {"test": sorted(row for target in targets for row in target["rows"])}
    content = general | {
        "format": STEPS["report"].format,
        "methods": methods,
        "warnings": _warnings(work, results, len(train)),
        "test_copies_left_out": max(method["test_copies_left_out"] for method in methods.values()),
        "dataset": source.summary | {"id": source.id, "name": source.name, "key": source.key},
        "selection": work.selection.model_dump(include={"regions", "shuffle", "tuning"}),
        "split": split,
        "training_copies_left_out": len(copies_of_tests(work).keys() - set(train)),
        "targets": targets,
        "reliability": reliability(dataset, split["test"]) or reliability(dataset, sides.train),
        "steps": steps,
        "seed": work.seed,
        "resamples": work.options.resamples,
        "versions": findings.versions(),
        "departures": prose.departures(steps),
    }
    content["methods_paragraph"] = prose.methods_paragraph(content)

    work.monitor.progress(1, "writing the report")
    gallery: dict[str, list[Array | None]] = (
        {"stimulus": [dataset.images[s] if s >= 0 else None for s in shown]} if test_hashes else {}
    )
    gallery |= {result.method: list(result.pictures) for result in results}
    title = (
        "Reconstructions from a simulated subject"
        if source.summary["simulated"]
        else "Reconstructions"
    )
    output.write_json(out / "report.json", content)
    output.write_csv(out / "metrics.csv", _table(content))
    output.write_grid(out / "grid.png", gallery, title)
    output.write_page(
        out / "report.html",
        "report.html",
        title=title,
        r=content,
        results=results,
        gallery=gallery | {"nearest training": nearest},
    )
    brief = ("model", "verdict", "reason", "p_value", "metrics", "test_copies_left_out")
    return {
        "warnings": content["warnings"],
        "test_copies_left_out": content["test_copies_left_out"],
        "methods": {
            name: {key: found[key] for key in brief if key in found}
            for name, found in methods.items()
        },
    }
