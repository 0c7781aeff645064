"""How the stimuli were shown, so that candidates can be shown the same way."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from voxelsight.schemas.options import EncoderOptions
from voxelsight_data.dataset import Array
from voxelsight_models.pictures import grey


def _radius(resolution: int, device: torch.device | None = None) -> Tensor:
    """(resolution, resolution): distance from the centre, 1 at the middle of an edge."""
    axis = (torch.arange(resolution, device=device) + 0.5) * 2 / resolution - 1
    return (axis[:, None] ** 2 + axis**2).sqrt()


@dataclass(frozen=True)
class Appearance:
    """What all the stimuli have in common. Calling it gives pictures (n, 3, height, width) that."""

    grey: bool = False
    aperture: float | None = None  # radius
    surround: tuple[float, ...] = (0.5, 0.5, 0.5)

    @classmethod
    def find(cls, images: Array, options: EncoderOptions) -> "Appearance":
        """From training images (stimuli, height, width, 3) uint8, where options say `auto`."""
        sample = np.asarray(images[:: max(1, len(images) // 200)], np.float32) / 255
        is_grey = bool(np.ptp(sample, axis=-1).mean() < 0.005)
        spread, radius = sample.std(0).mean(-1), _radius(sample.shape[1]).numpy()
        varies = spread > 0.25 * spread[radius < 0.5].mean()
        reach = float(np.sqrt(varies.mean() * 4 / np.pi))  # of a disc with that area
        # A plain border or a square figure also leaves the corners still, but is not round.
        is_round = 0.5 < reach < 1.05 and (varies != (radius < reach)).mean() < 0.02
        wanted = is_round if options.aperture == "auto" else options.aperture
        return cls(
            is_grey if options.grey == "auto" else options.grey,
            (reach if is_round else 1.0) if wanted else None,
            tuple(sample[:, radius > 1.1].mean((0, 1)).tolist()),
        )

    def __call__(self, pictures: Tensor) -> Tensor:
        if self.grey:
            pictures = grey(pictures).expand(-1, 3, -1, -1)
        if self.aperture:
            inside = _radius(pictures.shape[-1], pictures.device) < self.aperture
            pictures = torch.where(
                inside, pictures, pictures.new_tensor(self.surround).view(3, 1, 1)
            )
        return pictures
