"""How trials vary within a session, which is what tells a session's content from its offset."""

from dataclasses import dataclass

import torch
from torch import Tensor

from voxelsight_models.regression import principal_axes

MAX_AXES, MAIN_TRAITS = 128, 8
LEAST_EXPLAINED = 0.01  # the traits are coarse, and miss some of what images do
TINY = 1e-4  # of a voxel's variance


@dataclass(frozen=True)
class Variation:
    """The covariance of standardised trials: its own variance on each axis, and one elsewhere."""

    axes: Tensor  # (axes, voxels), orthonormal and fewer than the voxels, the widest first
    variances: Tensor  # (axes,)
    driven: Tensor  # (axes,), the part of each that the traits of the images explain
    slopes: Tensor  # (axes, traits), the response to one standard deviation of each main trait
    rest: Tensor  # (), the variance in each direction that the axes leave
    levels: Tensor  # (axes, patterns): ways in which all voxels rise together, each 1 per voxel

    @property
    def other_directions(self) -> int:
        return self.axes.shape[1] - len(self.axes)

    def split(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """(..., voxels) as coordinates (..., axes), and the remainder (..., voxels)."""
        coordinates = values @ self.axes.T
        return coordinates, values - coordinates @ self.axes


def _regress(coordinates: Tensor, traits: Tensor) -> tuple[Tensor, Tensor]:
    """The slopes (traits, axes) of centred coordinates on their traits, and the adjusted R^2."""
    trials, count = traits.shape
    # The penalty keeps a trait that only varies between sessions from getting any slope at all.
    gram = traits.T @ traits + 0.01 * trials * torch.eye(count)
    slopes = torch.linalg.solve(gram, traits.T @ coordinates)
    left = (coordinates - traits @ slopes).square().sum(0) / (1 - count / trials)
    return slopes, 1 - left / coordinates.square().sum(0).clamp_min(TINY)


def fit_variation(deviations: Tensor, traits: Tensor, levels: Tensor) -> Variation:
    """From responses (trials, voxels) and `traits` (trials, traits), less their session's means.

    `levels` is (patterns, voxels).

    Axes look wider in the trials that chose them, so the last quarter measures the variances.
    """
    trials, voxels = deviations.shape
    choosing, measuring = deviations.tensor_split([trials - max(1, trials // 4)])
    leading, _ = principal_axes(choosing, min(MAX_AXES, trials // 4, voxels // 2))
    levels = torch.nn.functional.normalize(levels) * voxels**0.5
    axes = torch.linalg.qr(torch.cat([leading, levels]).T).Q.T[: voxels - 1].contiguous()
    coordinates = measuring @ axes.T
    remainder = measuring - coordinates @ axes
    rest = (remainder.square().sum(1).mean() / (voxels - len(axes))).clamp_min(TINY)
    variances = coordinates.square().mean(0).maximum(rest)
    slopes, explained = _regress(deviations @ axes.T, traits)
    driven = variances * explained.clamp_min(LEAST_EXPLAINED)
    return Variation(axes, variances, driven, slopes[:MAIN_TRAITS].T, rest, axes @ levels.T)
