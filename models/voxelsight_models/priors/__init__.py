"""Image priors: things that sample codes and render them."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import torch
from torch import Tensor

from voxelsight.schemas.options import BankOptions
from voxelsight_models.training.compute import Compute

if TYPE_CHECKING:
    from voxelsight_models.methods.hsgan.generator import HsGanGenerator


@dataclass(frozen=True)
class PriorSources:
    """What a prior's `open_prior` may build on."""

    options: BankOptions
    compute: Compute
    image_sets: list[Path]  # their folders
    generator: "HsGanGenerator | None"


class Prior(Protocol):
    """A source of candidate pictures, each of which is known by a short code."""

    resolution: int  # of the pictures that it renders
    free: int  # how many of a code's first values are standard normal, and so can be refined

    def sample(self, rows: range, generator: torch.Generator) -> Tensor:
        """Codes (rows, values) of these candidates, on the host, in the type they are stored in."""

    def render(self, codes: Tensor) -> Tensor:
        """Pictures (n, 3, resolution, resolution) in [0, 1], of codes on the device."""
