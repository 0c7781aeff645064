"""Ridge regression for many targets at once."""

from functools import reduce

import torch
from torch import Tensor
from torch.linalg import multi_dot, vector_norm


def correlate(first: Tensor, second: Tensor, dim: int = 0) -> Tensor:
    """Pearson's r along `dim`; 0 where either is constant."""
    first, second = first - first.mean(dim, keepdim=True), second - second.mean(dim, keepdim=True)
    spread = (first.square().sum(dim) * second.square().sum(dim)).clamp_min(1e-24).sqrt()
    return (first * second).sum(dim) / spread


class RidgePath:
    """min |Xw - y|^2 + alpha |w|^2 for every alpha, from one eigendecomposition.

    Features X and targets y are centred. With X = U S V.T, a solution is held as its coefficients
    (components, targets), which are U.T y / (S^2 + alpha). The weights are V S times those.
    """

    def __init__(self, features: Tensor) -> None:
        samples, width = features.shape
        scale = features.square().sum().clamp_min(1e-12) / samples
        # U.T and V S are kept as products, since multiplying them out is seldom the cheapest order.
        if samples <= width + 1:
            # Lifting the constant direction to the top lets us drop it: it is the intercept's.
            values, vectors = torch.linalg.eigh(features @ features.T + 2 * scale)
            self.values, vectors = values[:-1].clamp_min(0), vectors[:, :-1]
            self.rotation, self.axes = [vectors.T], [features.T, vectors]
        else:
            values, axes = torch.linalg.eigh(features.T @ features)
            self.values = values[values > 1e-6 * values[-1]]
            axes, singular = axes[:, width - len(self.values) :], self.values.sqrt()
            self.rotation, self.axes = [(axes / singular).T, features.T], [axes * singular]
        self.spare = samples - 1 - len(self.values)  # directions that no feature reaches
        self.alphas = scale * torch.logspace(-2, 4, 25, device=features.device)

    def leading_axes(self, count: int) -> Tensor:
        """(features, axes): the unit vectors of V with the largest values, at most `count`."""
        kept = (self.values > 1e-6 * self.values[-1]).nonzero()[-count:, 0]
        *others, last = self.axes
        return reduce(torch.matmul, [*others, last[:, kept]]) / self.values[kept].sqrt()

    def weights(self, coefficients: Tensor) -> Tensor:
        """(features, targets), of coefficients (components, targets)."""
        return multi_dot([*self.axes, coefficients])

    def predict(self, features: Tensor, coefficients: Tensor) -> Tensor:
        """(samples, targets) for new `features`, by the cheapest order of products."""
        return multi_dot([features, *self.axes, coefficients])

    def solve(self, targets: Tensor, alpha: Tensor) -> Tensor:
        """The coefficients for one penalty."""
        return multi_dot([*self.rotation, targets]) / (self.values[:, None] + alpha)

    def leave_one_out(self, targets: Tensor) -> Tensor:
        """For each of `alphas`, the summed squared error on each sample of the fit without it."""
        vectors = reduce(torch.matmul, self.rotation).T
        kept = self.values / (self.values + self.alphas[:, None])  # (alphas, components)
        rotated, leverage = vectors.T @ targets, vectors.square() @ kept.T + 1 / len(targets)
        errors = (targets - vectors @ (share[:, None] * rotated) for share in kept)
        return (torch.stack([e.square().sum(1) for e in errors], 1) / (1 - leverage) ** 2).sum(0)

    def solve_each(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The coefficients with each target's likeliest penalty, and that log evidence (targets,).

        The evidence is the marginal likelihood under a Gaussian prior on the weights.
        """
        rotated, alphas = multi_dot([*self.rotation, targets]), self.alphas[:, None]
        variance, power = self.values + alphas, rotated.square()  # (alphas, components)
        misfit = variance.reciprocal() @ power
        if self.spare:
            misfit += (vector_norm(targets, dim=0) ** 2 - power.sum(0)).clamp_min(0) / alphas
        volume = variance.log().sum(1, True) + self.spare * alphas.log()
        best, which = (-((len(targets) - 1) * misfit.clamp_min(1e-30).log() + volume) / 2).max(0)
        return rotated.div_(self.values[:, None] + self.alphas[which]), best


def singular_directions(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Of (samples, width): all singular values, and the first `count` directions (count, width).

    A wide matrix is first reduced to a square one, which is several times as quick as its SVD.
    """
    if values.shape[1] <= 2 * len(values):
        _, singular, directions = torch.linalg.svd(values, full_matrices=False)
        return singular, directions[:count]
    parts = (part.double() for part in values.split(len(values), 1))
    power, vectors = torch.linalg.eigh(sum(part @ part.T for part in parts))
    singular = power.flip(0).clamp_min(0).sqrt().to(values.dtype)
    return singular, torch.linalg.qr(values.T @ vectors.flip(1)[:, :count].to(values.dtype)).Q.T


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
    weight = path.weights(path.solve(targets, path.alphas[path.leave_one_out(compact).argmin()]))
    return weight, mean - features.mean(0) @ weight
