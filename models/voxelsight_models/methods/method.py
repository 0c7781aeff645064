"""What every method is: a model that turns responses into pictures."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from voxelsight.schemas.options import Options
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries import StepSummary
from voxelsight_data.dataset import Array
from voxelsight_models.library.arguments import FilePath, one_for_each
from voxelsight_models.library.arrays import ArrayImporter
from voxelsight_models.library.estimator import Estimator
from voxelsight_models.library.isolation import isolated
from voxelsight_models.progress import progress_bar
from voxelsight_models.reconstruction import Reconstruction, Targets

Responses = ArrayLike | FilePath | list[FilePath]
SAMPLES = 3  # for each target that is sampled
FAR = 5  # standard deviations; a typical scaled response is 0.7 from its voxel's mean


class Method[OptionsT: Options, SummaryT: StepSummary](Estimator[OptionsT, SummaryT]):
    """A way from responses to pictures. A subclass says how it `learn`s and how it `draw`s."""

    @abstractmethod
    def draw(self, targets: Targets, monitor: Monitor) -> Reconstruction:
        """A picture for each target."""

    def draw_avoiding(self, targets: Targets, stimuli: Array, monitor: Monitor) -> Reconstruction:
        """`draw`, where `stimuli` are thumbnails of the right answers for the first targets.

        A method that retrieves stored images passes over their duplicates. No other looks at them.
        """
        return self.draw(targets, monitor)

    def draw_samples(self, targets: Targets, count: int, monitor: Monitor) -> Tensor | None:
        """(targets, count, size, size, 3) uint8, from what each response leaves open, if it can."""
        return None

    def reconstruct_from_true_latents(self, images: Array) -> Tensor | None:
        """What perfect decoding of `images` would give, as uint8, if that has a meaning."""
        return None

    def reconstruct(
        self,
        responses: Responses,
        *,
        average: ArrayLike | None = None,
        sessions: ArrayLike | None = None,
        progress: bool = True,
    ) -> Array:
        """Pictures (trials, size, size, 3) uint8.

        responses: (trials, voxels), with the columns and units of training. For a model that was
            trained on brain images, the path of such a file, or a list of them.
        average: (trials,) labels. Trials with one label are averaged and give one picture, in the
            order in which the labels first appear.
        sessions: (trials,) labels, as in `fit`.
        """
        with (
            self._asked(responses, average, sessions) as targets,
            progress_bar(progress) as monitor,
        ):
            return self.draw(targets, monitor).pictures.numpy()

    @contextmanager
    def _asked(
        self, responses: Responses, average: ArrayLike | None, sessions: ArrayLike | None
    ) -> Iterator[Targets]:
        """The targets in a user's arguments, in the context in which to answer them."""
        self._require_fitted()
        with isolated(), torch.no_grad():
            targets = self._targets(responses, average, sessions)
            if (distance := float(targets.responses.abs().median())) > FAR:
                warnings.warn(
                    f"These responses typically lie {distance:,.0f} standard deviations from "
                    "training's. Give them in the units that the model was fitted to.",
                    stacklevel=4,
                )
            yield targets

    def _targets(
        self, responses: Responses, average: ArrayLike | None, sessions: ArrayLike | None
    ) -> Targets:
        with TemporaryDirectory(prefix="voxelsight-") as folder:
            importer = ArrayImporter(Path(folder))
            dataset = importer.new_trials(responses, sessions, self.scaling, self.form)
            count = len(dataset.responses)
            labels = range(count) if average is None else one_for_each(average, "average", count)
            trials: dict[str, list[int]] = {}
            for trial, label in enumerate(labels):
                trials.setdefault(str(label), []).append(trial)
            return Targets.of(dataset, list(trials.values()), self.scaling)
