"""What a model learns from: a subject's training trials as scaled tensors, and their images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.regions import by_area
from voxelsight.schemas.summaries.models import FitSummary
from voxelsight_data.dataset import Array
from voxelsight_models.image_pool import ImagePool
from voxelsight_models.scaling import Scaling
from voxelsight_models.training.compute import Compute, gather


@dataclass(frozen=True)
class Pairs:
    """Responses, each with the stimulus that evoked it."""

    responses: Tensor  # (samples, voxels), scaled
    stimuli: Array  # (samples,), rows of the dataset's images
    repeats: Tensor  # (samples,), the trials behind each response

    def __getitem__(self, samples: slice) -> "Pairs":
        return Pairs(self.responses[samples], self.stimuli[samples], self.repeats[samples])

    def averaged(self) -> "Pairs":
        """One sample for each stimulus, in the order in which they were first shown."""
        places = {stimulus: i for i, stimulus in enumerate(dict.fromkeys(self.stimuli.tolist()))}
        which = torch.tensor([places[stimulus] for stimulus in self.stimuli.tolist()])
        sums = torch.zeros(len(places), self.responses.shape[1])
        sums.index_add_(0, which, self.responses)
        repeats = which.bincount().float()
        return Pairs(sums / repeats[:, None], np.array(list(places)), repeats)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All that a model may see. It gives no test trial, and no duplicate of a test image.

    Responses are read and scaled on first use, so a model of images alone pays nothing for them.
    """

    pool: ImagePool
    seed: int  # of the shuffled control
    compute: Compute

    @property
    def trials(self) -> list[int]:
        """The dataset's training trials, then its validation trials."""
        return self.pool.split.train + self.pool.split.validation

    @cached_property
    def scaling(self) -> Scaling:
        """Of each voxel, from the training trials alone."""
        self._check_enough_stimuli()
        dataset = self.pool.dataset
        hashes = [dataset.trials.hashes[stimulus] for stimulus in self.pool.training_stimuli]
        columns = dataset.columns(self.pool.selection.regions)
        return Scaling.fit(dataset, self.pool.split.train, columns, hashes)

    @cached_property
    def pairs(self) -> Pairs:
        """One for each of `trials`."""
        dataset, trials = self.pool.dataset, self.trials
        responses = self.scaling.apply(dataset, trials)
        if self.pool.selection.shuffle:
            order = np.random.default_rng(self.seed).permutation(len(trials))
            responses = responses[torch.from_numpy(order)]
        stimuli = np.array(dataset.trials.stimulus)[trials]
        return Pairs(responses, stimuli, torch.ones(len(trials)))

    @property
    def train(self) -> Pairs:
        """The pairs that are not held out for validation."""
        return self.pairs[: len(self.pool.split.train)]

    @property
    def validation(self) -> Pairs:
        """The pairs of stimuli that `train` does not have."""
        return self.pairs[len(self.pool.split.train) :]

    @property
    def voxels(self) -> int:
        return len(self.scaling.ids)

    @cached_property
    def rois(self) -> dict[str, list[int]]:
        """Each region's columns of the scaled responses, by the user's name for it."""
        columns = self.scaling.columns(self.pool.dataset)
        inside = {
            name: np.flatnonzero(np.isin(columns, roi)).tolist()
            for name, roi in self.pool.dataset.voxels.rois.items()
        }
        return {name: places for name, places in inside.items() if places}

    @property
    def areas(self) -> dict[str, list[int]]:
        """As `rois`, by visual area: V1 has both hemispheres' V1v and V1d."""
        return by_area(self.rois)

    def images(self, pairs: Pairs, resolution: int) -> Tensor:
        """(samples, resolution, resolution, 3) uint8, on the host."""
        return gather([(self.pool.dataset.images, pairs.stimuli)], resolution, self.compute)

    def summary(self) -> FitSummary:
        """What a model's summary says of the trials that it was fitted to."""
        return FitSummary(
            space=self.scaling.space,
            session_scaled=self.scaling.session_scaled,
            shuffled=self.pool.selection.shuffle,
            voxels=self.voxels,
            train_trials=len(self.pool.split.train),
            validation_trials=len(self.pool.split.validation),
        )

    def _check_enough_stimuli(self) -> None:
        stimulus = self.pool.dataset.trials.stimulus
        if len({stimulus[trial] for trial in self.pool.split.train}) >= 2:
            return
        given, left = len(self.pool.selected["train"]), len(self.pool.training_stimuli)
        if left < given:
            raise InputError(
                f"{given - left:,} of the {given:,} training images are copies or near copies of "
                "test images, as neighbouring frames of a film are. Too few are left to train on.\n"
                "Test on whole films, scenes or runs that training does not show, with a split "
                "column."
            )
        raise InputError(
            "Training needs at least four stimuli with known images, two of them for validation. "
            f"These trials have {left}."
        )
