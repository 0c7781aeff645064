"""Each voxel's spectrum, shape and spread, under priors that are learnt from all the voxels.

One voxel says little about its own shape. How common each shape is in this brain says the rest.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from voxelsight_data.dataset import Array
from voxelsight_data.timeseries.design import DELAYS, shapes
from voxelsight_data.timeseries.evidence import SPREADS, Fit

MOST_SPECTRA = 3  # each costs a decomposition for every run and shape
ROUNDS = 25  # of expectation-maximisation
SHAPE_PRIOR = np.exp(-(((DELAYS - 5.25) / 1.5) ** 2) / 2)
SPREAD_PRIOR = 1 / (1 + SPREADS)
PRIOR_VOXELS = 10  # what those two are worth


def shortlist_spectra(log_likelihood: Array) -> Array:
    """The few spectra that together fit the voxels best, from (spectra, voxels)."""
    chosen: list[int] = []
    best = log_likelihood.min(0)
    for _ in range(MOST_SPECTRA):
        chosen.append(int(np.maximum(log_likelihood, best).sum(1).argmax()))
        best = log_likelihood[chosen].max(0)
    return np.unique(chosen)


def choose_spectra(log_likelihood: Array) -> Array:
    """Each voxel's likeliest row (voxels,) of (spectra, voxels), given how common each is."""
    likelihood = np.exp(log_likelihood - log_likelihood.max(0))
    shares = np.ones(len(likelihood))
    for _ in range(ROUNDS):
        shares *= likelihood @ (1 / (shares @ likelihood)) / likelihood.shape[1]
    return np.asarray((likelihood * shares[:, None]).argmax(0))


def over_spreads(fit: Fit) -> Array:
    """The log likelihood (voxels,) of a fit with one shape, whether or not a voxel responds."""
    weights = SPREAD_PRIOR[:, None] / SPREAD_PRIOR.sum()
    return np.asarray(np.logaddexp(logsumexp(fit.log_likelihood[0], 0, weights), fit.silent))


def _relative(fit: Fit) -> tuple[Array, Array]:
    """Likelihoods of responding and of silence, with each voxel's largest near 1."""
    top = fit.log_likelihood.max((0, 1))
    return np.exp(fit.log_likelihood - top), np.exp(np.minimum(fit.silent - top, 50))


@dataclass(frozen=True)
class Prevalence:
    """How common each shape and spread is in this brain: the prior of every voxel."""

    shapes: Array  # (shapes,) among the voxels that respond
    spreads: Array  # (spreads,) likewise
    responding: float  # their share of all voxels

    @classmethod
    def learn(cls, fits: list[Fit]) -> "Prevalence":
        parts = [_relative(fit) for fit in fits]
        likelihood = np.concatenate([part[0] for part in parts], axis=2)
        silent = np.concatenate([part[1] for part in parts])
        flat = likelihood.reshape(-1, len(silent)).astype(np.float32)
        flat[flat < 1e-20] = 0  # subnormal numbers are slow
        first = cls(SHAPE_PRIOR / SHAPE_PRIOR.sum(), SPREAD_PRIOR / SPREAD_PRIOR.sum(), 0.5)
        prior = first
        for _ in range(ROUNDS):
            joint = np.outer(prior.shapes, prior.spreads) * prior.responding
            total = joint.ravel().astype(np.float32) @ flat + (1 - prior.responding) * silent
            counts = joint * (flat @ (1 / total).astype(np.float32)).reshape(joint.shape)
            voxels = counts.sum() + PRIOR_VOXELS
            prior = cls(
                (counts.sum(1) + PRIOR_VOXELS * first.shapes) / voxels,
                (counts.sum(0) + PRIOR_VOXELS * first.spreads) / voxels,
                voxels / (len(silent) + 2 * PRIOR_VOXELS),
            )
        return prior


@dataclass(frozen=True)
class Choices:
    """What is settled for each voxel. The arrays are (voxels,) but for `means`."""

    shape: Array
    spread: Array
    means: Array  # (voxels, means)
    delay: Array
    z: Array  # of the trials' mean
    varying: Array  # the log Bayes factor for trials that differ, against trials that do not
    explained: Array

    @classmethod
    def empty(cls, voxels: int, means: int) -> "Choices":
        shape, spread, rest = np.zeros(voxels, int), np.zeros(voxels), np.zeros((4, voxels))
        return cls(shape, spread, np.zeros((voxels, means)), *rest)

    def settle(self, voxels: Array, fit: Fit, prior: Prevalence) -> None:
        """Fill in `voxels` with the choices that are best on average over their posteriors."""
        likelihood, silent = _relative(fit)
        posterior = likelihood * np.outer(prior.shapes, prior.spreads)[..., None]
        total = posterior.sum((0, 1))
        posterior /= total
        responds = total / (total + silent * (1 / prior.responding - 1))
        of_shapes, of_spreads = posterior.sum(1), posterior.sum(0)
        shape = (np.corrcoef(shapes()[:, ::25]) @ of_shapes).argmax(0)
        spread = (SPREADS @ of_spreads).clip(SPREADS[1] / 2)
        nearest = np.abs(SPREADS[:, None] - spread).argmin(0)
        self.shape[voxels], self.spread[voxels] = shape, spread
        self.means[voxels] = fit.means[shape, nearest, :, np.arange(len(shape))]
        self.delay[voxels] = DELAYS @ of_shapes
        self.z[voxels] = (posterior * fit.z).sum((0, 1))
        self.explained[voxels] = responds * (posterior * fit.explained).sum((0, 1))
        by_spread = fit.log_likelihood[shape, :, np.arange(len(shape))]
        self.varying[voxels] = by_spread[:, 1:].max(1) - by_spread[:, 0]
