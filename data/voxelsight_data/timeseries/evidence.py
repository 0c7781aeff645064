"""The marginal likelihood of a voxel's time series, and its responses' posterior mean.

With X the events' regressors under one shape, and J saying which mean each event shares,

    y = X (J means + deviations) + noise
    deviations ~ N(0, variance * spread^2 I),  means ~ N(0, variance * (1 + 4 spread^2) I)

The posterior mean of the deviations is ridge regression with the penalty 1 / spread^2. One
eigendecomposition X' P X = V diag(gains) V' for each run and shape serves every spread and voxel.
"""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from voxelsight_data.dataset import Array
from voxelsight_data.timeseries.noise import Noise

# How much trials differ, in standard deviations of the noise.
SPREADS = np.array([0, 0.08, 0.15, 0.25, 0.4, 0.6, 0.9, 1.5, 3, 8, 30])
RATIOS = SPREADS**2
MEAN_RATIOS = 1 + 4 * RATIOS


@dataclass(frozen=True)
class Decomposition:
    """One run's regressors under some shapes and one noise model."""

    noise: Noise
    gains: Array  # (shapes, modes)
    vectors: Array  # (shapes, events, modes): V
    projector: Array  # (shapes, modes, coefficients) float32: V' X' P
    means: Array  # (shapes, modes, means): V' J

    @classmethod
    def of(cls, regressors: Array, membership: Array, noise: Noise) -> "Decomposition":
        """`regressors` is (shapes, events, coefficients), and `membership` (events, means)."""
        solved = noise.solve(regressors)
        gains, vectors = np.linalg.eigh(solved @ regressors.mT)
        modes = slice(-min(regressors.shape[1:]), None)
        gains, vectors = gains[:, modes].clip(0), vectors[..., modes]
        projector = (vectors.mT @ solved).astype(np.float32)
        return cls(noise, gains, vectors, projector, vectors.mT @ membership)

    def solver(self) -> "Solver":
        parts = (self.gains, self.vectors, self.projector, self.means)
        return Solver(*(part.astype(np.float32, copy=False) for part in parts))


@dataclass(frozen=True)
class Solver:
    """What the responses need of a `Decomposition`, as float32. It waits on disk until then."""

    gains: Array
    vectors: Array
    projector: Array
    means: Array

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            for part in vars(self).values():
                np.save(file, part)

    @classmethod
    def load(cls, path: Path) -> "Solver":
        with path.open("rb") as file:
            return cls(*(np.load(file) for _ in fields(cls)))

    def deviations(self, shape: int, rows: Array, means: Array, spreads: Array) -> Array:
        """(voxels, events), given the voxels' `rows`, `means` (voxels, means) and `spreads`."""
        gains, penalties = self.gains[shape], spreads[:, None].astype(np.float32) ** -2
        expected = means.astype(np.float32) @ self.means[shape].T * gains
        left = rows @ self.projector[shape].T - expected
        return np.asarray(left / (penalties + gains) @ self.vectors[shape].T)


@dataclass(frozen=True)
class Fit:
    """Some voxels under each shape and spread. Log likelihoods share one unknown constant."""

    log_likelihood: Array  # (shapes, spreads, voxels)
    silent: Array  # (voxels,) the log likelihood of no response at all
    means: Array  # (shapes, spreads, means, voxels), posterior means
    z: Array  # (shapes, spreads, voxels) the trials' mean, over its standard error
    explained: Array  # (shapes, spreads, voxels) the events' share of the whitened variance


class Evidence:
    """The sums over runs that the likelihood needs, for voxels that share a noise spectrum."""

    def __init__(self, voxels: int, shapes: int, means: int) -> None:
        grid = (shapes, len(SPREADS))
        self.energy = np.zeros(voxels)  # y P y
        self.absorbed = np.zeros((*grid, voxels), np.float32)  # of that, by the deviations
        self.scores = np.zeros((*grid, means, voxels), np.float32)
        self.precision = np.zeros((*grid, means, means))
        self.log_determinant = np.zeros(grid)
        self.total_gain = np.zeros(shapes)
        self.freedom = 0

    def begin_run(self, run: Decomposition, freedom: int) -> None:
        gains = run.gains[:, None]
        kept = 1 / (1 + RATIOS[:, None] * gains)  # (shapes, spreads, modes)
        weighted = kept[:, :, None] * run.means.mT[:, None]
        self.precision += (weighted * gains[:, None]) @ run.means[:, None]
        self.log_determinant += run.noise.log_determinant - np.log(kept).sum(2)
        self.total_gain += run.gains.sum(1)
        self.freedom += freedom
        self._run = run
        self._absorbing = (RATIOS[:, None] * kept).astype(np.float32)
        self._scoring = weighted.reshape(len(kept), -1, kept.shape[2]).astype(np.float32)

    def add(self, voxels: slice, rows: Array, squares: Array) -> None:
        """Add the current run's `rows` (voxels, coefficients), given their `squares`."""
        projector = self._run.projector
        modes = (projector.reshape(-1, rows.shape[1]) @ rows.T).reshape(*projector.shape[:2], -1)
        self.energy[voxels] += self._run.noise.energy(rows, squares)
        self.scores[..., voxels] += (self._scoring @ modes).reshape(*self.scores.shape[:3], -1)
        self.absorbed[..., voxels] += self._absorbing @ np.square(modes, out=modes)

    def fit(self, voxels: slice | Array) -> Fit:
        """The noise's variance is integrated out, under a prior that is flat in its logarithm."""
        identity = np.eye(self.precision.shape[-1])
        precision = self.precision + identity / MEAN_RATIOS[:, None, None]
        covariance = np.linalg.inv(precision)
        scores, energy = self.scores[..., voxels], self.energy[voxels].clip(1e-30)
        means = covariance @ scores
        residual = energy - self.absorbed[..., voxels] - (means * scores).sum(2)
        variance = np.maximum(residual, 1e-6 * energy) / self.freedom
        volume = np.linalg.slogdet(precision * MEAN_RATIOS[:, None, None])[1] + self.log_determinant
        log_likelihood = -(volume[..., None] + self.freedom * np.log(variance)) / 2
        silent = -(self.log_determinant[0, 0] + self.freedom * np.log(energy / self.freedom)) / 2
        signal = (means * (self.precision[:, :1] @ means)).sum(2) / variance
        signal += (self.total_gain[:, None] * RATIOS)[..., None]
        z = means[:, :, 0] / np.sqrt(covariance[:, :, :1, 0] * variance)
        return Fit(log_likelihood, silent, means, z, signal / (signal + self.freedom))
