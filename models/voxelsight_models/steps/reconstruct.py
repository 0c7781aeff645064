"""Reconstructing a dataset's test trials with any method, and with its controls, as a step."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from voxelsight.schemas.options import ReconstructOptions
from voxelsight.schemas.selection import NO_IMAGE, resolve_split
from voxelsight.schemas.steps import Monitor, StepContext
from voxelsight.schemas.summaries.results import ReconstructionSummary, StepRecord
from voxelsight_data.dataset import Dataset
from voxelsight_data.duplicates import find_duplicates
from voxelsight_data.thumbnails import make_thumbnails
from voxelsight_models.methods.method import SAMPLES, Method
from voxelsight_models.reconstruction import Targets, TestTrials
from voxelsight_models.results import list_targets, write_result
from voxelsight_models.steps.inputs import CachingOpener
from voxelsight_models.training.compute import best_compute

NOISE_DRAWS = 28
SAMPLED_TARGETS = 4


def count_seen_in_training(method: Method[Any, Any], dataset: Dataset, stimuli: list[int]) -> int:
    """How many of the distinct `stimuli` a method was fitted to, or to duplicates of.

    Refuses a method that has a part which learnt any of the others from extra images.
    """
    if not stimuli:
        return 0
    hashes, trained_on = dataset.trials.hashes, set(method.scaling.trained_on)
    # Models of release 0.1 kept only hashes, by which the dataset may still supply the images.
    known = [stimulus for stimulus, digest in enumerate(hashes) if digest in trained_on]
    kept = [part.trained_on for part in method.parts()]
    every = np.concatenate([*kept, make_thumbnails(dataset.images[row] for row in known)])
    distinct = {thumbnail.tobytes(): row for row, thumbnail in enumerate(every)}

    thumbnails = make_thumbnails(dataset.images[stimulus] for stimulus in stimuli)
    seen = np.array([hashes[stimulus] in trained_on for stimulus in stimuli])
    for _, place in find_duplicates(every[list(distinct.values())], thumbnails):
        seen[place] = True
    for part in method.parts():
        part.refuse_seen(thumbnails[~seen])
    return int(seen.sum())


def _write_controls(
    method: Method[Any, Any], test: TestTrials, out: Path, seed: int, monitor: Monitor
) -> None:
    """Its pictures from noise of the responses' spread, and from the stimuli's true latents."""
    responses, draws = test.targets.responses, min(NOISE_DRAWS, len(test.stimuli))
    noise = torch.randn(draws, responses.shape[1], generator=torch.Generator().manual_seed(seed))
    targets = Targets(noise * responses.std(correction=0), test.targets.repeats[:draws])
    np.save(out / "noise.npy", method.draw(targets, monitor).pictures.numpy())
    if (ceiling := method.reconstruct_from_true_latents(test.images)) is not None:
        np.save(out / "ceiling.npy", ceiling.numpy())


@torch.no_grad()
def reconstruct(context: StepContext[ReconstructOptions]) -> ReconstructionSummary:
    """Write a picture for each test stimulus, or for each test trial."""
    dataset, options, out = Dataset.open(context.one("dataset").path), context.options, context.out
    open_model = CachingOpener(best_compute())
    method = open_model(context.one("model"))
    assert isinstance(method, Method)

    trials = resolve_split(dataset.trials, context.selection).test
    listed = list_targets(dataset.trials, trials, options.repeats == "average")
    test = TestTrials(
        Targets.of(dataset, [target.rows for target in listed], method.scaling),
        dataset,
        first_trials=[target.rows[0] for target in listed],
        stimuli=[target.stimulus for target in listed if target.stimulus != NO_IMAGE],
        controls=options.controls,
    )
    seen = count_seen_in_training(method, dataset, sorted(set(test.stimuli)))

    thumbnails = make_thumbnails(dataset.images[stimulus] for stimulus in test.stimuli)
    made = method.draw_avoiding(test.targets, thumbnails, context.monitor)
    details = dict(made.details)
    for part in method.parts():
        details |= part.diagnose(test)
    write_result(out, method.name, listed, made.pictures.numpy(), details)
    if made.candidates is not None:
        np.save(out / "candidates.npy", made.candidates.numpy())
    if made.agreement is not None:
        np.save(out / "agreement.npy", made.agreement.numpy())
    has_controls, sampled = options.controls and bool(test.stimuli), options.sampled_targets
    if has_controls:
        _write_controls(method, test, out, context.seed, context.monitor)
    if sampled is None:
        sampled = SAMPLED_TARGETS if has_controls else 0
    if sampled:
        samples = method.draw_samples(test.targets.first(sampled), SAMPLES, context.monitor)
        if samples is not None:
            np.save(out / "samples.npy", samples.numpy())

    artifacts = [open_model.artifacts[part] for part in method.parts()]
    return ReconstructionSummary(
        method=method.name,
        model=context.one("model").id,
        dataset=context.one("dataset").key,
        targets=len(listed),
        seen_in_training=seen,
        steps=[StepRecord.model_validate(own, from_attributes=True) for own in artifacts],
    )
