"""What every method is: a model that turns responses into pictures."""

from abc import abstractmethod
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from voxelsight.schemas.options import Options
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries import StepSummary
from voxelsight_data.dataset import Array
from voxelsight_models.library.arrays import ArrayImporter, one_for_each
from voxelsight_models.library.estimator import Estimator
from voxelsight_models.progress import progress_bar
from voxelsight_models.reconstruction import Reconstruction, Targets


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

    def reconstruct_from_true_latents(self, images: Array) -> Tensor | None:
        """What perfect decoding of `images` would give, as uint8, if that has a meaning."""
        return None

    def reconstruct(
        self,
        responses: ArrayLike | str | PathLike[str],
        *,
        average: ArrayLike | None = None,
        sessions: ArrayLike | None = None,
        progress: bool = True,
    ) -> Array:
        """Pictures (trials, size, size, 3) uint8.

        responses: (trials, voxels), with the columns and units of training. For a model that was
            trained on brain images, the path of such a file.
        average: (trials,) labels. Trials with one label are averaged and give one picture, in the
            order in which the labels first appear.
        sessions: (trials,) labels, as in `fit`.
        """
        self._require_fitted()
        with TemporaryDirectory(prefix="voxelsight-") as folder:
            importer = ArrayImporter(Path(folder))
            dataset = importer.new_trials(responses, {"session": sessions}, self.scaling.space)
            count = len(dataset.responses)
            labels = range(count) if average is None else one_for_each(average, "average", count)
            trials: dict[str, list[int]] = {}
            for trial, label in enumerate(labels):
                trials.setdefault(str(label), []).append(trial)
            targets = Targets.of(dataset, list(trials.values()), self.scaling)
        with progress_bar(progress) as monitor, torch.no_grad():
            return self.draw(targets, monitor).pictures.numpy()
