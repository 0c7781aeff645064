"""Pictures as tensors (n, 3, side, side) in [0, 1]."""

import torch
from torch import Tensor
from torch.nn import functional as F


def resize(pictures: Tensor, side: int | None) -> Tensor:
    if side is None or pictures.shape[-1] == side:
        return pictures
    if pictures.shape[-1] <= 16 < side:  # figures made of a few cells were shown with hard edges
        return F.interpolate(pictures.float(), (side, side), mode="nearest-exact")
    if side <= 16:
        return F.adaptive_avg_pool2d(pictures.float(), side)
    shrinking = pictures.shape[-1] > side
    return F.interpolate(pictures.float(), (side, side), mode="bilinear", antialias=shrinking)


def to_uint8(pictures: Tensor) -> Tensor:
    """(..., side, side, 3) uint8 on the host, from (..., 3, side, side) in [0, 1]."""
    levels = pictures.detach().float().clamp(0, 1).mul(255).round().to(torch.uint8)
    return levels.movedim(-3, -1).contiguous().cpu()


def grey(pictures: Tensor) -> Tensor:
    """(n, 1, side, side) luminance, with scikit-image's weights."""
    red, green, blue = pictures.split(1, dim=1)
    return 0.2125 * red + 0.7154 * green + 0.0721 * blue
