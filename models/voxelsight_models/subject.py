"""A selection of a dataset as scaled tensors, and the scaling that a model keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import Selection, Sides
from voxelsight.schemas.work import Summary
from voxelsight_data.dataset import Array, Dataset
from voxelsight_data.regions import by_area
from voxelsight_models.compute import gather


class Scaling(BaseModel):
    """The voxels that a model expects, and their mean and spread in its training trials."""

    space: str
    ids: list[int]
    session_scaled: bool
    mean: list[float]
    std: list[float]
    trained_on: list[str]  # pixel hashes of the training and validation stimuli

    def save(self, folder: Path) -> None:
        (folder / "scaling.json").write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "Scaling":
        return cls.model_validate_json((folder / "scaling.json").read_bytes())

    def columns(self, dataset: Dataset) -> Array:
        """Where the model's voxels are in `dataset`."""
        voxels = dataset.voxels
        if voxels.space != self.space:
            raise InputError(
                f"The model's voxels come from {self.space}, but these come from {voxels.space}.\n"
                "Give the trials in the form that the model was trained on, with the same mask."
            )
        column = {voxel: place for place, voxel in enumerate(voxels.ids)}
        if missing := sum(voxel not in column for voxel in self.ids):
            raise InputError(
                f"These trials lack {missing:,} of the model's {len(self.ids):,} voxels: they are "
                "outside the mask, or hold NaN.\nUse the mask that the model was trained with."
            )
        return np.array([column[voxel] for voxel in self.ids])

    def apply(self, dataset: Dataset, rows: Sequence[int]) -> Tensor:
        """Scaled responses (rows, voxels)."""
        values = torch.from_numpy(dataset.responses[np.ix_(np.array(rows), self.columns(dataset))])
        if dataset.voxels.session_scaled and not self.session_scaled:
            return values  # they are z-scores already, and the model's means are in raw units
        if self.session_scaled and not dataset.voxels.session_scaled:
            raise InputError(
                "The model was trained on responses z-scored within sessions, but these trials "
                "name no session.\nAdd a session column, and give each session's trials together."
            )
        return values.sub_(torch.tensor(self.mean)).div_(torch.tensor(self.std))


@dataclass(frozen=True)
class Pairs:
    responses: Tensor  # (samples, voxels)
    stimuli: Array  # (samples,), rows of the dataset's images
    repeats: Tensor  # (samples,), the trials behind each response

    def first(self, count: int) -> "Pairs":
        return Pairs(self.responses[:count], self.stimuli[:count], self.repeats[:count])

    def averaged(self) -> "Pairs":
        """One sample for each stimulus, in the order in which they were first shown."""
        places = {stimulus: i for i, stimulus in enumerate(dict.fromkeys(self.stimuli.tolist()))}
        which = torch.tensor([places[stimulus] for stimulus in self.stimuli.tolist()])
        sums = torch.zeros(len(places), self.responses.shape[1]).index_add_(
            0, which, self.responses
        )
        repeats = which.bincount().float()
        return Pairs(sums / repeats[:, None], np.array(list(places)), repeats)


class Subject:
    """What a training step may see of a dataset. It holds no test trial."""

    def __init__(self, dataset: Dataset, sides: Sides, selection: Selection, seed: int) -> None:
        stimulus = np.array(dataset.trials.stimulus)
        if len(set(stimulus[sides.train])) < 2:
            raise InputError(
                "Training needs at least four stimuli with known images, two of them for "
                "validation. These trials have "
                f"{len(set(stimulus[sides.train + sides.validation]))}."
            )
        columns = dataset.columns(selection.regions)
        values = dataset.responses[np.ix_(np.array(sides.train), columns)]
        varying = values.max(0) > values.min(0)
        if not varying.any():
            raise InputError("Every selected voxel is constant in the training trials.")
        columns = columns[varying]
        rows = sides.train + sides.validation
        self.scaling = Scaling(
            space=dataset.voxels.space,
            ids=np.array(dataset.voxels.ids)[columns].tolist(),
            session_scaled=dataset.voxels.session_scaled,
            mean=values.mean(0, dtype=np.float64)[varying].tolist(),
            std=torch.from_numpy(values).std(0, correction=0).numpy()[varying].tolist(),
            trained_on=[dataset.trials.hashes[index] for index in np.unique(stimulus[rows])],
        )
        responses = self.scaling.apply(dataset, rows)
        if selection.shuffle:
            responses = responses[np.random.default_rng(seed).permutation(len(rows))]
        count, ones = len(sides.train), torch.ones(len(rows))
        self.dataset, self.rows, self.shuffled = dataset, rows, selection.shuffle
        self.both = Pairs(responses, stimulus[rows], ones)
        self.train = Pairs(responses[:count], stimulus[rows[:count]], ones[:count])
        self.validation = Pairs(responses[count:], stimulus[rows[count:]], ones[count:])
        inside = {
            name: np.flatnonzero(np.isin(columns, roi)).tolist()
            for name, roi in dataset.voxels.rois.items()
        }
        self.rois = {name: places for name, places in inside.items() if places}
        self.areas = by_area(self.rois)

    @property
    def voxels(self) -> int:
        return len(self.scaling.ids)

    def images(self, pairs: Pairs, side: int) -> Tensor:
        """(samples, side, side, 3) uint8."""
        return gather([(self.dataset.images, pairs.stimuli)], side)

    def save(self, folder: Path) -> Summary:
        """Keep the scaling with a model. Returns what the model's summary says of its subject."""
        self.scaling.save(folder)
        return {
            "space": self.scaling.space,
            "session_scaled": self.scaling.session_scaled,
            "shuffled": self.shuffled,
            "voxels": self.voxels,
            "train_trials": len(self.train.stimuli),
            "validation_trials": len(self.validation.stimuli),
        }
