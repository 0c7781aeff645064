"""The device's arithmetic and our solvers, against direct computations."""

import torch
from torch.nn import functional as F

from voxelsight_models.checks.comparing import drawn_images, relative_gap
from voxelsight_models.checks.timing import per_second
from voxelsight_models.evaluation.metrics.ssim import ssim, ssim_matrix
from voxelsight_models.pretrained.backbones import resnet
from voxelsight_models.regression import RidgePath
from voxelsight_models.training.compute import Compute


def check_fp32(compute: Compute) -> str:
    """TF32 would be off by about 3e-4."""
    generator = torch.Generator().manual_seed(0)
    maps = torch.randn(8, 64, 32, 32, generator=generator)
    kernels = torch.randn(64, 64, 3, 3, generator=generator)
    matrix = torch.randn(512, 512, generator=generator)
    there = matrix.to(compute.device)
    convolved = F.conv2d(maps.to(compute.device), kernels.to(compute.device))
    gap = max(
        relative_gap("a convolution", convolved, F.conv2d(maps.double(), kernels.double()), 5e-5),
        relative_gap("a product", there @ there, matrix.double() @ matrix.double(), 5e-5),
    )
    return f"a convolution and a product are within {gap:.0e} of float64"


def check_ridge(compute: Compute) -> str:
    """The ridge solver on the device, against a direct solution."""
    generator, gaps = torch.Generator().manual_seed(0), []
    for trials, width in ((200, 600), (600, 200)):  # the solver has a way for each
        features = torch.randn(trials, width, generator=generator)
        targets = torch.randn(trials, 50, generator=generator)
        features, targets = features - features.mean(0), targets - targets.mean(0)
        path = RidgePath(features.to(compute.device))
        alpha = path.alphas[8]
        found = path.weights(path.solve(targets.to(compute.device), alpha))
        exact = features.double()
        gram = exact.T @ exact + float(alpha) * torch.eye(width)
        expected = torch.linalg.solve(gram, exact.T @ targets.double())
        gaps.append(relative_gap("the ridge solver", found, expected, 1e-3))
    return f"within {max(gaps):.0e} of a direct solution in float64"


def check_ssim(compute: Compute) -> str:
    """SSIM of all pairs at once on the device, against one pair at a time on the host."""
    pictures = compute.pictures(drawn_images(16, 64))
    host = pictures.cpu()
    expected = torch.stack([ssim(one.expand_as(host), host) for one in host])
    gap = relative_gap("SSIM of all pairs", ssim_matrix(pictures, pictures), expected, 1e-3)
    return f"all pairs at once are within {gap:.0e} of each pair alone on the CPU"


@torch.no_grad()
def check_features(compute: Compute) -> str:
    """A frozen ResNet with folded norms in the device's precision, against the plain one."""
    pictures = compute.pictures(drawn_images(compute.batch(128), 128))
    fast = resnet("resnet18", compute)
    plain = resnet("resnet18", Compute(compute.device, fast=False))
    gap = max(
        relative_gap("a feature map", found, expected, 0.1)
        for found, expected in zip(fast(pictures), plain(pictures), strict=True)
    )
    ours = per_second(lambda: fast(pictures), len(pictures), compute)
    theirs = per_second(lambda: plain(pictures), len(pictures), compute)
    return f"ResNet-18 is within {gap:.0e} of plain fp32; {ours} images/s against {theirs}"
