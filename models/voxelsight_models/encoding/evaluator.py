"""Scoring predicted responses against measured ones.

Both evaluators are a weighted squared distance after one linear map of the voxels. The paper's
takes the voxels as they are. The whitened one maps them to components whose residuals are
independent and of unit variance, so that the distance is a Gaussian log likelihood.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

SHRINKAGE = 0.3  # of the residuals' correlations, toward none
MAX_COMPONENTS = 512


@dataclass(frozen=True)
class Evaluator:
    voxels: Tensor  # (kept,), columns of the scaled responses
    basis: Tensor  # (kept, components); empty for the identity
    error_share: Tensor  # (components,), the part of a residual that repeats do not reduce
    training_repeats: Tensor  # ()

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


def mse_evaluator(voxels: Tensor) -> Evaluator:
    ones = torch.ones(len(voxels), device=voxels.device)
    return Evaluator(voxels, ones.new_empty(0, 0), ones, ones.new_ones(()))


def whitening(residuals: Tensor) -> Tensor:
    """(voxels, voxels) W such that residuals @ W has unit covariance, low rank plus diagonal."""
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
    white = directions[:rank].T * (gains[:-1] - gains[-1]) @ directions[:rank]
    white.diagonal().add_(gains[-1])
    return white / spread[:, None]


def whitened_evaluator(
    voxels: Tensor, predicted: Tensor, residuals: Tensor, repeats: Tensor, model_error: float
) -> Evaluator:
    """From predictions and held-out residuals, both (stimuli, kept), and the stimuli's repeats."""
    white = whitening(residuals)
    signal = (predicted - predicted.mean(0)) @ white / len(predicted) ** 0.5
    _, singular, directions = torch.linalg.svd(signal, full_matrices=False)
    # A fitted encoder errs most along the directions in which it predicts most.
    error = model_error * singular[:MAX_COMPONENTS].square()
    basis = white @ directions[:MAX_COMPONENTS].T
    return Evaluator(voxels, basis, error / (1 + error), repeats.reciprocal().mean().reciprocal())


def distances(measured: Tensor, precision: Tensor, predicted: Tensor) -> Tensor:
    """(trials, candidates): the mean over components of precision * (measured - predicted)^2."""
    weighted = precision * measured
    total = precision @ predicted.square().T
    total.addmm_(weighted, predicted.T, alpha=-2).add_((weighted * measured).sum(1, True))
    return total.div_(measured.shape[1])
