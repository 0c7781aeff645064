"""Per-voxel ridge regression on frozen features, seen through receptive-field windows."""

from collections.abc import Callable, Iterator
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxelsight.schemas.options import EncoderOptions
from voxelsight.schemas.steps import Monitor
from voxelsight_models.pretrained.backbones import MAP_CHANNELS, resnet
from voxelsight_models.regression import RidgePath
from voxelsight_models.training.compute import BATCH_HALVINGS, Compute

CELLS = 8
CHANNELS = 256
FOLDS = 5
VOXELS = 384  # whose weights are spread over the cells at once
WORKING_COPIES = 8  # of a voxel's responses, which a window's fit holds at once
MAX_COLUMNS = 2048  # of a window, once there are more stimuli than this
ENOUGH_HELD_OUT = 2000  # stimuli; further folds would not measure the errors much better
MAP_WEIGHTS = (0.5, 0.7, 1.0, 1.0)
# Windows across the picture, then their radius and the smoothing within them, in picture widths.
WINDOWS = ((1, 0.5, 0.14), (3, 0.2, 0.12), (4, 0.1, 0.06))
TEMPERATURE = 2.0  # softens the evidence, which is overconfident when the model is wrong


class FrozenFeatures(nn.Module):
    """A ResNet's feature maps on one grid, reduced to their principal channels."""

    mean: Tensor
    basis: Tensor

    def __init__(self, options: EncoderOptions, compute: Compute) -> None:
        super().__init__()
        self.options, self.compute = options, compute
        self.feature_maps = resnet(
            options.backbone, compute
        ).forward  # not a child: it is never stored
        channels = sum(MAP_CHANNELS[options.backbone])
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("basis", torch.zeros(channels, CHANNELS))

    def pooled(self, pictures: Tensor) -> Tensor:
        """(n, cells, channels), compressed by a square root."""
        pooled = [F.adaptive_avg_pool2d(own, CELLS) for own in self.feature_maps(pictures)]
        return (torch.cat([own.flatten(2).mT for own in pooled], 2).float() + 0.01).sqrt()

    def fit(self, images: Tensor) -> None:
        """Find the principal channels of `images` (images, height, width, 3) uint8."""
        sample = images[:: max(1, len(images) // 1000)]
        values = self.compute.map(self.pooled, sample, self.options.input_size).flatten(0, 1)
        scales = []
        for weight, spread in zip(
            MAP_WEIGHTS, values.std(0).split(MAP_CHANNELS[self.options.backbone]), strict=True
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


class Average:
    """For each voxel, a running mean over windows, weighted by their evidence."""

    def __init__(self, rows: int, like: Tensor) -> None:
        self.mean = like.new_zeros(rows, like.shape[1])
        self.evidence = like.new_full(like.shape[1:], -torch.inf)

    def make_room(self, evidence: Tensor) -> Tensor:
        """Scale the mean down, and return the share with which to add the new window's value."""
        self.evidence = torch.logaddexp(self.evidence, evidence / TEMPERATURE)
        share = (evidence / TEMPERATURE - self.evidence).exp()
        self.mean.mul_(1 - share)
        return share.masked_fill_(share < 1e-12, 0)  # denormal numbers are slow


def _held_out(stimuli: int, device: torch.device) -> list[Tensor]:
    """Which stimuli each fold holds out. They are consecutive, so that they follow the runs."""
    fold = torch.arange(stimuli, device=device) * FOLDS // stimuli
    return [fold == number for number in fold[:ENOUGH_HELD_OUT].unique()]


def _strongest(seen: Tensor) -> Tensor | slice:
    """The columns to fit. Ridge's cost is cubic, and it shrinks weak columns away anyhow."""
    if min(seen.shape) <= MAX_COLUMNS:
        return slice(None)
    return seen.var(0).topk(MAX_COLUMNS).indices


def voxels_at_once(stimuli: int, voxels: int, compute: Compute) -> int:
    """How many voxels to fit together. Each piece repeats the eigendecompositions."""
    if not compute.cuda:  # finished pieces go to the host, so they would save nothing there
        return voxels
    each = 4 * (CELLS**2 * CHANNELS + WORKING_COPIES * stimuli)  # bytes
    return max(VOXELS, min(voxels, int(compute.room() / each)) >> BATCH_HALVINGS)


def fit_windows(
    features: Tensor, responses: Tensor, progress: Callable[[float], None]
) -> tuple[Tensor, Tensor]:
    """Every window's ridge fit, averaged by its evidence.

    Returns the weights (cells * channels, voxels), and centred predictions for all stimuli, or for
    the first of very many. Each comes from a fit that chose its windows and penalties without that
    stimulus.
    """
    maps, responses = features.unflatten(1, (CELLS**2, CHANNELS)), responses - responses.mean(0)
    folds = [
        (held, Average(int(held.sum()), responses))
        for held in _held_out(len(features), features.device)
    ]
    weights, every = Average(features.shape[1], responses), list(windows(features.device))
    for done, modes in enumerate(every):
        progress(done / len(every))
        seen = (modes.T @ maps).flatten(1)
        columns = _strongest(seen)
        seen = seen[:, columns] - seen.mean(0)[columns]
        for held, average in folds:
            rest, targets = seen[~held], responses[~held]
            rest -= rest.mean(0)
            targets -= targets.mean(0)
            path = RidgePath(rest)
            coefficients, evidence = path.solve_each(targets)
            average.mean.addcmul_(
                path.predict(seen[held], coefficients), average.make_room(evidence)
            )
        path = RidgePath(seen)
        coefficients, evidence = path.solve_each(responses)
        coefficients *= weights.make_room(evidence)
        for total, part in zip(
            weights.mean.split(VOXELS, 1), coefficients.split(VOXELS, 1), strict=True
        ):
            by_mode = seen.new_zeros(modes.shape[1] * CHANNELS, part.shape[1])
            by_mode[columns] = path.weights(part)
            total += (modes @ by_mode.view(modes.shape[1], -1)).view_as(total)
    return weights.mean, torch.cat([average.mean for _, average in folds])


def fit_in_pieces(
    features: Tensor, responses: Tensor, size: int, monitor: Monitor
) -> tuple[list[Tensor], Tensor, Tensor]:
    """`fit_windows` for `size` voxels at a time, of `responses` (stimuli, voxels) on the host.

    Returns, on the host, each piece's weights (cells * channels, size), and the predictions
    (stimuli, voxels) for the stimuli that were fitted and for those held out.
    """
    pieces = responses.split(size, 1)
    weights: list[Tensor] = []
    fitted, held_out = [], []

    def progress(fraction: float) -> None:
        monitor.progress((len(weights) + fraction) / len(pieces), "fitting the encoder")

    for piece in pieces:
        weight, centred = fit_windows(features, piece.to(features.device), progress)
        predicted = features @ weight
        weights.append(weight.cpu())
        fitted.append(predicted.cpu())
        # The folds' predictions are centred; give them the offset that the full fit's have.
        held_out.append((centred + predicted.mean(0)).cpu())
        del weight, centred, predicted  # before the next piece takes their place on the device
    return weights, torch.cat(fitted, 1), torch.cat(held_out, 1)
