"""Opening the inputs that several steps share."""

from typing import Any

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import stimuli_by_side
from voxelsight.schemas.work import Input, Work
from voxelsight_data.copies import find_copies, fingerprints
from voxelsight_data.dataset import Array, Dataset, ImageSet
from voxelsight_models.compute import best_compute
from voxelsight_models.hsgan.stored import load_generator
from voxelsight_models.subject import Scaling, Subject


def dataset_of(work: Work[Any]) -> Dataset:
    return Dataset.open(work.one("dataset").path)


def subject_of(work: Work[Any]) -> Subject:
    return Subject(dataset_of(work), work.selection, work.seed)


def stimuli_of(work: Work[Any], dataset: Dataset, side: str) -> list[int]:
    return stimuli_by_side(dataset.trials, work.selection)[side]


def extra_images(work: Work[Any]) -> tuple[list[tuple[Array, Array]], list[str]]:
    """Each image set with its rows that copy no stimulus, and each copy's stimulus, by hash."""
    dataset = dataset_of(work) if work.all("dataset") else None
    stimuli = fingerprints(dataset.images if dataset else np.empty(0))
    sets, copied = [], []
    for source in work.all("images"):
        work.monitor.progress(0, "looking for copies of the stimuli")
        images = ImageSet.open(source.path).images
        copies = dict(find_copies(fingerprints(images), stimuli))
        sets.append((images, np.delete(np.arange(len(images)), list(copies))))
        copied += [dataset.trials.hashes[stimulus] for stimulus in copies.values() if dataset]
    return sets, copied


def refuse_seen(generator: Input, prints: Array) -> None:
    if seen := load_generator(generator.path, best_compute()).has_seen(prints):
        raise InputError(
            f"The generator {generator.id} was trained on {seen:,} of these test images, or on "
            "copies of them.\n"
            "Train one for this dataset, which leaves them out."
        )


def same_voxels(*models: Input) -> Scaling:
    scalings = [Scaling.load(model.path) for model in models]
    if any(scaling != scalings[0] for scaling in scalings):
        raise InputError(
            f"{' and '.join(model.id for model in models)} were trained on different trials or "
            "voxels.\nTrain them on one selection."
        )
    return scalings[0]
