"""What every fitted model is: options, the fitted models that it builds on, and files."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import Options
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries import StepSummary
from voxelsight.schemas.summaries.models import FitSummary
from voxelsight_data.dataset import Array
from voxelsight_data.thumbnails import load_thumbnails, make_thumbnails, save_thumbnails
from voxelsight_models.library.form import ArrayForm
from voxelsight_models.reconstruction import Details, TestTrials
from voxelsight_models.report.wording import Description
from voxelsight_models.scaling import Scaling
from voxelsight_models.storage import load_tensors, save_model
from voxelsight_models.training.compute import Compute, Device, compute_on
from voxelsight_models.training_data import TrainingData


class Model[OptionsT: Options, SummaryT: StepSummary](ABC):
    """A method, or a part of one. A subclass says how it `learn`s, and `describe`s itself.

    What it puts in `weights` is stored for it. One that holds networks has a `write` and a `read`.
    """

    kind: ClassVar[str]  # its entry in the catalogue
    summary: SummaryT  # what fitting found

    def __init__(self, *, options: OptionsT, seed: int = 0, device: Device = None) -> None:
        self.options, self.seed = options, seed
        self.compute: Compute = compute_on(device)
        self.label = type(self).__name__  # what messages call it
        self.dependencies: dict[str, list[Model[Any, Any]]] = {}  # fitted, by the input they fill
        self.image_sets: list[Path] = []  # folders that it needs even after fitting
        self.weights: dict[str, Tensor] = {}
        self.own_scaling: Scaling | None = None
        self.trained_on = make_thumbnails([])  # of the images whose responses it learnt from
        self.form: ArrayForm | None = None  # of its training arrays, if the library fitted it

    @abstractmethod
    def learn(self, data: TrainingData, monitor: Monitor) -> SummaryT:
        """Fit this model itself. Its `dependencies` are fitted already."""

    @staticmethod
    @abstractmethod
    def describe(options: OptionsT, summary: SummaryT) -> Description:
        """Its sentence in a report's paragraph of methods, and its departures from the paper."""

    def write(self, folder: Path) -> None:
        """Store what `learn` found."""
        save_model(folder, self.weights)

    def read(self, folder: Path) -> None:
        """Take up what `write` stored. The options and the dependencies are set already."""
        self.weights = load_tensors(folder)

    def refuse_seen(self, thumbnails: Array) -> None:
        """Raise if it learnt any of these test images without their responses."""
        return

    def diagnose(self, test: TestTrials) -> Details:
        """How this part does on each test target, for the report."""
        return {}

    def keep_files(self) -> None:
        """Take its own copy of any files that it still reads, since theirs may soon be gone."""
        return

    @property
    def name(self) -> str:
        """What experiments and reports call it."""
        step = STEPS[self.kind]
        return step.method or step.group or self.kind

    @property
    def is_fitted(self) -> bool:
        return hasattr(self, "summary")

    @property
    def scaling(self) -> Scaling:
        """The voxels that it expects, and their units: its own, or else those of its parts."""
        return next(part.own_scaling for part in reversed([*self.parts()]) if part.own_scaling)

    def dependency[ModelT: Model[Any, Any]](self, name: str, kind: type[ModelT]) -> ModelT:
        """The one fitted model that fills the input `name`."""
        (found,) = self.dependencies[name]
        assert isinstance(found, kind)
        return found

    def parts(self) -> Iterator["Model[Any, Any]"]:
        """Every model that it builds on, each once and after its own, and then itself."""
        inner = [own for models in self.dependencies.values() for own in models]
        yield from dict.fromkeys(part for model in inner for part in model.parts())
        yield self

    def adopt(self, data: TrainingData) -> FitSummary:
        """Take on the voxels and the stimuli of `data`, as a model of responses must."""
        self.own_scaling = data.scaling
        images = data.pool.dataset.images
        self.trained_on = make_thumbnails(images[row] for row in data.pool.training_stimuli)
        return data.summary()

    def train(self, data: TrainingData, monitor: Monitor) -> Self:
        """`learn` from its own seed, whatever ran before."""
        torch.manual_seed(self.seed)
        self.summary = self.learn(data, monitor)
        return self

    def store(self, folder: Path) -> None:
        """Write its own files, without those of its dependencies."""
        self.write(folder)
        if self.own_scaling:
            self.own_scaling.save(folder)
        if len(self.trained_on):
            save_thumbnails(folder, self.trained_on)
        if self.form:
            self.form.save(folder)

    def restore(self, folder: Path, summary: SummaryT) -> None:
        """Read what `store` wrote."""
        self.summary = summary
        self.own_scaling = Scaling.load(folder) if Scaling.is_in(folder) else None
        self.trained_on = load_thumbnails(folder)
        self.form = ArrayForm.load(folder)
        self.read(folder)


AnyModel = Model[Any, Any]


def common_scaling(*models: AnyModel) -> Scaling:
    """The scaling of models that are to work together, which must be the same."""
    if any(model.scaling != models[0].scaling for model in models):
        raise InputError(
            f"{' and '.join(model.label for model in models)} were trained on different trials or "
            "voxels.\nTrain them on one selection."
        )
    return models[0].scaling
