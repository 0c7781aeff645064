"""All that is known of a test before any picture is looked at."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from voxelsight.schemas.selection import Trials
from voxelsight_data.dataset import Array
from voxelsight_models.evaluation import dependence, timing

Judge = Callable[[Array], timing.Likeness]  # given the test stimuli, likens any images to them


def _commonest(labels: Array, owners: Array) -> Array:
    """For each owner, from 0, the label that it has most often."""
    counts: list[Counter[int]] = [Counter() for _ in range(owners.max() + 1)]
    for owner, label in zip(owners.tolist(), labels.tolist(), strict=True):
        counts[owner][label] += 1
    return np.array([count.most_common(1)[0][0] for count in counts])


def _appearance(images: Array) -> Array:
    """(images, 4): the mean red, green and blue of each, and its contrast."""
    return np.array([[*image.mean((0, 1)), image.mean(2).std()] for image in images]) / 255


def _categories(trials: Trials, train: list[int], stimulus_of: dict[int, int]) -> Array | None:
    """The category (stimuli,) of each test stimulus, numbered from 0.

    A label that one test image has, and no training image, is only a name: a model cannot have
    learnt it. All such images count as one category.
    """
    if not trials.category:
        return None
    names, labels = np.unique([trials.category[row] for row in stimulus_of], return_inverse=True)
    labels = _commonest(labels, np.array(list(stimulus_of.values())))
    if train:
        learnt = np.isin(names, [trials.category[row] for row in train])
        labels = np.where(learnt[labels] | (np.bincount(labels)[labels] > 1), labels, -1)
    return np.unique(labels, return_inverse=True)[1]


@dataclass(frozen=True)
class ExperimentDesign:
    """The test stimuli of one condition, numbered from 0, and how they depend on each other."""

    stimuli: Array  # (stimuli,), rows of the dataset's images
    truth: Array  # (targets,), each one's stimulus
    categories: Array | None  # (stimuli,)
    appearance: Array  # (stimuli, 4), brightness, colour and contrast
    groups: Array  # (stimuli,); different groups are independent
    groups_within_category: Array  # (stimuli,); the same, once the category is allowed for
    time_controls: dict[str, timing.TimeControl]  # by name; most need training trials

    @classmethod
    def of(
        cls, trials: Trials, images: Array, train: list[int], targets: list[list[int]], judge: Judge
    ) -> "ExperimentDesign":
        """From the training trials, and each target's trials.

        `images` (stimuli, size, size, 3) holds the stimuli of all `trials`.
        """
        shown = [trials.stimulus[rows[0]] for rows in targets]
        stimuli, truth = np.unique(shown, return_inverse=True)
        stimulus_of = {row: own for own, rows in zip(truth, targets, strict=True) for row in rows}
        categories = _categories(trials, train, stimulus_of)
        test_images = images[stimuli]

        liken = judge(test_images)
        likeness = dependence.centred_likeness(liken(test_images))
        adjacency = timing.adjacency(trials, stimulus_of)
        groups = within_category = dependence.independent_groups(likeness, adjacency)
        if categories is not None:
            # Blocks of one category need not cost their stimuli's independence within the block.
            same = categories[:, None] == categories
            if dependence.serial_dependence(likeness, adjacency, same) < dependence.CLEAR:
                within_category = dependence.look_alikes(likeness)
            groups = dependence.with_blocks(groups, same, adjacency)

        controls = timing.time_controls(trials, images, train, targets, truth, liken)
        return cls(
            stimuli, truth, categories, _appearance(test_images), groups, within_category, controls
        )

    def per_stimulus(self, values: Array) -> Array:
        """Means (stimuli, ...) over the targets of each stimulus, of `values` (targets, ...)."""
        return dependence.group_means(values, self.truth)

    def coarse_properties(self) -> tuple[Array, Array]:
        """The appearance (groups, 4) and category (groups,) of `groups_within_category`."""
        groups = self.groups_within_category
        categories = np.zeros_like(groups) if self.categories is None else self.categories
        return dependence.group_means(self.appearance, groups), _commonest(categories, groups)

    def shuffled(self, seed: int) -> Array | None:
        """(targets,): for each, one of another group, or else of another stimulus, if any is."""
        groups = self.groups if self.groups.any() else np.arange(len(self.stimuli))
        if not groups.any():
            return None
        rng, own = np.random.default_rng(seed), groups[self.truth]
        return np.array([rng.choice(np.flatnonzero(own != group)) for group in own])
