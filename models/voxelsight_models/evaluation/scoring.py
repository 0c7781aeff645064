"""Scoring sets of pictures against the stimuli, with one pass of each network over each picture."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from voxelsight.schemas.steps import Monitor
from voxelsight_data.dataset import Array
from voxelsight_models.evaluation.metrics import Family, judge
from voxelsight_models.training.compute import Compute, exact_compute

Scores = dict[str, Array]  # by metric: (pairs,) if paired, (pairs, stimuli) similarities if two-way


@dataclass(frozen=True)
class Pairing:
    """Pairs of a picture and a stimulus. Several pairings may share one array of pictures."""

    pictures: Array  # (pictures, side, side, 3) uint8
    shown: Array  # (pairs,), rows of `pictures`
    truth: Array  # (pairs,), rows of the stimuli


@torch.no_grad()
def score(
    pairings: list[Pairing],
    stimuli: Array,
    families: list[Family],
    compute: Compute,
    monitor: Monitor,
) -> list[Scores]:
    results: list[Scores] = [{} for _ in pairings]
    arrays = {id(pairing.pictures): pairing.pictures for pairing in pairings}.values()
    for done, family in enumerate(families):
        embed, step = family.load(compute), family.batch
        batches = (
            embed(compute.pictures(stimuli[i : i + step])) for i in range(0, len(stimuli), step)
        )
        true = [torch.cat(parts) for parts in zip(*batches, strict=True)]
        for place, pictures in enumerate(arrays):
            for start in range(0, len(pictures), step):
                monitor.progress((done + place / len(arrays)) / len(families), "scoring pictures")
                made = embed(compute.pictures(pictures[start : start + step]))
                for metric in family.metrics:
                    ours, theirs = made[metric.feature], true[metric.feature]
                    matrix = metric.measure(ours, theirs) if metric.kind == "two-way" else None
                    for pairing, scores in zip(pairings, results, strict=True):
                        here = (pairing.shown >= start) & (pairing.shown < start + step)
                        if pairing.pictures is not pictures or not here.any():
                            continue
                        rows = pairing.shown[here] - start
                        values = (
                            metric.measure(ours[rows], theirs[pairing.truth[here]])
                            if matrix is None
                            else matrix[rows]
                        )
                        scores.setdefault(metric.name, np.empty((len(here), *values.shape[1:])))[
                            here
                        ] = values.cpu().numpy()
    return results


def judged_features(images: Array) -> Tensor:
    """(images, features): unit vectors whose dot products are the headline's similarities."""
    compute = exact_compute()
    embed = judge.load(compute, (judge.HEADLINE_BLOCK,))
    return compute.map(lambda pictures: embed(pictures)[0], images, judge.SIDE)


def likeness_to(stimuli: Array) -> Callable[[Array], Array]:
    """A function from pictures to their judged similarities (pictures, stimuli).

    Both are (n, side, side, 3) uint8. The judge looks at the stimuli once, however often it is
    asked.
    """
    true = judged_features(stimuli)

    def likeness(pictures: Array) -> Array:
        if pictures is stimuli:
            return (true @ true.T).cpu().numpy()
        pieces = np.array_split(pictures, 1 + len(pictures) // 1000)
        return torch.cat([judged_features(piece) @ true.T for piece in pieces]).cpu().numpy()

    return likeness
