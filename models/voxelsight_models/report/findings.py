"""Everything that a report states, as the content of report.json."""

import platform
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from voxelsight import __version__
from voxelsight.catalogue import resolve
from voxelsight.catalogue.metrics import METRICS
from voxelsight.catalogue.steps import STEPS
from voxelsight.schemas.options import ReportOptions
from voxelsight.schemas.work import Monitor, Summary
from voxelsight_data.dataset import Array, Dataset
from voxelsight_models import weights
from voxelsight_models.compute import best_compute, exact_compute
from voxelsight_models.evaluation import protocol, statistics
from voxelsight_models.evaluation.protocol import HEADLINE, Design
from voxelsight_models.evaluation.scoring import Pairing, score
from voxelsight_models.metrics import Family, judge, pixels
from voxelsight_models.results import Result

MEAN, RIDGE, NOISE, SHUFFLED, CEILING = (
    "the mean training image",
    "ridge to pixels",
    "Gaussian noise",
    "shuffled responses",
    "true latents",
)


def versions() -> Summary:
    compute = best_compute()
    found = {"voxelsight": __version__, "python": platform.python_version()}
    found |= {name: version(name) for name in ("torch", "timm", "numpy")}
    return found | {
        "device": torch.cuda.get_device_name() if compute.cuda else "CPU",
        "precision": str(compute.dtype),
    }


def _families(size: int, side: int, options: ReportOptions) -> tuple[list[Family], dict[str, str]]:
    """The metrics to compute, and why each of the others that were asked for cannot be."""
    families, unavailable = [judge.FAMILY, pixels.family(size, side)], dict[str, str]()
    for name in dict.fromkeys(options.metrics):
        family: Family = resolve(f"{METRICS[name]}:FAMILY")
        try:
            weights.require(filter(None, [family.network]))
            families.append(family)
        except weights.MissingWeights as error:
            unavailable[name] = str(error)
    return families, unavailable


def _pairings(
    results: list[Result], floor: Result | None, mean: Array | None, design: Design, seed: int
) -> dict[tuple[str, str], Pairing]:
    """By method and control. A method's own pictures have the control "", and shared floors the
    method "".
    """
    each = np.arange(len(design.truth))
    found = {}
    for result in results:
        found[result.method, ""] = Pairing(result.pictures, each, design.truth)
        # A picture depends on its own response alone, so shuffling responses shuffles pictures.
        found[result.method, SHUFFLED] = Pairing(
            result.pictures, design.shuffled(seed), design.truth
        )
        for name, pictures in ((NOISE, result.noise), (CEILING, result.ceiling)):
            if pictures is not None:
                found[result.method, name] = Pairing(pictures, each % len(pictures), design.truth)
    if mean is not None:
        found["", MEAN] = Pairing(mean[None], 0 * each, design.truth)
    if floor:
        found["", RIDGE] = Pairing(floor.pictures, each, design.truth)
    return found


def _best_ten(
    result: Result,
    stimuli: Array,
    design: Design,
    family: Family,
    resamples: int,
    monitor: Monitor,
) -> Summary:
    """GAN-BVRM's own figures: MSE and SSIM of the best candidate, and their mean over the kept."""
    assert result.candidates is not None
    candidates = result.candidates[: len(design.truth)]
    flat = candidates.reshape(-1, *candidates.shape[2:])
    pairing = Pairing(flat, np.arange(len(flat)), design.truth.repeat(candidates.shape[1]))
    two = replace(
        family, metrics=[metric for metric in family.metrics if metric.name in ("mse", "ssim")]
    )
    (scores,) = score([pairing], stimuli, [two], exact_compute(), monitor)
    values = {name: s.reshape(candidates.shape[:2]) for name, s in scores.items()}
    return {
        "kept": candidates.shape[1],
        "best": protocol.summarise(
            {name: v[:, 0] for name, v in values.items()}, design, resamples
        ),
        "all": protocol.summarise(
            {name: v.mean(1) for name, v in values.items()}, design, resamples
        ),
    }


