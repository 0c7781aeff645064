"""Reconstructing a dataset's test trials with any model, or taking in pictures made elsewhere."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from voxelsight.catalogue import STEPS, resolve
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import CategoryOptions, OutsideOptions, ReconstructOptions
from voxelsight.schemas.selection import NO_IMAGE, Trials, choose_sides
from voxelsight.schemas.work import Input, Summary, Work
from voxelsight_data.copies import fingerprints
from voxelsight_data.dataset import Array, ImageSet
from voxelsight_data.pairing import match_names
from voxelsight_models.compute import best_compute, gather
from voxelsight_models.encoding.encoder import load_encoder
from voxelsight_models.encoding.evaluator import distances
from voxelsight_models.reconstruction import Reconstructor, Targets
from voxelsight_models.steps.categories import trial_labels
from voxelsight_models.steps.inputs import dataset_of, refuse_seen

NOISE_DRAWS = 28


@dataclass(frozen=True)
class Target:
    name: str
    stimulus: int
    rows: list[int]


def list_targets(trials: Trials, rows: list[int], average: bool) -> list[Target]:
    """One for each test stimulus or trial. A trial with no image goes by its row."""
    if not rows:
        raise InputError(
            "The dataset has no test trials.\nMark some as `test` in its split, or select some."
        )
    found: dict[tuple[int, int], Target] = {}
    for row in rows:
        stimulus = trials.stimulus[row]
        if stimulus == NO_IMAGE:
            found[stimulus, row] = Target(
                f"trial-{row}" if trials.names else str(row), stimulus, [row]
            )
        elif average:
            found.setdefault(
                (stimulus, 0), Target(trials.names[stimulus], stimulus, [])
            ).rows.append(row)
        else:
            found[stimulus, row] = Target(f"{trials.names[stimulus]}_trial-{row}", stimulus, [row])
    return [found[key] for key in sorted(found, key=lambda key: (key[0] == NO_IMAGE, key))]


def with_parts(model: Input) -> Iterator[Input]:
    for parts in model.parts.values():
        for part in parts:
            yield from with_parts(part)
    if STEPS[model.kind].makes == "model":
        yield model


def _write(
    out: Path, method: str, targets: list[Target], pictures: Array, details: dict[str, list[Any]]
) -> None:
    np.save(out / "reconstructions.npy", pictures)
    (out / method).mkdir()
    for target, picture in zip(targets, pictures, strict=True):
        Image.fromarray(picture).save(out / method / f"{target.name}.png")
    listed = [
        vars(target) | {name: values[i] for name, values in details.items()}
        for i, target in enumerate(targets)
    ]
    (out / "targets.json").write_text(json.dumps(listed))


def _identified(model: Input, targets: Targets, images: Array, stimuli: list[int]) -> list[bool]:
    """Whether the encoder alone picks each target's own image from among the test stimuli."""
    compute, (shown, own) = best_compute(), np.unique(stimuli, return_inverse=True)
    encoder = load_encoder(model.path, compute)
    predicted = compute.map(encoder, images[shown], encoder.options.input_size)
    picked = distances(
        *encoder.evaluator.measure(targets.responses, targets.repeats), predicted
    ).argmin(1)
    return [
        row < len(own) and bool(own[row] == choice) for row, choice in enumerate(picked.tolist())
    ]


@torch.no_grad()
def reconstruct(work: Work[ReconstructOptions]) -> Summary:
    dataset, model = dataset_of(work), work.one("model")
    step, parts = STEPS[model.kind], {part.key: part for part in with_parts(model)}.values()
    assert step.reconstructor and step.method
    reconstructor: Reconstructor = resolve(step.reconstructor)(model)
    targets = list_targets(
        dataset.trials,
        choose_sides(dataset.trials, work.selection).test,
        work.options.repeats == "average",
    )
    repeats = [len(target.rows) for target in targets]
    scaled = reconstructor.scaling.apply(
        dataset, [row for target in targets for row in target.rows]
    )
    responses = torch.stack([trials.mean(0) for trials in scaled.split(repeats)])
    known = [
        target.stimulus for target in targets if target.stimulus != NO_IMAGE
    ]  # they come first
    prints = fingerprints(dataset.images[known])
    for part in parts:
        if part.kind == "train-generator" and known:
            refuse_seen(part, prints)

    asked = Targets(responses, torch.tensor(repeats).float(), dict(enumerate(prints)))
    made = reconstructor(asked, work.monitor)
    details = dict(made.details)
    for part in parts:
        if part.kind == "fit-encoder" and work.options.controls and len(set(known)) > 1:
            details["identified"] = _identified(part, asked, dataset.images, known)
        if part.kind == "fit-categories":
            details["category"] = trial_labels(
                dataset, [target.rows[0] for target in targets], CategoryOptions(**part.options)
            )
    _write(work.out, step.method, targets, made.pictures.numpy(), details)
    if made.candidates is not None:
        np.save(work.out / "candidates.npy", made.candidates.numpy())
    if work.options.controls and known:
        draws = min(NOISE_DRAWS, len(known))
        noise = torch.randn(
            draws, responses.shape[1], generator=torch.Generator().manual_seed(work.seed)
        ) * responses.std(correction=0)
        np.save(
            work.out / "noise.npy",
            reconstructor(
                Targets(noise, torch.tensor(repeats[:draws]).float()), work.monitor
            ).pictures.numpy(),
        )
        if (ceiling := reconstructor.ceiling(dataset.images[known])) is not None:
            np.save(work.out / "ceiling.npy", ceiling.numpy())
    trained_on = set(reconstructor.scaling.trained_on)
    return {
        "method": step.method,
        "model": model.id,
        "dataset": work.one("dataset").key,
        "targets": len(targets),
        "seen_in_training": sum(
            dataset.trials.hashes[stimulus] in trained_on for stimulus in set(known)
        ),
        "steps": [
            {
                name: getattr(part, name)
                for name in ("id", "kind", "key", "seed", "options", "summary")
            }
            for part in parts
        ],
    }


def import_reconstructions(work: Work[OutsideOptions]) -> Summary:
    """Each picture has its stimulus's name. An array has one for each, in the report's order."""
    trials, given = dataset_of(work).trials, ImageSet.open(work.one("images").path)
    targets = [
        t
        for t in list_targets(trials, choose_sides(trials, work.selection).test, True)
        if t.stimulus != NO_IMAGE
    ]
    label, names = work.one("images").name, [target.name for target in targets]
    rows = match_names(set(names), given.names, label, "The dataset")
    if given.names == [str(row) for row in range(len(names))]:
        rows = {name: row for row, name in enumerate(names)}
    if missing := [name for name in names if name not in rows]:
        raise InputError(
            f"{label} has no picture for {len(missing):,} of the {len(names):,} test stimuli, "
            f"such as {missing[0]}.\nName each picture after its stimulus."
        )
    pictures = gather(
        [(given.images, np.array([rows[name] for name in names], int))], work.options.size
    )
    _write(work.out, work.options.method, targets, pictures.numpy(), {})
    return {
        "method": work.options.method,
        "model": None,
        "dataset": work.one("dataset").key,
        "targets": len(targets),
        "seen_in_training": 0,
        "steps": [],
    }
