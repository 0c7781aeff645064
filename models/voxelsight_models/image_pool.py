"""The images that a model may learn from: the training stimuli and extra ones, but no test's."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from voxelsight.schemas.selection import Selection, TrialSplit, resolve_split, stimuli_by_split
from voxelsight.schemas.steps import Monitor
from voxelsight_data.dataset import Array, Dataset, ImageSet
from voxelsight_data.duplicates import duplicates_across, find_duplicates
from voxelsight_data.thumbnails import make_thumbnails, read_thumbnails

ImageRows = list[tuple[Array, Array]]  # arrays of images, each with the rows of it that are meant
WITHHELD = "withheld"  # stands for the hash of a test image that is in no dataset


@lru_cache(8)
def thumbnails_in(folder: Path) -> Array:
    """Thumbnails of a dataset's or an image set's images, which several steps want."""
    return read_thumbnails(folder)


@lru_cache(8)
def _duplicates_in(folder: Path, train: tuple[int, ...], test: tuple[int, ...]) -> dict[int, int]:
    return duplicates_across(thumbnails_in(folder), list(train), list(test))


def thumbnails_of(sets: ImageRows) -> Array:
    """(images, resolution, resolution) uint8, of those rows of each array."""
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


@dataclass(frozen=True, eq=False)
class ImagePool:
    """The folders of a subject's dataset and of sets of extra images.

    Only a generator has several datasets, whose stimuli it all avoids, or none.
    """

    datasets: list[Path]
    image_sets: list[Path]
    selection: Selection
    # Thumbnails of test images that the dataset does not hold.
    withheld: Array = field(default_factory=lambda: make_thumbnails([]))

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset.open(self.datasets[0])

    @cached_property
    def selected(self) -> dict[str, list[int]]:
        """The stimuli that the selection gives to `train`, with its validation, and to `test`."""
        return stimuli_by_split(self.dataset.trials, self.selection)

    @cached_property
    def duplicates_of_tests(self) -> dict[int, str]:
        """For each training stimulus that duplicates a test stimulus, that one's hash."""
        folder, train = self.datasets[0], self.selected["train"]
        found = _duplicates_in(folder, tuple(train), tuple(self.selected["test"]))
        duplicates = {own: self.dataset.trials.hashes[test] for own, test in found.items()}
        if len(self.withheld):
            for place, _ in find_duplicates(thumbnails_in(folder)[train], self.withheld):
                duplicates[train[place]] = WITHHELD
        return duplicates

    @cached_property
    def split(self) -> TrialSplit:
        """The selection's trials, without those that would train on a test image's duplicate."""
        trials = self.dataset.trials
        split = resolve_split(trials, self.selection)
        if trials.overlap_allowed:
            return split
        return split.without(trials, set(self.duplicates_of_tests))

    @property
    def training_stimuli(self) -> list[int]:
        """The stimuli of the split's training and validation trials."""
        stimulus = self.dataset.trials.stimulus
        return sorted({stimulus[trial] for trial in self.split.train + self.split.validation})

    @property
    def test_thumbnails(self) -> Array:
        """Of every image that a model will be tested on."""
        own = thumbnails_in(self.datasets[0])[self.selected["test"]]
        return np.concatenate([own, self.withheld])

    def extra_images(self, monitor: Monitor) -> tuple[ImageRows, list[str]]:
        """Each image set with its rows that duplicate no stimulus, and each duplicate's stimulus.

        That is given by its hash. Of several, it is a test stimulus if any is, which reports count.
        """
        stimuli, hashes = self._every_stimulus()
        sets, duplicated = [], []
        for folder in self.image_sets:
            images = ImageSet.open(folder).images
            duplicates = dict(find_duplicates(thumbnails_in(folder), stimuli, monitor))
            sets.append((images, np.delete(np.arange(len(images)), list(duplicates))))
            duplicated += [hashes[stimulus] for stimulus in duplicates.values()]
        return sets, duplicated

    def _every_stimulus(self) -> tuple[Array, list[str]]:
        """The thumbnails and hashes of all the datasets' stimuli, with the test stimuli last."""
        thumbnails, hashes = [self.withheld], [WITHHELD] * len(self.withheld)
        is_test = [True] * len(self.withheld)
        for folder in self.datasets:
            trials = Dataset.open(folder).trials
            pairs = zip(trials.stimulus, trials.split, strict=True)
            tests = {stimulus for stimulus, split in pairs if split == "test"}
            thumbnails.append(thumbnails_in(folder))
            hashes += trials.hashes
            is_test += [stimulus in tests for stimulus in range(len(trials.hashes))]
        order = np.argsort(is_test, kind="stable")
        return np.concatenate(thumbnails)[order], [hashes[stimulus] for stimulus in order]
