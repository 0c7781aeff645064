"""What every method is asked, and what it gives back."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor

from voxelsight.schemas.steps import Monitor
from voxelsight_data.dataset import Array
from voxelsight_models.scaling import Scaling


@dataclass(frozen=True)
class Targets:
    responses: Tensor  # (targets, voxels), scaled
    repeats: Tensor  # (targets,)
    # Of the stimuli, by target, where known. They serve only to keep duplicates out.
    thumbnails: dict[int, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Reconstruction:
    pictures: Tensor  # (targets, size, size, 3) uint8
    candidates: Tensor | None = None  # (targets, kept, size, size, 3) uint8, best first
    details: dict[str, list[Any]] = field(default_factory=dict)  # a value for each target


class Reconstructor(Protocol):
    """Built from a model's `Artifact`, by the class that its catalogue entry names."""

    scaling: Scaling

    def __call__(self, targets: Targets, monitor: Monitor) -> Reconstruction: ...

    def ceiling(self, images: Array) -> Tensor | None:
        """The pictures that perfect decoding of these stimuli would give, if that has a meaning."""
