"""Permutation tests of whether pictures match their own stimuli.

`similarity` is (stimuli, stimuli): how like each stimulus's picture (row) is to each stimulus.
"""

import math

import numpy as np
from scipy import linalg, special
from scipy.spatial.distance import cdist

from voxelsight_data.dataset import Array

MAX_CURVES = 250


def smooth_curves(properties: Array, count: int) -> Array:
    """(stimuli, at most `count`): the smoothest functions of `properties` (stimuli, properties).

    They are the leading eigenvectors of a wide Gaussian kernel. The judge sees colour far from
    linearly, so a straight line would leave some of it to pass for the image.
    """
    distances = cdist(properties, properties, "sqeuclidean")
    kernel = np.exp(-distances / (2 * distances.mean() or 1))
    kernel += kernel.mean() - kernel.mean(0) - kernel.mean(1, keepdims=True)
    strengths, curves = np.linalg.eigh(kernel)  # the strongest last
    count = min(count, MAX_CURVES, int(np.sum(strengths > 1e-11)))
    return curves[:, len(strengths) - count :]


def log_orderings(strata: Array) -> float:
    """The logarithm of the number of ways to permute within `strata` (stimuli,)."""
    return float(special.gammaln(np.bincount(strata) + 1).sum())


def shuffle_within(strata: Array, rng: np.random.Generator) -> Array:
    """A permutation (stimuli,) that moves each stimulus only within its stratum."""
    order = np.empty(len(strata), int)
    order[np.argsort(strata, kind="stable")] = np.lexsort((rng.random(len(strata)), strata))
    return order


def permutation_p(similarity: Array, strata: Array, covariates: Array, resamples: int) -> float:
    """How often pictures match this well when they are swapped within `strata` (stimuli,).

    What the strata and the `covariates` (stimuli, properties) explain is first taken out of both
    the pictures and the stimuli, as Freedman and Lane do. Every picture then has the same weight.
    """
    explained = linalg.orth(np.hstack([np.eye(strata.max() + 1)[strata], covariates]), 1e-6)
    residual = similarity - explained @ (explained.T @ similarity)
    residual -= residual @ explained @ explained.T
    # Equal pictures leave only rounding, which must not be scaled up into evidence.
    residual /= np.linalg.norm(residual, axis=1, keepdims=True).clip(1e-5)
    # The true pairing varies in fewer directions than a permuted one, and so by more.
    free, permuted = len(strata) - explained.shape[1], len(strata) - (strata.max() + 1)
    observed = residual.trace() * math.sqrt(free / max(permuted, 1))
    pictures, rng = np.arange(len(strata)), np.random.default_rng(0)
    null = [residual[pictures, shuffle_within(strata, rng)].sum() for _ in range(resamples)]
    return float((1 + np.sum(np.array(null) >= observed - 1e-6)) / (1 + resamples))
