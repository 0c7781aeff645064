"""Per-voxel ridge regression on frozen features, seen through receptive-field windows."""

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxelsight.schemas.options import EncoderOptions
from voxelsight.schemas.work import Monitor
from voxelsight_models.backbones import TAP_CHANNELS, resnet
from voxelsight_models.compute import Compute
from voxelsight_models.regression import RidgePath

CELLS = 8
CHANNELS = 256
FOLDS = 5
TAP_WEIGHTS = (0.5, 0.7, 1.0, 1.0)
# Windows on a side of the picture, their radius, and the smoothing within them, in picture sides.
WINDOWS = ((1, 0.5, 0.14), (3, 0.2, 0.12), (4, 0.1, 0.06))
TEMPERATURE = 2.0  # softens the evidence, which is overconfident when the model is wrong


class FrozenFeatures(nn.Module):
    """A ResNet's taps on one grid, reduced to their principal channels."""

    mean: Tensor
    basis: Tensor

    def __init__(self, options: EncoderOptions, compute: Compute) -> None:
        super().__init__()
        self.options, self.compute = options, compute
        self.taps = resnet(options.backbone, compute).forward  # not a child: it is never stored
        channels = sum(TAP_CHANNELS[options.backbone])
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("basis", torch.zeros(channels, CHANNELS))

    def pooled(self, pictures: Tensor) -> Tensor:
        """(n, cells, channels)."""
        taps = [F.adaptive_avg_pool2d(tap, CELLS).flatten(2).mT for tap in self.taps(pictures)]
        return (torch.cat(taps, 2).float() + 0.01).sqrt()

    def fit(self, images: Tensor) -> None:
        sample = images[:: max(1, len(images) // 1000)]
        values = self.compute.map(self.pooled, sample, self.options.input_size).flatten(0, 1)
        scales = []
        for weight, spread in zip(
            TAP_WEIGHTS, values.std(0).split(TAP_CHANNELS[self.options.backbone]), strict=True
        ):
            scales.append(weight / (spread + 0.1 * spread.mean() + 1e-6) / len(spread) ** 0.5)
        scale, self.mean = torch.cat(scales), values.mean(0)
        values = (values - self.mean) * scale
        self.basis = scale[:, None] * torch.linalg.eigh(values.T @ values)[1][:, -CHANNELS:]

    def forward(self, pictures: Tensor) -> Tensor:
        """(n, cells * channels)."""
        return ((self.pooled(pictures) - self.mean) @ self.basis).flatten(1)


def windows(device: torch.device) -> Iterator[Tensor]:
    """For each window, the spatial patterns (cells, modes) that a voxel's weights are made of."""
    axis = (torch.arange(CELLS, device=device) + 0.5) / CELLS - 0.5
    cells = torch.cartesian_prod(axis, axis)
    for count, radius, smoothing in WINDOWS:
        nearness = (-torch.cdist(cells, cells).square() / (2 * smoothing**2)).exp()
        centres = torch.linspace(-1, 1, count + 2)[1:-1] * 0.14 * count
        for centre in product(centres.tolist(), repeat=2):
            envelope = (-(cells - cells.new_tensor(centre)).square().sum(1) / (4 * radius**2)).exp()
            values, vectors = torch.linalg.eigh(envelope[:, None] * nearness * envelope)
            kept = values > 0.02 * values.max()
            yield vectors[:, kept] * values[kept].sqrt()


def fit_windows(features: Tensor, responses: Tensor) -> Tensor:
    """Weights (cells * channels, voxels): every window's ridge fit, averaged by its evidence."""
    maps = (features - features.mean(0)).unflatten(1, (CELLS**2, CHANNELS))
    responses = responses - responses.mean(0)
    weights = features.new_zeros(CELLS**2, CHANNELS * responses.shape[1])
    total = features.new_full(responses.shape[1:], -torch.inf)  # log of the evidence so far
    for modes in windows(features.device):
        seen = (modes.T @ maps).flatten(1)
        dual, evidence = RidgePath(seen).solve_each(responses)
        total = torch.logaddexp(total, evidence / TEMPERATURE)
        share = (evidence / TEMPERATURE - total).exp()
        weights.view(-1, len(share)).mul_(1 - share)
        weights.addmm_(modes, (seen.T @ (dual * share)).view(modes.shape[1], -1))
    return weights.view(-1, responses.shape[1])


def cross_validate(features: Tensor, responses: Tensor, monitor: Monitor) -> Tensor:
    """(stimuli, voxels), each predicted by a fit that chose its windows and penalties without it.

    Folds are consecutive stimuli, so that they follow the runs.
    """
    fold = torch.arange(len(features), device=features.device) * FOLDS // len(features)
    predicted = torch.empty_like(responses)
    for held in fold.unique():
        monitor.progress((1 + int(held)) / (FOLDS + 2), "fitting the encoder")
        weights = fit_windows(features[fold != held], responses[fold != held])
        predicted[fold == held] = (features[fold == held] - features.mean(0)) @ weights
    return predicted
