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

    def __init__(self, gram: Tensor) -> None:
        """`gram` is X @ X.T."""
        scale = gram.trace().clamp_min(1e-12) / len(gram)
        # Lifting the constant direction to the top lets us drop it: it is the intercept's.
        values, vectors = torch.linalg.eigh(gram + 2 * scale)
        self.values, self.vectors = values[:-1].clamp_min(0), vectors[:, :-1]
        self.alphas = scale * torch.logspace(-2, 4, 25, device=gram.device)

    def solve(self, targets: Tensor, alpha: Tensor) -> Tensor:
        """The dual solution (samples, targets) for one penalty."""
        return self.vectors @ (self.vectors.T @ targets / (self.values[:, None] + alpha))

    def leave_one_out(self, targets: Tensor, alpha: Tensor) -> Tensor:
        """The error (samples, targets) on each sample of the fit without it."""
        diagonal = self.vectors.square() @ (self.values + alpha).reciprocal()
        return self.solve(targets, alpha) / diagonal[:, None]

    def solve_each(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The dual solution with each target's likeliest penalty, and that log evidence (targets,).

        The evidence is the marginal likelihood under a Gaussian prior on the weights.
        """
        rotated = self.vectors.T @ targets
        variance = self.values + self.alphas[:, None]  # (alphas, components)
        misfit = (variance.reciprocal() @ rotated.square()).clamp_min(1e-30)
        evidence = -(len(self.values) * misfit.log() + variance.log().sum(1, True)) / 2
        best, which = evidence.max(0)
        return self.vectors @ (rotated / variance[which].T), best


def principal_axes(centred: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """At most `count` orthonormal axes (axes, values) of (samples, values), and the spread on each."""
    with torch.random.fork_rng(devices=[centred.device] if centred.is_cuda else []):
        torch.manual_seed(0)
        _, singular, axes = torch.svd_lowrank(centred, min(count + 16, *centred.shape))
    count = max(1, int((singular[:count] > 1e-4 * singular[0]).sum()))
    return axes.T[:count].contiguous(), singular[:count] / len(centred) ** 0.5


def fit_linear(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Weights (features, targets) and bias of a ridge fit with one penalty, by leave-one-out."""
    centred, mean = features - features.mean(0), targets.mean(0)
    path, targets = RidgePath(centred @ centred.T), targets - mean
    compact = targets @ principal_axes(targets, 128)[0].T  # enough to choose the penalty on
    errors = torch.stack([path.leave_one_out(compact, a).square().sum() for a in path.alphas])
    weight = centred.T @ path.solve(targets, path.alphas[errors.argmin()])
    return weight, mean - features.mean(0) @ weight
