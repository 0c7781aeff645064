"""How well responses predict what their images look like, which tells a right pairing."""

import numpy as np

from voxelsight_data.dataset import Array

CHECK_TRIALS, CHECK_VOXELS = 800, 4000
CONVINCING = 3.0  # standard errors


def looks_of(grey: Array) -> Array:
    """Brightness and edges on a grid of 8 by 8, as (images, 192), from (images, size, size)."""
    grey, cell = grey.astype(np.float32), grey.shape[1] // 8
    maps = [grey, *(np.abs(np.gradient(grey, axis=axis)) for axis in (1, 2))]
    looks = np.hstack([m.reshape(-1, 8, cell, 8, cell).mean((2, 4)).reshape(-1, 64) for m in maps])
    scaled: Array = (looks - looks.mean(0)) / (looks.std(0) + 0.1)
    return scaled


def standardised(responses: Array, sessions: Array) -> Array:
    """(trials, voxels) as z-scores, without each session's offset."""
    responses = responses.astype(np.float64)
    for session in np.unique(sessions):
        responses[sessions == session] -= responses[sessions == session].mean(0)
    scaled: Array = responses / (responses.std(0) + 1e-30)
    return scaled.astype(np.float32)


def predictability(
    responses: Array, looks: Array, stimuli: Array, scored: int | None = None
) -> float:
    """How far above chance, in standard errors, ridge predicts `looks` of held-out stimuli.

    Only the first `scored` trials count, though all of them train.
    """
    kernel = responses @ responses.T
    predicted = np.empty_like(looks)
    folds = np.unique(stimuli, return_inverse=True)[1] % 5
    penalty = kernel.diagonal().mean() or 1
    for held in (folds == fold for fold in np.unique(folds)):
        system = kernel[np.ix_(~held, ~held)] + penalty * np.eye((~held).sum(), dtype=np.float32)
        predicted[held] = kernel[np.ix_(held, ~held)] @ np.linalg.solve(
            system, looks[~held] - looks[~held].mean(0)
        )
        predicted[held] -= predicted[held].mean(0)
    predicted, looks = predicted[:scored], looks[:scored]
    matches = predicted @ (looks - looks.mean(0)).T
    return float(matches.trace() / np.sqrt(2 * np.square(matches).sum() / len(looks) + 1e-12))


def is_far_better(score: float, other: float) -> bool:
    """Whether one `predictability` is well above chance, and over twice the other."""
    return score > max(CONVINCING + 1, 2 * other)
