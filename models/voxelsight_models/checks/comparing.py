"""What the checks share: pictures to try, and comparing an answer with a reference."""

import numpy as np
import torch
from torch import Tensor

from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_models.training.fallbacks import Disagreement


class Skipped(Exception):
    """A check does not apply to this machine. The message says why."""


def drawn_images(count: int, resolution: int) -> Tensor:
    """(count, resolution, resolution, 3) uint8 on the host, the same each time."""
    return torch.from_numpy(draw_stimuli(count, resolution, np.random.default_rng(0))[0])


def relative_gap(what: str, found: Tensor, expected: Tensor, tolerance: float) -> float:
    """|found - expected| / |expected|. Raises `Disagreement` unless it is below `tolerance`."""
    found, expected = found.cpu().double(), expected.cpu().double()
    gap = float((found - expected).norm() / expected.norm())
    if not gap < tolerance:
        raise Disagreement(f"{what} is off by {gap:.2g}, and may be by {tolerance:g}")
    return gap
