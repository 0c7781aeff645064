"""Opening the inputs that several steps share."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import TrialSplit, resolve_split, stimuli_by_split
from voxelsight.schemas.steps import Artifact, StepContext, Summary
from voxelsight_data.dataset import Array, Dataset, ImageSet
from voxelsight_data.duplicates import duplicates_across, find_duplicates
from voxelsight_data.thumbnails import make_thumbnails, read_thumbnails
from voxelsight_models.methods.hsgan.stored import load_generator
from voxelsight_models.scaling import Scaling
from voxelsight_models.training.compute import best_compute
from voxelsight_models.training_data import TrainingData

ImageRows = list[tuple[Array, Array]]  # arrays of images, each with the rows of it that are meant


def dataset_of(context: StepContext[Any]) -> Dataset:
    return Dataset.open(context.one("dataset").path)


def split_of(context: StepContext[Any]) -> TrialSplit:
    """The selection, without the training trials whose image nearly copies a test image."""
    trials = dataset_of(context).trials
    sides = resolve_split(trials, context.selection)
    if trials.overlap_allowed:
        return sides
    return sides.without(trials, set(duplicates_of_tests(context)))


@lru_cache(8)
def _duplicates_in(folder: Path, train: tuple[int, ...], test: tuple[int, ...]) -> dict[int, int]:
    return duplicates_across(thumbnails_in(folder), list(train), list(test))


def duplicates_of_tests(context: StepContext[Any]) -> dict[int, int]:
    """For each training stimulus that duplicates any test stimulus, one such."""
    shown = stimuli_by_split(dataset_of(context).trials, context.selection)
    return _duplicates_in(context.one("dataset").path, tuple(shown["train"]), tuple(shown["test"]))


def training_data_of(context: StepContext[Any]) -> TrainingData:
    dataset, sides = dataset_of(context), split_of(context)
    given = len(stimuli_by_split(dataset.trials, context.selection)["train"])
    left = len(training_stimuli(context))
    if left < given and len({dataset.trials.stimulus[row] for row in sides.train}) < 2:
        raise InputError(
            f"{given - left:,} of the {given:,} training images are copies or near copies of test "
            "images, as neighbouring frames of a film are. Too few are left to train on.\n"
            "Test on whole films, scenes or runs that training does not show, with a split column."
        )
    return TrainingData(dataset, sides, context.selection, context.seed)


def training_stimuli(context: StepContext[Any]) -> list[int]:
    sides, stimulus = split_of(context), dataset_of(context).trials.stimulus
    return sorted({stimulus[row] for row in sides.train + sides.validation})


@lru_cache(8)
def thumbnails_in(folder: Path) -> Array:
    """Thumbnails of a dataset's or an image set's images, which several steps want."""
    return read_thumbnails(folder)


def thumbnails_of_tests(context: StepContext[Any]) -> Array:
    tests = stimuli_by_split(dataset_of(context).trials, context.selection)["test"]
    return thumbnails_in(context.one("dataset").path)[tests]


def thumbnails_of(sets: ImageRows) -> Array:
    return make_thumbnails(images[row] for images, rows in sets for row in rows)


def at_most(sets: ImageRows, most: int | None) -> ImageRows:
    """With no more than `most` rows in all, evenly spaced."""
    sizes = [len(rows) for _, rows in sets]
    if not most or most >= sum(sizes):
        return sets
    chosen = np.zeros(sum(sizes), bool)
    chosen[np.linspace(0, sum(sizes) - 1, most).astype(int)] = True
    masks = np.split(chosen, np.cumsum(sizes)[:-1])
    return [(images, rows[mask]) for (images, rows), mask in zip(sets, masks, strict=True)]


def _every_stimulus(context: StepContext[Any]) -> tuple[Array, list[str]]:
    """The thumbnails and hashes of all the datasets' stimuli, with the test stimuli last."""
    thumbnails, hashes, is_test = [make_thumbnails([])], list[str](), list[bool]()
    for source in context.all("dataset"):
        trials = Dataset.open(source.path).trials
        tests = {s for s, side in zip(trials.stimulus, trials.split, strict=True) if side == "test"}
        thumbnails.append(thumbnails_in(source.path))
        hashes += trials.hashes
        is_test += [stimulus in tests for stimulus in range(len(trials.hashes))]
    order = np.argsort(is_test, kind="stable")
    return np.concatenate(thumbnails)[order], [hashes[stimulus] for stimulus in order]


def extra_images(context: StepContext[Any]) -> tuple[ImageRows, list[str]]:
    """Each image set with its rows that duplicate no stimulus, and each duplicate's stimulus.

    That is given by its hash. Of several, it is a test stimulus if any is, which reports count.
    """
    stimuli, hashes = _every_stimulus(context)
    sets, copied = [], []
    for source in context.all("images"):
        images = ImageSet.open(source.path).images
        duplicates = dict(find_duplicates(thumbnails_in(source.path), stimuli, context.monitor))
        sets.append((images, np.delete(np.arange(len(images)), list(duplicates))))
        copied += [hashes[stimulus] for stimulus in duplicates.values()]
    return sets, copied


def refuse_seen(generator: Artifact, thumbnails: Array) -> None:
    if seen := load_generator(generator.path, best_compute()).count_seen(thumbnails):
        raise InputError(
            f"The generator {generator.id} was trained on {seen:,} of these test images, or on "
            "copies of them.\n"
            "Train one for this dataset, which leaves them out."
        )


def same_voxels(*models: Artifact) -> Scaling:
    scalings = [Scaling.load(model.path) for model in models]
    if any(scaling != scalings[0] for scaling in scalings):
        raise InputError(
            f"{' and '.join(model.id for model in models)} were trained on different trials or "
            "voxels.\nTrain them on one selection."
        )
    return scalings[0]


def expects(model: Artifact) -> Summary:
    """What a model that is built on this one must tell clients about its trials."""
    return {name: model.summary[name] for name in ("space", "session_scaled")}