def evaluate(
    dataset: Dataset,
    results: list[Result],
    floor: Result | None,
    mean: Array | None,
    options: ReportOptions,
    seed: int,
    monitor: Monitor,
) -> tuple[Summary, dict[str, Summary]]:
    """What the report says in general, and of each method. No metrics without a known stimulus."""
    known = [target for target in results[0].targets if target["stimulus"] >= 0]
    if not known:
        return {"metrics": {}, "unavailable": {}, "floors": {}}, {
            result.method: {} for result in results
        }
    design = Design.of(dataset.trials, [t["stimulus"] for t in known], [t["rows"] for t in known])
    stimuli = dataset.images[sorted({target["stimulus"] for target in known})]
    families, unavailable = _families(
        max(r.pictures.shape[1] for r in results), stimuli.shape[1], options
    )
    pairings = _pairings(results, floor, mean, design, seed)
    scores = dict(
        zip(
            pairings,
            score(list(pairings.values()), stimuli, families, exact_compute(), monitor),
            strict=True,
        )
    )
    values = {key: protocol.per_image(s, design, options) for key, s in scores.items()}
    summaries = {key: protocol.summarise(v, design, options.resamples) for key, v in values.items()}

    methods: dict[str, Summary] = {}
    for result in results:
        name = result.method
        floors = {
            control: values[owner, control][HEADLINE] if (owner, control) in values else None
            for owner, control in ((name, NOISE), ("", MEAN), ("", RIDGE))
        }
        if "fit-ridge" in result.steps:
            floors.pop(RIDGE, None)
        trained_with = {
            w
            for step in result.steps.values()
            for w in STEPS[step["kind"]].options(**step["options"]).weights()
        }
        methods[name] = protocol.verdict(
            scores[name, ""][HEADLINE],
            floors,
            design,
            options.resamples,
            result.source.summary["seen_in_training"],
        ) | {
            "metrics": summaries[name, ""],
            "controls": {
                control: summary
                for (owner, control), summary in summaries.items()
                if owner == name and control
            },
            "also_used_in_training": [
                m.name
                for family in families
                if family.network in trained_with
                for m in family.metrics
            ],
            "per_image": {metric: v.tolist() for metric, v in values[name, ""].items()},
            "against": {
                other.method: statistics.estimate(
                    statistics.per_stimulus(
                        values[name, ""][HEADLINE] - values[other.method, ""][HEADLINE],
                        design.truth,
                    ),
                    options.resamples,
                )
                for other in results
                if other is not result
            },
        }
        if result.candidates is not None:
            methods[name]["candidates"] = _best_ten(
                result, stimuli, design, families[1], options.resamples, monitor
            )
    described: dict[str, Any] = {
        m.name: {"label": m.label, "settings": m.settings, "percent": m.kind == "two-way"}
        for f in families
        for m in f.metrics
    }
    derived = {
        name: {"label": label, "settings": settings, "percent": True}
        for name, (label, settings) in protocol.derived_metrics(design, options).items()
    }
    return {
        "metrics": {metric.name: described[metric.name] for metric in judge.FAMILY.metrics}
        | derived
        | described,
        "unavailable": unavailable,
        "floors": {
            control: summary for (owner, control), summary in summaries.items() if not owner
        },
        "test_stimuli": len(stimuli),
        "permuted_within_runs": bool(design.blocks.any()),
    }, methods


def accuracies(result: Result) -> Summary:
    """Of the parts that can be judged on their own: the encoder and the category decoder."""
    found = {}
    if picks := [
        t["identified"] for t in result.targets if "identified" in t and t["stimulus"] >= 0
    ]:
        found["encoder_identification"] = float(np.mean(picks))
    if labelled := [target for target in result.targets if target.get("category")]:
        majority = result.steps["fit-categories"]["summary"]["majority"]
        found["category_accuracy"] = float(
            np.mean([t["category"] == t["decoded_category"] for t in labelled])
        )
        found["majority_class_rate"] = float(np.mean([t["category"] == majority for t in labelled]))
    return found


def copies_left_out(result: Result, test_hashes: set[str]) -> Summary:
    """Copies among the extra images that were kept out: of test stimuli, and of any stimulus."""
    lists = [step["summary"].get("copies_left_out", []) for step in result.steps.values()]
    skipped = sum(target.get("copies_skipped", 0) for target in result.targets)
    return {
        "test_copies_left_out": skipped
        + max((sum(h in test_hashes for h in hashes) for hashes in lists), default=0),
        "copies_left_out": skipped + max(map(len, lists), default=0),
    }
