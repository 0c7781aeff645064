"""Structural similarity (Wang et al. 2004), of pictures (n, 3, size, size) in [0, 1]."""

import torch
from torch import Tensor
from torch.nn import functional as F

from voxelsight_models.pictures import grey

WINDOW, SIGMA = 11, 1.5
C1, C2 = 0.01**2, 0.03**2


def _gaussian(device: torch.device) -> Tensor:
    return (-((torch.arange(WINDOW, device=device) - WINDOW // 2) ** 2) / (2 * SIGMA**2)).softmax(0)


def _smooth(maps: Tensor) -> Tensor:
    """The Gaussian means of (n, size, size), as channels of one picture, which is fastest."""
    weights, count = _gaussian(maps.device).repeat(len(maps), 1, 1, 1), len(maps)
    stacked = maps[None].contiguous(memory_format=torch.channels_last)
    along_rows = F.conv2d(stacked, weights, groups=count)
    return F.conv2d(along_rows, weights.mT, groups=count)[0].contiguous()


def ssim(first: Tensor, second: Tensor) -> Tensor:
    """(n,), of matching pictures. In grey, with a Gaussian window and population covariances."""
    return grey_ssim(grey(first), grey(second))


def grey_ssim(first: Tensor, second: Tensor) -> Tensor:
    """`ssim` of pictures (n, 1, size, size) that are grey already."""
    x, y = first[:, 0] - 0.5, second[:, 0] - 0.5  # centred, to keep fp32 exact enough
    mx, my, squares, xy = _smooth(torch.cat([x, y, x * x + y * y, x * y])).chunk(4)
    structure = (2 * (xy - mx * my) + C2) / (squares - mx * mx - my * my + C2)
    mx, my = mx + 0.5, my + 0.5
    return ((2 * mx * my + C1) / (mx * mx + my * my + C1) * structure).mean((1, 2))


def _windows(strip: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Weighted deviations (places, n, 121), means and variances (places, n) along a strip."""
    weights = torch.outer(*[_gaussian(strip.device)] * 2).flatten()
    patches = strip.unfold(2, WINDOW, 1).permute(2, 0, 1, 3).flatten(2)
    mean = patches @ weights
    deviations = (patches - mean[..., None]).mul_(weights.sqrt())
    return deviations, mean, torch.linalg.vector_norm(deviations, dim=2).square()


def ssim_matrix(first: Tensor, second: Tensor) -> Tensor:
    """(n, m): `ssim` of every pair. At one place, all pairs' covariances are one matrix product."""
    x, y = grey(first)[:, 0], grey(second)[:, 0]
    places = x.shape[-1] - WINDOW + 1
    total = x.new_zeros(len(x), len(y))
    step = max(1, (2**24 if x.is_cuda else 2**18) // total.numel())  # what the cache holds
    for row in range(places):
        (dx, mx, vx), (dy, my, vy) = (_windows(z[:, row : row + WINDOW]) for z in (x, y))
        # Each of SSIM's other three factors is a sum or a product of one term from each picture.
        ax, ay, bx, by = mx * mx + C1, my * my, vx + C2, vy
        left = torch.stack([ax * bx, ax, bx, torch.ones_like(ax)], 2)
        right = torch.stack([torch.ones_like(ay), by, ay, ay * by], 1)
        means_x, means_y = (
            F.pad(2 * mx[..., None], (0, 1), value=C1),
            F.pad(my[:, None], (0, 0, 0, 1), value=1.0),
        )
        for start in range(0, places, step):
            at = slice(start, start + step)
            above = (dx[at] @ dy[at].mT).add_(C2 / 2).mul_(means_x[at] @ means_y[at])
            total += above.div_(left[at] @ right[at]).sum(0)
    return total * (2 / places**2)
