"""An image set as a prior. A code is an image's row."""

import torch
from torch import Tensor

from voxelsight.schemas.options import BankOptions
from voxelsight_data.dataset import Array, ImageSet
from voxelsight_models.priors import Parts
from voxelsight_models.training.compute import Compute, best_compute


class LibraryPrior:
    free = 0

    def __init__(self, sets: list[Array], compute: Compute, allowed: Tensor | None = None) -> None:
        """`allowed` is the codes (n, 2) that may be sampled: which set, and which row of it."""
        self.sets, self.compute, self.allowed = sets, compute, allowed
        self.side = max(images.shape[1] for images in sets)

    def sample(self, rows: range, generator: torch.Generator) -> Tensor:
        assert self.allowed is not None
        return self.allowed[rows.start : rows.stop]

    def render(self, codes: Tensor) -> Tensor:
        pictures = torch.empty(len(codes), self.side, self.side, 3, device=codes.device).permute(
            0, 3, 1, 2
        )
        for which, images in enumerate(self.sets):
            if (mine := codes[:, 0] == which).any():
                pictures[mine] = self.compute.pictures(
                    images[codes[mine, 1].cpu().numpy()], self.side
                )
        return pictures


def open_prior(options: BankOptions, parts: Parts) -> LibraryPrior:
    return LibraryPrior([ImageSet.open(s.path).images for s in parts["images"]], best_compute())
