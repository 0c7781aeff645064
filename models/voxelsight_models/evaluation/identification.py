"""Identification: whether a picture is more like its own stimulus than like the others."""

import numpy as np
from scipy import stats

from voxelsight_data.dataset import Array


def _rivals(similarity: Array, truth: Array, allowed: Array | None) -> tuple[Array, Array, Array]:
    """For each row: how many other stimuli its own beats, ties with, and meets."""
    own = np.take_along_axis(similarity, truth[:, None], 1)
    rivals: Array = np.arange(similarity.shape[1]) != truth[:, None]
    rivals = rivals if allowed is None else rivals & allowed
    return (
        ((similarity < own) & rivals).sum(1),
        ((similarity == own) & rivals).sum(1),
        rivals.sum(1),
    )


def two_way(similarity: Array, truth: Array, allowed: Array | None = None) -> Array:
    """The share of other stimuli that each picture is less like than its own. A tie counts half.

    `similarity` and `allowed` are (pictures, stimuli). NaN where a picture has no rival.
    """
    beaten, tied, met = _rivals(similarity, truth, allowed)
    return np.asarray((beaten + tied / 2) / np.where(met, met, np.nan))


def n_way(similarity: Array, truth: Array, n: int) -> Array:
    """(pictures,): the exact chance of beating n - 1 random other stimuli. Ties break at random.

    `similarity` is (pictures, stimuli), and `truth` (pictures,) gives each one's own column.
    """
    beaten, tied, _ = _rivals(similarity, truth, None)
    others = similarity.shape[1] - 1
    # For each number of stimuli that rank lower, the chance that every rival is one of them.
    wins = stats.hypergeom.pmf(n - 1, others, np.arange(others + 1), n - 1)
    # A tie makes each rank from `beaten` to `beaten + tied` equally likely.
    summed = np.concatenate([[0], np.cumsum(wins)])
    return np.asarray((summed[beaten + tied + 1] - summed[beaten]) / (tied + 1))
