"""Scoring predicted responses against measured ones.

Both evaluators are a weighted squared distance after one linear map of the voxels. The paper's
takes the voxels as they are. The whitened one maps them to components whose residuals are
independent and of unit variance, so that the distance is a Gaussian log likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

SHRINKAGE = 0.3  # of the residuals' correlations, toward none
MAX_COMPONENTS = 512
MAX_SAMPLE = 4000  # stimuli that the components are found from


@dataclass(frozen=True)
class NoiseModel:
    voxels: Tensor  # (kept,), columns of the scaled responses
    basis: Tensor  # (kept, components); empty for the identity
    error_share: Tensor  # (components,), the part of a residual that repeats do not reduce
    training_repeats: Tensor  # ()

    def to(self, device: torch.device) -> "NoiseModel":
        return NoiseModel(**{name: tensor.to(device) for name, tensor in vars(self).items()})

    def project(self, values: Tensor) -> Tensor:
        """(n, components) from (n, kept)."""
        return values @ self.basis if self.basis.numel() else values

    def precision(self, repeats: Tensor) -> Tensor:
        """(trials, components), of responses that are means over `repeats` (trials,)."""
        noise = (1 - self.error_share) * self.training_repeats / repeats[:, None]
        return (self.error_share + noise).reciprocal()

    def measure(self, responses: Tensor, repeats: Tensor) -> tuple[Tensor, Tensor]:
        """Scaled responses as components, with their precisions."""
        device = self.voxels.device
        return self.project(responses.to(device)[:, self.voxels]), self.precision(
            repeats.to(device)
        )


def mse_evaluator(voxels: Tensor) -> NoiseModel:
    ones = torch.ones(len(voxels), device=voxels.device)
    return NoiseModel(voxels, ones.new_empty(0, 0), ones, ones.new_ones(()))


def whitening(residuals: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Each voxel's spread, and a symmetric map after which residuals / spread are uncorrelated.

    The map is low rank plus diagonal, and never a matrix of voxels by voxels.
    """
    stimuli, voxels = residuals.shape
    spread = residuals.std(0).clamp_min(1e-3)
    _, singular, directions = torch.linalg.svd(
        residuals / spread / stimuli**0.5, full_matrices=False
    )
    values = singular.square()
    # Below the Marchenko-Pastur edge, a sample's eigenvalues cannot be told from one another.
    rank, rest = 0, values.sum() / voxels
    while (
        rank < min(stimuli, voxels) // 2
        and values[rank] > rest * (1 + (voxels / stimuli) ** 0.5) ** 2
    ):
        rank += 1
        rest = values[rank:].sum() / (voxels - rank)
    gains = ((1 - SHRINKAGE) * torch.cat([values[:rank], rest[None]]) + SHRINKAGE).rsqrt()
    shared = directions[:rank]
    return spread, lambda x: gains[-1] * x + x @ shared.T * (gains[:-1] - gains[-1]) @ shared


def whitened_evaluator(
    voxels: Tensor, predicted: Tensor, residuals: Tensor, repeats: Tensor, model_error: float
) -> NoiseModel:
    """From predictions and held-out residuals, both (stimuli, kept), and the stimuli's repeats."""
    (spread, whiten), sample = whitening(residuals), predicted[:: 1 + len(predicted) // MAX_SAMPLE]
    signal = whiten((sample - sample.mean(0)) / spread) / len(sample) ** 0.5
    _, singular, directions = torch.linalg.svd(signal, full_matrices=False)
    # A fitted encoder errs most along the directions in which it predicts most.
    error = model_error * singular[:MAX_COMPONENTS].square()
    basis = (whiten(directions[:MAX_COMPONENTS]) / spread).T
    return NoiseModel(voxels, basis, error / (1 + error), repeats.reciprocal().mean().reciprocal())


def distances(measured: Tensor, precision: Tensor, predicted: Tensor) -> Tensor:
    """(trials, candidates): the mean over components of precision * (measured - predicted)^2."""
    weighted = precision * measured
    total = precision @ predicted.square().T
    total.addmm_(weighted, predicted.T, alpha=-2).add_((weighted * measured).sum(1, True))
    return total.div_(measured.shape[1])
