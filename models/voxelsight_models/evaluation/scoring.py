"""Scoring sets of pictures against the stimuli, with one pass of each network over each picture."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from voxelsight.schemas.steps import Monitor
from voxelsight_data.dataset import Array
from voxelsight_models.evaluation.metrics import Family, Features, Metric, judge
from voxelsight_models.training.compute import Compute

Scores = dict[str, Array]  # by metric: (pairs,) if paired, (pairs, stimuli) similarities if two-way


@dataclass(frozen=True)
class Pairing:
    """Which picture is set against which stimulus."""

    pictures: Array  # (pairs,), rows of a set's pictures
    stimuli: Array  # (pairs,), rows of the stimuli

    def among(self, start: int, stop: int) -> tuple[Array, "Pairing"]:
        """The places of the pairs whose picture is in that range, and those pairs within it."""
        places = np.flatnonzero((self.pictures >= start) & (self.pictures < stop))
        return places, Pairing(self.pictures[places] - start, self.stimuli[places])


@dataclass(frozen=True)
class PictureSet[KeyT]:
    """Pictures, and every way in which they are paired with the stimuli."""

    pictures: Array  # (pictures, size, size, 3) uint8
    pairings: Mapping[KeyT, Pairing]


class _Scorer:
    """One family's network, with its features of the stimuli."""

    def __init__(self, family: Family, stimuli: Array, compute: Compute) -> None:
        self.family, self.compute, self.embed = family, compute, family.load(compute)
        batches = [features for _, features in self.batches(stimuli)]
        self.stimuli = [torch.cat(parts) for parts in zip(*batches, strict=True)]

    def batches(self, pictures: Array) -> Iterator[tuple[int, Features]]:
        """The first row of each batch, and the batch's features."""
        for start in range(0, len(pictures), self.family.batch):
            batch = pictures[start : start + self.family.batch]
            yield start, self.embed(self.compute.pictures(batch))

    def measure[KeyT](
        self, metric: Metric, features: Features, pairings: Mapping[KeyT, Pairing]
    ) -> dict[KeyT, Tensor]:
        """Each pairing's values, for the pictures that have those `features`."""
        made, true = features[metric.feature], self.stimuli[metric.feature]
        if metric.kind == "two-way":
            similarity = metric.measure(made, true)
            return {key: similarity[pairs.pictures] for key, pairs in pairings.items()}
        return {
            key: metric.measure(made[pairs.pictures], true[pairs.stimuli])
            for key, pairs in pairings.items()
        }

    def score[KeyT](
        self, given: PictureSet[KeyT], on_batch: Callable[[], None]
    ) -> dict[KeyT, Scores]:
        """Each pairing's scores on this family's metrics."""
        scores = {key: self._blank(len(pairs.pictures)) for key, pairs in given.pairings.items()}
        for start, features in self.batches(given.pictures):
            on_batch()
            places, pairings = {}, {}
            for key, pairing in given.pairings.items():
                found, pairs = pairing.among(start, start + self.family.batch)
                if len(found):
                    places[key], pairings[key] = found, pairs
            for metric in self.family.metrics:
                for key, values in self.measure(metric, features, pairings).items():
                    scores[key][metric.name][places[key]] = values.cpu().numpy()
        return scores

    def _blank(self, pairs: int) -> Scores:
        shapes = {"paired": (pairs,), "two-way": (pairs, len(self.stimuli[0]))}
        return {metric.name: np.empty(shapes[metric.kind]) for metric in self.family.metrics}


@torch.no_grad()
def score[KeyT](
    sets: Sequence[PictureSet[KeyT]],
    stimuli: Array,
    families: list[Family],
    compute: Compute,
    monitor: Monitor,
) -> dict[KeyT, Scores]:
    """The scores of every pairing, by its key. `stimuli` is (stimuli, size, size, 3) uint8.

    Families take turns, so that one network and one set of the stimuli's features is held at once.
    """
    scores: dict[KeyT, Scores] = {key: {} for given in sets for key in given.pairings}
    for families_done, family in enumerate(families):
        scorer = _Scorer(family, stimuli, compute)
        for sets_done, given in enumerate(sets):
            fraction = (families_done + sets_done / len(sets)) / len(families)
            on_batch = partial(monitor.progress, fraction, "scoring pictures")
            for key, found in scorer.score(given, on_batch).items():
                scores[key] |= found
        del scorer
    return scores


def judged_features(images: Array, compute: Compute) -> Tensor:
    """(images, features): unit vectors whose dot products are the headline's similarities."""
    embed = judge.load(compute, (judge.HEADLINE_BLOCK,))
    return compute.map(lambda pictures: embed(pictures)[0], images, judge.RESOLUTION)


def likeness_to(stimuli: Array, compute: Compute) -> Callable[[Array], Array]:
    """A function from pictures to their judged similarities (pictures, stimuli).

    Both are (n, size, size, 3) uint8. The judge looks at the stimuli once, however often it is
    asked.
    """
    true = judged_features(stimuli, compute)

    def likeness(pictures: Array) -> Array:
        if pictures is stimuli:
            return (true @ true.T).cpu().numpy()
        pieces = np.array_split(pictures, 1 + len(pictures) // 1000)
        similarities = [judged_features(piece, compute) @ true.T for piece in pieces]
        return torch.cat(similarities).cpu().numpy()

    return likeness
