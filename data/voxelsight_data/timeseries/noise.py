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
FEWEST_IN_POOL = 40  # voxels; with fewer, there are no components
MOST_COMPONENTS = 20
CAUTION = 4.0  # some voxels carry a nuisance far more strongly than the average voxel does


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
        return np.asarray(weighted - (weighted @ basis * shrinkage) @ basis.T)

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


@dataclass(frozen=True)
class Nuisance:
    columns: Array  # (coefficients, columns), in units of a voxel's own noise
    components: int  # how many of them came from the data
    spectrum: Array  # of what they leave in a typical voxel


def _without(rows: Array, basis: Array) -> Array:
    basis = basis.astype(rows.dtype)
    return np.asarray(rows - rows @ basis @ basis.T)


def _unit(rows: Array, residuals: Array, freedom: int) -> Array:
    """`rows`, each in units of its residuals' standard deviation."""
    energy = np.square(residuals).sum(1) + 1e-6 * np.square(rows).sum(1) + 1e-30
    return np.asarray(rows / np.sqrt(energy / freedom)[:, None])


def _components(pool: Array, freedom: int) -> Array:
    """The whitened pool's principal components that independent voxels would not have."""
    pool = _unit(pool, pool, freedom)
    values, vectors = np.linalg.eigh((pool.T @ pool).astype(float) / len(pool))
    values, vectors = values[::-1], vectors[:, ::-1]
    edge = 1.1 * (1 + np.sqrt(freedom / len(pool))) ** 2  # Marchenko and Pastur's, with a margin
    count, most = 0, min(MOST_COMPONENTS, freedom // 4, len(pool) // 4)
    while count < most and values[count] > edge * values[count:].sum() / (freedom - count):
        count += 1
    return np.asarray(vectors[:, :count])


def _sized(basis: Array, voxels: Array, residuals: Array, freedom: int) -> Array:
    """Columns within `basis` whose outer product is the voxels' excess covariance there."""
    loadings = _unit(voxels, residuals, freedom) @ basis
    values, vectors = np.linalg.eigh(loadings.T @ loadings / len(voxels))
    chance = (1 + np.sqrt(basis.shape[1] / len(voxels))) ** 2
    strong = values > chance
    return np.asarray(basis @ vectors[:, strong] * np.sqrt(CAUTION * (values[strong] - 1)))


def find_nuisance(run: StagedRun, sample: Array, in_pool: Array) -> Nuisance:
    """From a `sample` (voxels, coefficients), of which `in_pool` marks those that respond least."""
    spectrum, components = typical_spectrum(sample), run.drift[:, :0]
    if in_pool.sum() >= FEWEST_IN_POOL:
        # Shared noise is slow, and so hides in the spectrum until it has been taken out once.
        pool = sample[in_pool]
        spectrum = typical_spectrum(_without(pool, _components(pool, run.freedom)[:, :5]))
    noise = Noise.of(spectrum, run.drift)
    voxels = noise.whiten(sample)
    if in_pool.sum() >= FEWEST_IN_POOL:
        components = _components(voxels[in_pool], run.freedom)
    left = _without(noise.whiten(run.confounds.T), components).T
    directions, sizes, _ = np.linalg.svd(left, full_matrices=False)
    distinct = sizes > 1e-4 * np.sqrt(len(spectrum))  # each confound has unit variance
    confounds = directions[:, distinct][:, : (run.freedom - components.shape[1]) // 2]
    residuals = _without(voxels, np.hstack([components, confounds]))
    freedom = run.freedom - components.shape[1] - confounds.shape[1]
    columns = [_sized(confounds, voxels, residuals, freedom)]
    if components.size:
        columns.append(_sized(components, voxels[in_pool], residuals[in_pool], freedom))
    return Nuisance(np.hstack(columns) / noise.weights[:, None], components.shape[1], spectrum)
