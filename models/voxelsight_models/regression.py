"""Ridge regression for many targets at once."""

import torch
from torch import Tensor


def correlate(first: Tensor, second: Tensor, dim: int = 0) -> Tensor:
    """Pearson's r along `dim`; 0 where either side is constant."""
    first, second = first - first.mean(dim, keepdim=True), second - second.mean(dim, keepdim=True)
    spread = (first.square().sum(dim) * second.square().sum(dim)).clamp_min(1e-24).sqrt()
    return (first * second).sum(dim) / spread


class RidgePath:
    """min |Xw - y|^2 + alpha |w|^2 for every alpha, from one eigendecomposition.

    Features X and targets y are centred. Solutions are dual: the weights are X.T @ dual.
    """

    def __init__(self, features: Tensor) -> None:
        samples, width = features.shape
        scale = features.square().sum().clamp_min(1e-12) / samples
        if samples <= width + 1:
            # Lifting the constant direction to the top lets us drop it: it is the intercept's.
            values, vectors = torch.linalg.eigh(features @ features.T + 2 * scale)
            self.values, self.vectors = values[:-1].clamp_min(0), vectors[:, :-1]
        else:
            values, axes = torch.linalg.eigh(features.T @ features)
            self.values = values[values > 1e-6 * values[-1]]
            self.vectors = features @ (axes[:, width - len(self.values) :] / self.values.sqrt())
        self.spare = samples - 1 - len(self.values)  # directions that no feature reaches
        self.alphas = scale * torch.logspace(-2, 4, 25, device=features.device)

    def solve(self, targets: Tensor, alpha: Tensor) -> Tensor:
        """The dual solution (samples, targets) for one penalty."""
        return self.vectors @ (self.vectors.T @ targets / (self.values[:, None] + alpha))

    def leave_one_out(self, targets: Tensor, alpha: Tensor) -> Tensor:
        """The error (samples, targets) on each sample of the fit without it."""
        kept = self.values / (self.values + alpha)
        errors = targets - self.vectors * kept @ (self.vectors.T @ targets)
        return errors / (1 - 1 / len(targets) - self.vectors.square() @ kept)[:, None]

    def solve_each(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The dual solution with each target's likeliest penalty, and that log evidence (targets,).

        The evidence is the marginal likelihood under a Gaussian prior on the weights.
        """
        rotated, alphas = self.vectors.T @ targets, self.alphas[:, None]
        variance, power = self.values + alphas, rotated.square()  # (alphas, components)
        misfit = variance.reciprocal() @ power
        if self.spare:
            misfit += (targets.square().sum(0) - power.sum(0)).clamp_min(0) / alphas
        volume = variance.log().sum(1, True) + self.spare * alphas.log()
        best, which = (-((len(targets) - 1) * misfit.clamp_min(1e-30).log() + volume) / 2).max(0)
        return self.vectors @ (rotated / variance[which].T), best


def principal_axes(centred: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """At most `count` unit axes (axes, values) of (samples, values), and the spread on each."""
    with torch.random.fork_rng(devices=[centred.device] if centred.is_cuda else []):
        torch.manual_seed(0)
        _, singular, axes = torch.svd_lowrank(centred, min(count + 16, *centred.shape))
    count = max(1, int((singular[:count] > 1e-4 * singular[0]).sum()))
    return axes.T[:count].contiguous(), singular[:count] / len(centred) ** 0.5


def fit_linear(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Weights (features, targets) and bias of a ridge fit with one penalty, by leave-one-out."""
    centred, mean = features - features.mean(0), targets.mean(0)
    path, targets = RidgePath(centred), targets - mean
    compact = targets @ principal_axes(targets, 128)[0].T  # enough to choose the penalty on
    errors = torch.stack([path.leave_one_out(compact, a).square().sum() for a in path.alphas])
    weight = centred.T @ path.solve(targets, path.alphas[errors.argmin()])
    return weight, mean - features.mean(0) @ weight
