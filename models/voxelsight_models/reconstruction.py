"""What every method is asked, and what it gives back."""

from dataclasses import dataclass, field

import torch
from pydantic import JsonValue
from torch import Tensor

from voxelsight_data.dataset import Array, Dataset
from voxelsight_models.scaling import Scaling

Details = dict[str, list[JsonValue]]  # by name, a value for each target


@dataclass(frozen=True)
class Targets:
    """The responses to reconstruct from. Each is one trial, or the mean of a stimulus's repeats."""

    responses: Tensor  # (targets, voxels), scaled
    repeats: Tensor  # (targets,)

    @classmethod
    def of(cls, dataset: Dataset, trials: list[list[int]], scaling: Scaling) -> "Targets":
        """One for each list of `trials`, which are scaled first and averaged after."""
        repeats = [len(own) for own in trials]
        scaled = scaling.apply(dataset, [trial for own in trials for trial in own])
        responses = torch.stack([own.mean(0) for own in scaled.split(repeats)])
        return cls(responses, torch.tensor(repeats).float())

    def first(self, count: int) -> "Targets":
        return Targets(self.responses[:count], self.repeats[:count])


@dataclass(frozen=True)
class Reconstruction:
    """A method's answer for each target."""

    pictures: Tensor  # (targets, size, size, 3) uint8
    candidates: Tensor | None = None  # (targets, kept, size, size, 3) uint8, best first
    details: Details = field(default_factory=dict)
    agreement: Tensor | None = None  # (targets, cells, cells), of samples, from 0 to 1


@dataclass(frozen=True)
class TestTrials:
    """Targets with their right answers, on which a method's parts are diagnosed."""

    targets: Targets
    dataset: Dataset
    first_trials: list[int]  # of each target
    stimuli: list[int]  # of the first targets; the rest have no known image
    controls: bool  # whether diagnostics that cost a pass over the images are wanted

    @property
    def images(self) -> Array:
        """(known targets, resolution, resolution, 3) uint8."""
        return self.dataset.images[self.stimuli]
