"""Reconstructing a dataset's test trials with any model, as a step."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import torch

from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.options import CategoryOptions, ReconstructOptions
from voxelsight.schemas.selection import NO_IMAGE, resolve_split
from voxelsight.schemas.steps import Artifact, StepContext, Summary
from voxelsight_data.dataset import Array, Dataset
from voxelsight_data.duplicates import find_duplicates
from voxelsight_data.thumbnails import load_thumbnails, make_thumbnails
from voxelsight_models.encoding.encoder import load_encoder
from voxelsight_models.encoding.noise import distances
from voxelsight_models.reconstruction import Reconstructor, Targets
from voxelsight_models.results import list_targets, write_result
from voxelsight_models.steps.categories import trial_labels
from voxelsight_models.steps.inputs import dataset_of, refuse_seen
from voxelsight_models.training.compute import best_compute

NOISE_DRAWS = 28


def with_parts(model: Artifact) -> Iterator[Artifact]:
    for parts in model.dependencies.values():
        for part in parts:
            yield from with_parts(part)
    if STEPS[model.kind].makes == "model":
        yield model


def _training_thumbnails(parts: Iterable[Artifact], dataset: Dataset, hashes: set[str]) -> Array:
    """Of every image that a model's parts were fitted to, once each.

    Models of release 0.1 kept only the `hashes`, by which the dataset may still supply the images.
    """
    here = [row for row, digest in enumerate(dataset.trials.hashes) if digest in hashes]
    found = [load_thumbnails(part.path) for part in parts]
    found.append(make_thumbnails(dataset.images[row] for row in here))
    every = np.concatenate(found)
    return every[list({thumbnail.tobytes(): row for row, thumbnail in enumerate(every)}.values())]


def _check_training(
    parts: Collection[Artifact], dataset: Dataset, hashes: set[str], stimuli: list[int]
) -> int:
    """How many of the distinct `stimuli` a model was trained on, or on duplicates of.

    `hashes` are its training stimuli's. Refuses a model whose generator saw any of the others.
    """
    if not stimuli:
        return 0
    thumbnails = make_thumbnails(dataset.images[stimulus] for stimulus in stimuli)
    seen = np.array([dataset.trials.hashes[stimulus] in hashes for stimulus in stimuli])
    for _, place in find_duplicates(_training_thumbnails(parts, dataset, hashes), thumbnails):
        seen[place] = True
    for part in parts:
        if part.kind == "train-generator":
            refuse_seen(part, thumbnails[~seen])
    return int(seen.sum())


def _identified(model: Artifact, targets: Targets, images: Array, stimuli: list[int]) -> list[bool]:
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
def reconstruct(context: StepContext[ReconstructOptions]) -> Summary:
    dataset, model = dataset_of(context), context.one("model")
    step, parts = STEPS[model.kind], {part.key: part for part in with_parts(model)}.values()
    assert step.method
    reconstructor: Reconstructor = step.code(step.reconstructor)(model)
    targets = list_targets(
        dataset.trials,
        resolve_split(dataset.trials, context.selection).test,
        context.options.repeats == "average",
    )
    repeats = [len(target.rows) for target in targets]
    scaled = reconstructor.scaling.apply(
        dataset, [row for target in targets for row in target.rows]
    )
    responses = torch.stack([trials.mean(0) for trials in scaled.split(repeats)])
    known = [
        target.stimulus for target in targets if target.stimulus != NO_IMAGE
    ]  # they come first
    trained_on = set(reconstructor.scaling.trained_on)
    seen = _check_training(parts, dataset, trained_on, sorted(set(known)))
    thumbnails = make_thumbnails(dataset.images[stimulus] for stimulus in known)

    asked = Targets(responses, torch.tensor(repeats).float(), dict(enumerate(thumbnails)))
    made = reconstructor(asked, context.monitor)
    details = dict(made.details)
    for part in parts:
        if part.kind == "fit-encoder" and context.options.controls and len(set(known)) > 1:
            details["identified"] = _identified(part, asked, dataset.images, known)
        if part.kind == "fit-categories":
            details["category"] = trial_labels(
                dataset, [target.rows[0] for target in targets], CategoryOptions(**part.options)
            )
    write_result(context.out, step.method, targets, made.pictures.numpy(), details)
    if made.candidates is not None:
        np.save(context.out / "candidates.npy", made.candidates.numpy())
    if context.options.controls and known:
        draws = min(NOISE_DRAWS, len(known))
        noise = torch.randn(
            draws, responses.shape[1], generator=torch.Generator().manual_seed(context.seed)
        ) * responses.std(correction=0)
        np.save(
            context.out / "noise.npy",
            reconstructor(
                Targets(noise, torch.tensor(repeats[:draws]).float()), context.monitor
            ).pictures.numpy(),
        )
        if (ceiling := reconstructor.ceiling(dataset.images[known])) is not None:
            np.save(context.out / "ceiling.npy", ceiling.numpy())
    return {
        "method": step.method,
        "model": model.id,
        "dataset": context.one("dataset").key,
        "targets": len(targets),
        "seen_in_training": seen,
        "steps": [
            {
                name: getattr(part, name)
                for name in ("id", "kind", "key", "seed", "options", "summary")
            }
            for part in parts
        ],
    }
