"""A run's noise: a spectrum for each voxel, and nuisance time courses that voxels share.

In the cosine basis, a voxel's noise has the covariance

    variance * (diag(spectrum) + nuisance @ nuisance.T)

and any amount of drift. Each column of `nuisance` is as large as that time course is in the
voxels. A strong one is therefore removed as a regressor would remove it, and a confound that
explains nothing takes no signal with it.
"""

from dataclasses import dataclass

import numpy as np

from voxelsight_data.dataset import Array
from voxelsight_data.timeseries.staging import StagedRun

# White noise plus an AR(1) process: that one's correlation over 2 s, and its share of the variance.
SPECTRA = [
    (0.0, 1.0), (0.1, 1.0), (0.2, 1.0), (0.32, 1.0), (0.45, 1.0), (0.6, 1.0), (0.8, 1.0),
    (0.02, 1.0), (0.6, 0.35), (0.75, 0.6),
]  # fmt: skip


def autoregressive(correlation: float, length: int) -> Array:
    """The spectrum (coefficients,) of an AR(1) process of unit variance."""
    angles = np.pi * np.arange(length) / length
    return np.asarray(
        (1 - correlation**2) / (1 + correlation**2 - 2 * correlation * np.cos(angles))
    )


def library_spectrum(index: int, run: StagedRun) -> Array:
    correlation, share = SPECTRA[index]
    return 1 - share + share * autoregressive(correlation ** (run.tr / 2), len(run.times))


def typical_spectrum(voxels: Array) -> Array:
    """The AR(1) spectrum of the median of `voxels` (voxels, coefficients)."""
    power, length = np.square(voxels), voxels.shape[1]
    lagged = power @ np.cos(np.pi * np.arange(length) / length) / power.sum(1).clip(1e-30)
    return autoregressive(float(np.clip(np.median(lagged), 0, 0.9)), length)


@dataclass(frozen=True)
class Noise:
    """The inverse covariance P = W (I - basis @ diag(removed) @ basis.T) W, with W diagonal."""

    weights: Array  # (coefficients,)
    basis: Array  # (coefficients, columns), orthonormal
    removed: Array  # (columns,) 1 for drift, and less for nuisance
    log_determinant: float  # of the covariance, as restricted likelihood counts it

    @classmethod
    def of(cls, spectrum: Array, drift: Array, nuisance: Array | None = None) -> "Noise":
        weights = spectrum**-0.5
        fixed, triangle = np.linalg.qr(drift * weights[:, None])
        random = (drift[:, :0] if nuisance is None else nuisance) * weights[:, None]
        shared, sizes, _ = np.linalg.svd(random - fixed @ (fixed.T @ random), full_matrices=False)
        removed = np.concatenate([np.ones(fixed.shape[1]), sizes**2 / (1 + sizes**2)])
        terms = (np.log(spectrum), np.log(np.diag(triangle) ** 2), np.log1p(sizes**2))
        return cls(weights, np.hstack([fixed, shared]), removed, sum(map(np.sum, terms)))

    def whiten(self, rows: Array) -> Array:
        """`rows` (..., coefficients) times a square root of P."""
        weighted, basis = rows * self.weights.astype(rows.dtype), self.basis.astype(rows.dtype)
        shrinkage = (1 - np.sqrt(1 - self.removed)).astype(rows.dtype)
        weighted -= (weighted @ basis * shrinkage) @ basis.T
        return np.asarray(weighted)

    def solve(self, rows: Array) -> Array:
        """`rows` (..., coefficients) times P."""
        weighted = rows * self.weights
        return np.asarray(
            (weighted - (weighted @ self.basis * self.removed) @ self.basis.T) * self.weights
        )

    def energy(self, rows: Array, squares: Array) -> Array:
        """y P y for each of `rows` (voxels, coefficients), given their `squares`."""
        shared = rows @ (self.basis * self.weights[:, None] * self.removed**0.5).astype(np.float32)
        total = squares @ np.square(self.weights, dtype=np.float32)
        return np.asarray(total - np.einsum("vc,vc->v", shared, shared))
