"""A selection of a dataset as scaled tensors."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.regions import by_area
from voxelsight.schemas.selection import Selection, TrialSplit
from voxelsight.schemas.steps import Summary
from voxelsight_data.dataset import Array, Dataset
from voxelsight_data.thumbnails import make_thumbnails, save_thumbnails
from voxelsight_models.scaling import Scaling
from voxelsight_models.training.compute import gather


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


class TrainingData:
    """What a training step may see of a dataset. It holds no test trial."""

    def __init__(
        self, dataset: Dataset, sides: TrialSplit, selection: Selection, seed: int
    ) -> None:
        stimulus = np.array(dataset.trials.stimulus)
        if len(set(stimulus[sides.train])) < 2:
            raise InputError(
                "Training needs at least four stimuli with known images, two of them for "
                "validation. These trials have "
                f"{len(set(stimulus[sides.train + sides.validation]))}."
            )
        rows = sides.train + sides.validation
        hashes = [dataset.trials.hashes[index] for index in np.unique(stimulus[rows])]
        self.scaling = Scaling.fit(dataset, sides.train, dataset.columns(selection.regions), hashes)
        columns = self.scaling.columns(dataset)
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
        """Keep the scaling and the stimuli's thumbnails with a model.

        Returns what the model's summary says of its subject.
        """
        self.scaling.save(folder)
        images = (self.dataset.images[stimulus] for stimulus in np.unique(self.both.stimuli))
        save_thumbnails(folder, make_thumbnails(images))
        return {
            "space": self.scaling.space,
            "session_scaled": self.scaling.session_scaled,
            "shuffled": self.shuffled,
            "voxels": self.voxels,
            "train_trials": len(self.train.stimuli),
            "validation_trials": len(self.validation.stimuli),
        }
