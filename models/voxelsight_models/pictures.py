"""Pictures as tensors (n, 3, resolution, resolution) in [0, 1]."""

import torch
from torch import Tensor
from torch.nn import functional as F


def resize(pictures: Tensor, resolution: int | None) -> Tensor:
    """(n, 3, resolution, resolution). None leaves the pictures as they are."""
    if resolution is None or pictures.shape[-1] == resolution:
        return pictures
    if (
        pictures.shape[-1] <= 16 < resolution
    ):  # figures made of a few cells were shown with hard edges
        return F.interpolate(pictures.float(), (resolution, resolution), mode="nearest-exact")
    if resolution <= 16:
        return F.adaptive_avg_pool2d(pictures.float(), resolution)
    shrinking = pictures.shape[-1] > resolution
    return F.interpolate(
        pictures.float(), (resolution, resolution), mode="bilinear", antialias=shrinking
    )


def to_uint8(pictures: Tensor) -> Tensor:
    """(..., height, width, 3) uint8 on the host, from (..., 3, height, width) in [0, 1]."""
    levels = pictures.detach().float().clamp(0, 1).mul(255).round().to(torch.uint8)
    return levels.movedim(-3, -1).contiguous().cpu()


def grey(pictures: Tensor) -> Tensor:
    """(n, 1, resolution, resolution) luminance, with scikit-image's weights."""
    red, green, blue = pictures.split(1, dim=1)
    return 0.2125 * red + 0.7154 * green + 0.0721 * blue
