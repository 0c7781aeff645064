"""Moving a prior's codes by gradient steps, so that their pictures fit better."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from voxelsight.schemas.errors import Stopped
from voxelsight.schemas.options import MatchingOptions
from voxelsight.schemas.steps import Monitor
from voxelsight_models.pictures import to_uint8
from voxelsight_models.training.compute import Compute, in_even_batches

LOSS_SCALE = 256.0  # Adam ignores it, and it keeps fp16 gradients from vanishing


def _shift(pictures: Tensor, generator: torch.Generator) -> Tensor:
    """All moved alike at random, by up to a 32nd of their width."""
    width = pictures.shape[-1]
    reach = width // 32
    top, left = torch.randint(2 * reach + 1, (2,), generator=generator).tolist()
    padded = F.pad(pictures, [reach] * 4, mode="reflect")
    return padded[..., top : top + width, left : left + width]


@torch.enable_grad()
def refine(
    render: Callable[[Tensor], Tensor],
    misfit: Callable[[Tensor, Tensor], Tensor],
    moves: Tensor,
    steps: int,
    step_size: float,
    penalty: float,
    monitor: Monitor,
) -> Tensor:
    """Minimise misfit + penalty * |move|^2 for each of `moves` (n, values), which start at zero.

    `misfit` takes the pictures and the same pictures slightly shifted, and gives (n,). Showing a
    network the shifted ones keeps the steps from exploiting its blind spots at exact pixels.
    """
    moves = moves.clone().requires_grad_()
    optimiser = torch.optim.Adam([moves], step_size, betas=(0.8, 0.99))
    generator = torch.Generator().manual_seed(0)
    for step in range(steps):
        if monitor.stopping():
            raise Stopped
        optimiser.param_groups[0]["lr"] = step_size * min(1, 2 * (1 - step / steps))
        pictures = render(moves)
        loss = misfit(pictures, _shift(pictures, generator)).sum() + penalty * moves.square().sum()
        optimiser.zero_grad()
        (LOSS_SCALE * loss).backward()
        assert moves.grad is not None
        # One gradient that overflows fp16 would otherwise spoil every later step of its picture.
        moves.grad.nan_to_num_(0, 0, 0)
        optimiser.step()
    return moves.detach()


def batch_size(options: MatchingOptions, compute: Compute) -> int:
    """How many pictures to refine at once."""
    # A backward pass takes several times the memory of a frozen network's forward pass.
    return max(1, compute.batch(options.input_size) // (4 if compute.cuda else 2))


def draw_in_batches(
    pictures_of: Callable[[Tensor, Tensor], Tensor],
    rows: tuple[Tensor, Tensor],
    size: int,
    monitor: Monitor,
) -> Tensor:
    """Pictures (n, height, width, 3) uint8, by a function that refines `size` of them at once."""
    done: list[Tensor] = []
    for pictures in in_even_batches(pictures_of, size, *rows):
        done.append(to_uint8(pictures))
        monitor.progress(sum(map(len, done)) / len(rows[0]), "refining pictures")
    return torch.cat(done)
