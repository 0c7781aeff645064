"""Metrics on pixels. Pictures are (n, 3, size, size) in [0, 1], and each result is (n,)."""

from collections.abc import Callable

import torch
from torch import Tensor

from voxelsight_models.evaluation.metrics import Family, Metric
from voxelsight_models.evaluation.metrics.ssim import ssim, ssim_matrix
from voxelsight_models.pictures import grey, resize
from voxelsight_models.regression import correlate

HISTOGRAM_BINS, INFORMATION_BINS = 256, 32
MINDEYE_RESOLUTION = 425


def mse(first: Tensor, second: Tensor) -> Tensor:
    """The mean squared error over pixels and colours."""
    return (first - second).square().mean((1, 2, 3))


def pixel_correlation(first: Tensor, second: Tensor) -> Tensor:
    """Pearson's r over pixels and colours."""
    return correlate(first.flatten(1), second.flatten(1), 1)


def _bins(pictures: Tensor, count: int) -> Tensor:
    """(n, pixels): the bin of each 8-bit grey level."""
    return (grey(pictures).flatten(1) * 255).round().long() * count // 256


def _shares(bins: Tensor, count: int) -> Tensor:
    counts = torch.zeros(len(bins), count, device=bins.device)
    return counts.scatter_add_(1, bins, torch.ones_like(bins, dtype=counts.dtype)) / bins.shape[1]


def histogram_similarity(first: Tensor, second: Tensor) -> Tensor:
    """HS-GAN's equation 13, over the bins that are not empty in both."""
    a, b = (
        _shares(_bins(pictures, HISTOGRAM_BINS), HISTOGRAM_BINS) for pictures in (first, second)
    )
    return (torch.minimum(a, b) / torch.maximum(a, b)).nanmean(1)


def mutual_information(first: Tensor, second: Tensor) -> Tensor:
    """HS-GAN's equation 14, in nats."""
    count = INFORMATION_BINS
    a, b = _bins(first, count), _bins(second, count)
    alone, other, joint = (
        torch.special.entr(_shares(bins, count**2)).sum(1) for bins in (a, b, a * count + b)
    )
    information: Tensor = alone + other - joint
    return information


def _at_mindeye_size(
    measure: Callable[[Tensor, Tensor], Tensor],
) -> Callable[[Tensor, Tensor], Tensor]:
    def resized(first: Tensor, second: Tensor) -> Tensor:
        # Two at a time fit the cache, and planar pictures resize three times as fast.
        parts = zip(first.contiguous().split(2), second.contiguous().split(2), strict=True)
        return torch.cat(
            [
                measure(resize(a, MINDEYE_RESOLUTION), resize(b, MINDEYE_RESOLUTION))
                for a, b in parts
            ]
        )

    return resized


def family(resolution: int, stimulus_resolution: int) -> Family:
    """For pictures and stimuli of those resolutions. Its features are pictures at three."""
    small = min(resolution, stimulus_resolution)
    window = "grey, Gaussian window of 11 px with sigma 1.5"
    metrics = [
        Metric("pixel_correlation", "Pixel correlation", f"RGB at {small} px", pixel_correlation),
        Metric("mse", "MSE", f"RGB in [0, 1] at {small} px", mse, lower_is_better=True),
        Metric("ssim", "SSIM", f"{window}, at {resolution} px", ssim, 1),
        Metric(
            "ssim_two_way",
            "Two-way by SSIM",
            f"{window}, at {resolution} px",
            ssim_matrix,
            1,
            "two-way",
        ),
        Metric(
            "histogram_similarity",
            "Histogram similarity",
            f"{HISTOGRAM_BINS} grey bins at {resolution} px, without those empty in both",
            histogram_similarity,
            1,
        ),
        Metric(
            "mutual_information",
            "Mutual information",
            f"nats, {INFORMATION_BINS} grey bins at {resolution} px",
            mutual_information,
            1,
        ),
        Metric(
            "pixcorr_425",
            "PixCorr (MindEye2)",
            f"RGB at 425 px, from stimuli of {stimulus_resolution} px",
            _at_mindeye_size(pixel_correlation),
            2,
        ),
        Metric(
            "ssim_425",
            "SSIM (MindEye2)",
            f"{window}, at 425 px, from stimuli of {stimulus_resolution} px",
            _at_mindeye_size(ssim),
            2,
        ),
    ]

    def embed(pictures: Tensor) -> list[Tensor]:
        return [resize(pictures, small), resize(pictures, resolution), pictures]

    return Family(None, lambda _: embed, metrics, batch=256)
