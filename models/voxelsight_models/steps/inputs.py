"""Opening the inputs that several steps share."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import Sides, choose_sides, stimuli_by_side
from voxelsight.schemas.work import Input, Summary, Work
from voxelsight_data.copies import copies_across, find_copies, fingerprints, stored_fingerprints
from voxelsight_data.dataset import Array, Dataset, ImageSet
from voxelsight_models.compute import best_compute
from voxelsight_models.hsgan.stored import load_generator
from voxelsight_models.scaling import Scaling
from voxelsight_models.subject import Subject


def dataset_of(work: Work[Any]) -> Dataset:
    return Dataset.open(work.one("dataset").path)


def sides_of(work: Work[Any]) -> Sides:
    """The selection, without the training trials whose image nearly copies a test image."""
    trials = dataset_of(work).trials
    sides = choose_sides(trials, work.selection)
    if trials.overlap_allowed:
        return sides
    return sides.without(trials, set(copies_of_tests(work)))


def copies_of_tests(work: Work[Any]) -> dict[int, int]:
    """For each training stimulus that copies a test stimulus, that one."""
    shown = stimuli_by_side(dataset_of(work).trials, work.selection)
    return copies_across(prints_in(work.one("dataset").path), shown["train"], shown["test"])


def subject_of(work: Work[Any]) -> Subject:
    return Subject(dataset_of(work), sides_of(work), work.selection, work.seed)


def training_stimuli(work: Work[Any]) -> list[int]:
    sides, stimulus = sides_of(work), dataset_of(work).trials.stimulus
    return sorted({stimulus[row] for row in sides.train + sides.validation})


@lru_cache(8)
def prints_in(folder: Path) -> Array:
    """Fingerprints of a dataset's or an image set's images, which several steps want."""
    return stored_fingerprints(folder)


def prints_of_tests(work: Work[Any]) -> Array:
    return prints_in(work.one("dataset").path)[
        stimuli_by_side(dataset_of(work).trials, work.selection)["test"]
    ]


def extra_images(work: Work[Any]) -> tuple[list[tuple[Array, Array]], list[str]]:
    """Each image set with its rows that copy no stimulus, and each copy's stimulus, by hash."""
    folders = [source.path for source in work.all("dataset")]
    stimuli = np.concatenate([fingerprints(np.empty(0)), *map(prints_in, folders)])
    hashes = [digest for folder in folders for digest in Dataset.open(folder).trials.hashes]
    sets, copied = [], []
    for source in work.all("images"):
        work.monitor.progress(0, "looking for copies of the stimuli")
        images = ImageSet.open(source.path).images
        copies = dict(find_copies(prints_in(source.path), stimuli))
        sets.append((images, np.delete(np.arange(len(images)), list(copies))))
        copied += [hashes[stimulus] for stimulus in copies.values()]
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


def expects(model: Input) -> Summary:
    """What a model that is built on this one must tell clients about its trials."""
    return {name: model.summary[name] for name in ("space", "session_scaled")}
