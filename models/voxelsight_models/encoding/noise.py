"""How far measured responses stray from predicted ones, and so how to compare the two.

Both noise models give a weighted squared distance after one linear map of the voxels. The paper's
evaluator takes the voxels as they are. The whitened one maps them to components whose residuals are
independent and of unit variance, so that the distance is a Gaussian log likelihood.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from voxelsight_models.regression import singular_directions

SHRINKAGE = 0.3  # of the residuals' correlations, toward none
MAX_COMPONENTS = 512
MAX_SAMPLE = 4000  # stimuli that the components are found from


@dataclass(frozen=True)
class NoiseModel:
    """The components in which responses are compared, and the noise in each."""

    voxels: Tensor  # (kept,), columns of the scaled responses
    basis: Tensor  # (kept, components); empty for the identity
    error_share: Tensor  # (components,), the part of a residual that repeats do not reduce
    training_repeats: Tensor  # ()
    # (components, kept), each one's pattern over the voxels. Formats before 3 did not keep them.
    patterns: Tensor = field(default_factory=lambda: torch.empty(0, 0))

    def to(self, device: torch.device) -> "NoiseModel":
        """The same, on `device`."""
        return NoiseModel(**{name: tensor.to(device) for name, tensor in vars(self).items()})

    def project(self, values: Tensor) -> Tensor:
        """(n, components) from (n, kept)."""
        return values @ self.basis if self.basis.numel() else values

    def unproject(self, components: Tensor) -> Tensor:
        """(n, kept) from (n, components)."""
        return components @ self.patterns if self.basis.numel() else components

    def precision(self, repeats: Tensor) -> Tensor:
        """(trials, components), of responses that are means over `repeats` (trials,)."""
        noise = (1 - self.error_share) * self.training_repeats / repeats[:, None]
        return (self.error_share + noise).reciprocal()

    def measure(self, responses: Tensor, repeats: Tensor) -> tuple[Tensor, Tensor]:
        """Scaled responses (trials, voxels) as components, and their precisions."""
        device = self.voxels.device
        components = self.project(responses.to(device)[:, self.voxels])
        return components, self.precision(repeats.to(device))


def uniform_noise(voxels: Tensor) -> NoiseModel:
    """The paper's evaluator, under which the distance is the mean squared error over `voxels`."""
    ones = torch.ones(len(voxels), device=voxels.device)
    return NoiseModel(voxels, ones.new_empty(0, 0), ones, ones.new_ones(()))


@dataclass(frozen=True)
class Whitening:
    """A symmetric map after which residuals / spread are uncorrelated.

    It is low rank plus diagonal, and never a matrix of voxels by voxels.
    """

    spread: Tensor  # (voxels,), of the residuals
    shared: Tensor  # (rank, voxels), the directions of noise that voxels have in common
    gains: Tensor  # (rank + 1,), for each of those, and last for all other directions

    @classmethod
    def fit(cls, residuals: Tensor) -> "Whitening":
        """From held-out residuals (stimuli, voxels)."""
        stimuli, voxels = residuals.shape
        spread = residuals.std(0).clamp_min(1e-3)
        standardised = residuals / (spread * stimuli**0.5)
        singular, directions = singular_directions(standardised, min(stimuli, voxels) // 2)
        values = singular.square()
        # Below the Marchenko-Pastur edge, a sample's eigenvalues cannot be told from one another.
        edge = (1 + (voxels / stimuli) ** 0.5) ** 2
        rank, rest = 0, values.sum() / voxels
        while rank < len(directions) and values[rank] > rest * edge:
            rank += 1
            rest = values[rank:].sum() / (voxels - rank)
        variances = (1 - SHRINKAGE) * torch.cat([values[:rank], rest[None]]) + SHRINKAGE
        return cls(spread, directions[:rank].clone(), variances.rsqrt())

    def __call__(self, values: Tensor) -> Tensor:
        """(n, voxels), of values that are divided by `spread` already."""
        along_shared = values @ self.shared.T * (self.gains[:-1] - self.gains[-1])
        return (along_shared @ self.shared).addcmul_(values, self.gains[-1])

    def inverse(self) -> "Whitening":
        """The map that undoes this one."""
        return Whitening(self.spread, self.shared, self.gains.reciprocal())


def whitened_noise(
    voxels: Tensor, predicted: Tensor, residuals: Tensor, repeats: Tensor, model_error: float
) -> NoiseModel:
    """From predictions and held-out residuals, both (stimuli, kept), and the stimuli's repeats.

    The components are the principal axes of the whitened predictions.
    """
    whiten, sample = Whitening.fit(residuals), predicted[:: 1 + len(predicted) // MAX_SAMPLE]
    signal = whiten((sample - sample.mean(0)).div_(whiten.spread * len(sample) ** 0.5))
    singular, axes = singular_directions(signal, MAX_COMPONENTS)
    # A fitted encoder errs most along the directions in which it predicts most.
    error = model_error * singular[:MAX_COMPONENTS].square()
    return NoiseModel(
        voxels,
        basis=(whiten(axes) / whiten.spread).T,
        error_share=error / (1 + error),
        training_repeats=repeats.reciprocal().mean().reciprocal(),
        patterns=whiten.inverse()(axes) * whiten.spread,
    )


def distances(measured: Tensor, precision: Tensor, predicted: Tensor) -> Tensor:
    """(trials, candidates): the mean over components of precision * (measured - predicted)^2."""
    weighted = precision * measured
    total = precision @ predicted.square().T
    total.addmm_(weighted, predicted.T, alpha=-2).add_((weighted * measured).sum(1, True))
    return total.div_(measured.shape[1])
