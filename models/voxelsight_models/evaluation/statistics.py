"""Identification, intervals and permutation tests. The unit is always the stimulus."""

import numpy as np
from scipy.special import comb
from scipy.stats import rankdata

from voxelsight_data.dataset import Array


def _rivals(similarity: Array, truth: Array, allowed: Array | None) -> tuple[Array, Array, Array]:
    """For each row: how many other stimuli its own beats, ties with, and meets."""
    own = np.take_along_axis(similarity, truth[:, None], 1)
    rivals = np.arange(similarity.shape[1]) != truth[:, None]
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
    """The exact chance of beating n - 1 random other stimuli, with ties broken at random."""
    beaten, tied, _ = _rivals(similarity, truth, None)
    others = similarity.shape[1] - 1
    below = np.concatenate(
        [[0], np.cumsum(comb(np.arange(others + 1), n - 1) / comb(others, n - 1))]
    )
    return np.asarray((below[beaten + tied + 1] - below[beaten]) / (tied + 1))


def per_stimulus(values: Array, truth: Array) -> Array:
    """Means over the pictures of each stimulus, along the first axis."""
    return np.stack([values[truth == stimulus].mean(0) for stimulus in np.unique(truth)])


def estimate(values: Array, resamples: int) -> dict[str, float] | None:
    """The mean over stimuli, and its 95 % bootstrap interval."""
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    means = values[
        np.random.default_rng(0).integers(len(values), size=(resamples, len(values)))
    ].mean(1)
    low, high = np.quantile(means, [0.025, 0.975])
    return {"mean": float(values.mean()), "low": float(low), "high": float(high)}


def shuffle_within(blocks: Array, rng: np.random.Generator) -> Array:
    """A permutation that moves each item only within its block."""
    order = np.empty(len(blocks), int)
    order[np.argsort(blocks, kind="stable")] = np.lexsort((rng.random(len(blocks)), blocks))
    return order


def permutation_p(similarity: Array, truth: Array, blocks: Array, resamples: int) -> float:
    """How often two-way identification is this high when stimuli swap labels within their block."""
    wins = per_stimulus(rankdata(similarity, axis=1), truth)  # (true stimuli, assumed stimuli)
    stimuli, rng = np.arange(len(wins)), np.random.default_rng(0)
    null = np.array([wins[stimuli, shuffle_within(blocks, rng)].sum() for _ in range(resamples)])
    return float((1 + (null >= wins.trace() - 1e-9).sum()) / (1 + resamples))
