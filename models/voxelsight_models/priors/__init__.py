"""Image priors: things that sample codes and render them."""

from typing import Protocol

import torch
from torch import Tensor

from voxelsight.schemas.steps import Artifact

Parts = dict[str, list[Artifact]]  # a bank's inputs


class Prior(Protocol):
    side: int  # of the pictures that it renders
    free: int  # how many of a code's first values are standard normal, and so can be refined

    def sample(self, rows: range, generator: torch.Generator) -> Tensor:
        """Codes (rows, values) of these candidates, on the host, in the type they are stored in."""

    def render(self, codes: Tensor) -> Tensor:
        """Pictures (n, 3, side, side) in [0, 1], of codes on the device."""
