"""Metrics on pixels. Pictures are (n, 3, size, size) in [0, 1], and each result is (n,)."""

from functools import cache

import torch
from torch import Tensor

from voxelsight_models.evaluation.metrics import Family, Metric
from voxelsight_models.evaluation.metrics.ssim import grey_ssim, ssim, ssim_matrix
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


@cache
def _enlarging(resolution: int, device: torch.device) -> Tensor:
    """(425, resolution): the matrix A for which A @ channel @ A.T is `resize` to that size."""
    stripes = torch.eye(resolution, device=device)[:, None, :, None].expand(-1, 1, -1, resolution)
    return resize(stripes, MINDEYE_RESOLUTION)[:, 0, :, 0].T.contiguous()


def _enlarged_product(first: Tensor, second: Tensor) -> Tensor:
    """(n,): the sum of the products of the enlarged pictures' pixels, without enlarging them."""
    a, b = (_enlarging(pictures.shape[-1], pictures.device) for pictures in (first, second))
    overlap = a.T @ b
    return (first * (overlap @ second @ overlap.T)).sum((1, 2, 3))


def _centred_when_enlarged(pictures: Tensor) -> Tensor:
    weights = _enlarging(pictures.shape[-1], pictures.device).mean(0)
    pictures = pictures - pictures[:, :1, :1, :1]  # so that a plain one is exactly zero
    return pictures - (pictures @ weights @ weights).mean(1).view(-1, 1, 1, 1)


def mindeye_correlation(first: Tensor, second: Tensor) -> Tensor:
    """`pixel_correlation` at MindEye2's size."""
    x, y = _centred_when_enlarged(first), _centred_when_enlarged(second)
    spread = (_enlarged_product(x, x) * _enlarged_product(y, y)).clamp_min(1e-24).sqrt()
    return _enlarged_product(x, y) / spread


def mindeye_ssim(first: Tensor, second: Tensor) -> Tensor:
    """`ssim` at MindEye2's size. Turning grey first gives the same, for a third of the work."""
    pairs = zip(grey(first).split(2), grey(second).split(2), strict=True)  # two fit the cache
    enlarged = ([resize(own, MINDEYE_RESOLUTION) for own in pair] for pair in pairs)
    return torch.cat([grey_ssim(x, y) for x, y in enlarged])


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
            mindeye_correlation,
            2,
        ),
        Metric(
            "ssim_425",
            "SSIM (MindEye2)",
            f"{window}, at 425 px, from stimuli of {stimulus_resolution} px",
            mindeye_ssim,
            2,
        ),
    ]

    def embed(pictures: Tensor) -> list[Tensor]:
        return [resize(pictures, small), resize(pictures, resolution), pictures]

    return Family(None, lambda _: embed, metrics, batch=256)
