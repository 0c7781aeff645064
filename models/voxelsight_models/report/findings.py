"""The figures and verdicts of the targets of one condition, as report.json holds them."""

from dataclasses import asdict, dataclass, replace
from functools import cache

import numpy as np

from voxelsight.planning.catalogue import resolve
from voxelsight.planning.catalogue.metrics import METRICS
from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.options import ReportOptions
from voxelsight.schemas.steps import Monitor, Summary
from voxelsight_data.dataset import Array, Dataset
from voxelsight_models.evaluation.design import Design
from voxelsight_models.evaluation.identification import two_way
from voxelsight_models.evaluation.metrics import Family, judge, pixels
from voxelsight_models.evaluation.protocol import HEADLINE, Protocol, Values
from voxelsight_models.evaluation.rivalry import compare_with
from voxelsight_models.evaluation.scoring import Pairing, likeness_to, score
from voxelsight_models.evaluation.verdict import Judged, decide, telling_time_controls
from voxelsight_models.pretrained import weights
from voxelsight_models.results import Result
from voxelsight_models.training.compute import exact_compute

MEAN, RIDGE = "the mean training image", "ridge to pixels"
NOISE, SHUFFLED, TRUE_LATENTS = "Gaussian noise", "shuffled responses", "true latents"
# Pictures go by (method, control). Its own have no control, and the baselines have no method.
Key = tuple[str, str]


@dataclass(frozen=True)
class Baselines:
    """What the training trials alone give every method to stand beside."""

    train: list[int]
    mean_image: Array | None
    ridge: Result | None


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
    results: list[Result], baselines: Baselines, design: Design, seed: int
) -> dict[Key, Pairing]:
    each, shuffled = np.arange(len(design.truth)), design.shuffled(seed)
    found = {}
    for result in results:
        found[result.method, ""] = Pairing(result.pictures, each, design.truth)
        # A picture depends on its own response alone, so shuffling responses shuffles pictures.
        if shuffled is not None:
            found[result.method, SHUFFLED] = Pairing(result.pictures, shuffled, design.truth)
        for name, pictures in ((NOISE, result.noise), (TRUE_LATENTS, result.ceiling)):
            if pictures is not None:
                found[result.method, name] = Pairing(pictures, each % len(pictures), design.truth)
    if baselines.mean_image is not None:
        found["", MEAN] = Pairing(baselines.mean_image[None], 0 * each, design.truth)
    if baselines.ridge:
        found["", RIDGE] = Pairing(baselines.ridge.pictures, each, design.truth)
    return found


def _best_candidates(
    candidates: Array, stimuli: Array, protocol: Protocol, monitor: Monitor
) -> Summary:
    """GAN-BVRM's own figures: MSE and SSIM of the best candidate, and their mean over the kept."""
    kept, flat = candidates.shape[1], candidates.reshape(-1, *candidates.shape[2:])
    pairing = Pairing(flat, np.arange(len(flat)), protocol.design.truth.repeat(kept))
    family = protocol.families[1]
    two = replace(family, metrics=[m for m in family.metrics if m.name in ("mse", "ssim")])
    (scores,) = score([pairing], stimuli, [two], exact_compute(), monitor)
    values = {name: found.reshape(-1, kept) for name, found in scores.items()}
    return {
        "kept": kept,
        "best": protocol.means({name: v[:, 0] for name, v in values.items()}),
        "all": protocol.means({name: v.mean(1) for name, v in values.items()}),
    }


def _flattered(result: Result, families: list[Family]) -> list[str]:
    """The metrics whose network also served in training."""
    networks = {
        network
        for step in result.steps.values()
        for network in STEPS[step["kind"]].options(**step["options"]).weights()
    }
    return [m.name for family in families if family.network in networks for m in family.metrics]


def _figures(result: Result, values: dict[Key, Values], protocol: Protocol) -> Summary:
    """A method's own, its controls', and how it stands beside ridge and the other methods."""
    name, own = result.method, values[result.method, ""]
    found: Summary = {
        "metrics": protocol.means(own),
        "controls": {
            control: protocol.means(theirs)
            for (method, control), theirs in values.items()
            if method == name and control
        },
        "also_used_in_training": _flattered(result, protocol.families),
        "per_image": {metric: v.tolist() for metric, v in own.items()},
        "against": {
            method: protocol.differences(own, {HEADLINE: theirs[HEADLINE]})[HEADLINE]
            for (method, control), theirs in values.items()
            if method != name and not control
        },
    }
    if ("", RIDGE) in values and "fit-ridge" not in result.steps:
        found["against_ridge"] = compare_with("ridge", own, values["", RIDGE], protocol)
    return found


def _judged(pictures: Array, similarity: Array, dataset: Dataset) -> Judged:
    liken = cache(lambda: likeness_to(pictures))  # most designs never ask
    return Judged(similarity, lambda rows: liken()(dataset.images[rows]).T)


def _time_controls(protocol: Protocol) -> Summary:
    design = protocol.design
    telling = telling_time_controls(design, protocol.options.resamples)
    return {
        name: protocol.means({HEADLINE: two_way(control.similarity, design.truth)})
        | {"above_chance": name in telling}
        for name, control in design.time_controls.items()
    }


def evaluate(
    dataset: Dataset,
    results: list[Result],
    baselines: Baselines,
    options: ReportOptions,
    seed: int,
    monitor: Monitor,
) -> Summary:
    """The findings on targets that are all of one condition, and of known stimuli."""
    monitor.progress(0, "looking for stimuli that depend on each other")
    targets = [dataset.trials.trials_of(target["rows"]) for target in results[0].targets]
    design = Design.of(dataset, baselines.train, targets, likeness_to)
    stimuli, size = dataset.images[design.stimuli], max(r.pictures.shape[1] for r in results)
    families, unavailable = _families(size, stimuli.shape[1], options)
    protocol, pairings = (
        Protocol(design, families, options),
        _pairings(results, baselines, design, seed),
    )
    scored = score(list(pairings.values()), stimuli, families, exact_compute(), monitor)
    scores = dict(zip(pairings, scored, strict=True))
    values = {key: protocol.per_image(found) for key, found in scores.items()}

    methods = {}
    for result in results:
        judged = _judged(result.pictures, scores[result.method, ""][HEADLINE], dataset)
        seen = result.source.summary["seen_in_training"]
        found = asdict(decide(judged, design, options.resamples, seen))
        found |= _figures(result, values, protocol) | _accuracies(result)
        if result.candidates is not None:
            found["candidates"] = _best_candidates(result.candidates, stimuli, protocol, monitor)
        methods[result.method] = found
    return {
        "metrics": {name: asdict(figure) for name, figure in protocol.figures.items()},
        "unavailable": unavailable,
        "floors": {name: protocol.means(v) for (method, name), v in values.items() if not method},
        "time_controls": _time_controls(protocol),
        "test_stimuli": len(stimuli),
        "independent_stimuli": int(design.groups.max() + 1),
        "groups": design.groups[design.truth].tolist(),
        "methods": methods,
    }


def _accuracies(result: Result) -> Summary:
    """Of the parts that can be judged on their own: the encoder and the category decoder."""
    found = {}
    if picks := [target["identified"] for target in result.targets if "identified" in target]:
        found["encoder_identification"] = float(np.mean(picks))
    if labelled := [target for target in result.targets if target.get("category")]:
        majority = result.steps["fit-categories"]["summary"]["majority"]
        found["category_accuracy"] = float(
            np.mean([t["category"] == t["decoded_category"] for t in labelled])
        )
        found["majority_class_rate"] = float(np.mean([t["category"] == majority for t in labelled]))
    return found
