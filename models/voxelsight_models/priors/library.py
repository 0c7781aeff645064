"""Image sets as a prior."""

import torch
from torch import Tensor

from voxelsight_data.dataset import Array, ImageSet
from voxelsight_models.priors import PriorSources
from voxelsight_models.training.compute import Compute


class LibraryPrior:
    """A code is two numbers: which set, and which row of it."""

    free = 0

    def __init__(self, sets: list[Array], compute: Compute) -> None:
        self.sets, self.compute = sets, compute
        self.resolution = max(images.shape[1] for images in sets)
        self.allowed = torch.empty(0, 2, dtype=torch.int64)

    def allow(self, rows: list[Array]) -> int:
        """Sample from just these rows of each set. Returns how many they are."""
        codes = [
            torch.cartesian_prod(torch.tensor([which]), torch.from_numpy(own))
            for which, own in enumerate(rows)
        ]
        self.allowed = torch.cat(codes)
        return len(self.allowed)

    def sample(self, rows: range, generator: torch.Generator) -> Tensor:
        return self.allowed[rows.start : rows.stop]

    def render(self, codes: Tensor) -> Tensor:
        shape = len(codes), self.resolution, self.resolution, 3
        pictures = torch.empty(shape, device=codes.device).permute(0, 3, 1, 2)
        for which, images in enumerate(self.sets):
            if (mine := codes[:, 0] == which).any():
                rows = codes[mine, 1].cpu().numpy()
                pictures[mine] = self.compute.pictures(images[rows], self.resolution)
        return pictures


def open_prior(sources: PriorSources) -> LibraryPrior:
    """The bank's extra images."""
    sets = [ImageSet.open(folder).images for folder in sources.image_sets]
    return LibraryPrior(sets, sources.compute)
