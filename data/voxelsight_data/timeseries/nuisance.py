"""The time courses that a run's voxels share, and that are not responses to its events.

Voxels that see the same images also share their signal. So the components come from the voxels
that respond least, and are dropped if the voxels that respond have more of them, or if they
follow the events.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from voxelsight_data.dataset import Array
from voxelsight_data.timeseries.noise import Noise, typical_spectrum
from voxelsight_data.timeseries.staging import StagedRun

FEWEST_VOXELS = 40  # that a covariance is taken from
MOST_COMPONENTS = 20
CAUTION = 2.0  # a few voxels carry a confound far more strongly than the average voxel does
MARGIN = 1.1  # over what chance gives, in each test of a component


@dataclass(frozen=True)
class Nuisance:
    columns: Array  # (coefficients, columns), in units of a voxel's own noise
    components: int  # how many of them came from the data
    spectrum: Array  # of what they leave in a typical voxel


def _without(rows: Array, basis: Array) -> Array:
    basis = basis.astype(rows.dtype)
    return np.asarray(rows - rows @ basis @ basis.T)


def _loadings(rows: Array, basis: Array, freedom: int) -> Array:
    """(voxels, columns): `rows` along an orthonormal `basis`, in deviations of what it leaves."""
    loadings, energy = rows @ basis.astype(rows.dtype), np.einsum("vc,vc->v", rows, rows)
    left = np.maximum(energy - np.square(loadings).sum(1), 1e-5 * energy) + 1e-30
    return np.asarray(loadings / np.sqrt(left / (freedom - basis.shape[1]))[:, None], float)


def _components(voxels: Array, freedom: int) -> Array:
    """The principal components (coefficients, components) that independent voxels would lack."""
    most = min(MOST_COMPONENTS, freedom // 4, len(voxels) // 4)
    length = voxels.shape[1]
    if len(voxels) < FEWEST_VOXELS or not most:
        return np.zeros((length, 0))
    unit = voxels / (np.linalg.norm(voxels, axis=1, keepdims=True) + 1e-30)
    covariance = unit.T @ unit
    values, vectors = linalg.eigh(covariance, subset_by_index=(length - most, length - 1))
    values, vectors = values[::-1], vectors[:, ::-1]
    rest = (np.trace(covariance) - np.cumsum(values) + values) / (freedom - np.arange(most))
    edge = MARGIN * (1 + np.sqrt(freedom / len(voxels))) ** 2  # Marchenko and Pastur's
    strong = np.logical_and.accumulate(values > edge * np.maximum(rest, 1e-5 * values[0]))
    return np.asarray(vectors[:, strong], float)


def _excess(loadings: Array) -> Array:
    """A square root (directions, columns) of the covariance that `loadings` (voxels, directions)
    have beyond independent noise of unit variance.
    """
    values, vectors = np.linalg.eigh(loadings.T @ loadings / max(len(loadings), 1))
    strong = values > (1 + np.sqrt(loadings.shape[1] / max(len(loadings), 1))) ** 2
    return np.asarray(vectors[:, strong] * np.sqrt(values[strong] - 1))


def _common_to_both(pool: Array, responders: Array) -> Array:
    """The part of the pool's excess that is no stronger in the voxels that respond."""
    excess = _excess(pool)
    if len(responders) < FEWEST_VOXELS or not excess.size:
        return excess
    unmix = np.linalg.pinv(excess)
    theirs = responders.T @ responders / len(responders) - np.eye(len(excess))
    ratios, vectors = np.linalg.eigh(unmix @ theirs @ unmix.T)
    chance = (1 + np.sqrt(len(ratios) * (1 / len(pool) + 1 / len(responders)))) ** 2
    return np.asarray(excess @ vectors[:, ratios < MARGIN * chance])


def _unexplained(columns: Array, regressors: Array) -> Array:
    """The products (columns, columns) of what a light ridge on `regressors` leaves of `columns`."""
    gram, products = regressors @ regressors.T, regressors @ columns
    penalty = (0.03 * np.trace(gram) / len(gram) + 1e-12) * np.eye(len(gram))
    return np.asarray(columns.T @ columns - products.T @ np.linalg.solve(gram + penalty, products))


def _not_locked(columns: Array, events: Array, decoys: Array) -> Array:
    """`columns` less the mixtures of them that the events explain far better than decoys do."""
    if not columns.size:
        return columns
    ratios, mixtures = linalg.eigh(_unexplained(columns, events), _unexplained(columns, decoys))
    # Noise favours the decoys as often as the events, so the other end shows what chance does.
    locked = ratios < 1 / (MARGIN * max(ratios.max(), 1.25))
    return columns @ linalg.null_space(mixtures[:, locked].T) if locked.any() else columns


def all_shared(run: StagedRun, sample: Array) -> Nuisance:
    """Whatever a `sample` (voxels, coefficients) shares, signal or not."""
    # Shared noise is slow, and so hides in the spectrum until it has been taken out once.
    some = sample[:: len(sample) // 500 + 1]
    spectrum = typical_spectrum(_without(some, _components(some, run.freedom)[:, :5]))
    noise = Noise.of(spectrum, run.drift)
    voxels = noise.whiten(sample[:: len(sample) // 1200 + 1])
    components = _components(voxels, run.freedom)
    columns = components @ _excess(_loadings(voxels, components, run.freedom))
    return Nuisance(columns / noise.weights[:, None], columns.shape[1], spectrum)


def find_nuisance(
    run: StagedRun, spectrum: Array, sample: Array, strength: Array, events: Array, decoys: Array
) -> Nuisance:
    """The noise components of a `sample` (voxels, coefficients), and the confounds that it has.

    `strength` is the |z| of each voxel's mean response. `events` are the run's regressors
    (events, coefficients), and `decoys` those of events midway between them.
    """
    in_pool = strength <= np.clip(np.median(strength), 1.5, 2.5)
    responds = strength > max(np.quantile(strength, 0.8), 2.5)
    noise = Noise.of(spectrum, run.drift)
    voxels = noise.whiten(sample)
    components = _components(voxels[in_pool], run.freedom)
    count = components.shape[1]
    left = _without(noise.whiten(run.confounds.T), components).T
    directions, sizes, _ = np.linalg.svd(left, full_matrices=False)
    distinct = sizes > 1e-4 * np.sqrt(len(spectrum))  # each confound has unit variance
    confounds = directions[:, distinct][:, : (run.freedom - count) // 2]
    loadings = _loadings(voxels, np.hstack([components, confounds]), run.freedom)
    shared = components @ _common_to_both(loadings[in_pool, :count], loadings[responds, :count])
    shared = _not_locked(shared, noise.whiten(events), noise.whiten(decoys))
    columns = np.hstack([shared, CAUTION * confounds @ _excess(loadings[:, count:])])
    return Nuisance(columns / noise.weights[:, None], shared.shape[1], spectrum)
