"""The base of a user's own method. Its subclass deals only in NumPy arrays."""

import inspect
import random
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxelsight.planning import custom
from voxelsight.planning.catalogue.model_steps import CUSTOM, METHODS
from voxelsight.planning.presets import OptionGroups, resolve_options, validate
from voxelsight.schemas.custom import CustomOptions
from voxelsight.schemas.errors import VoxelsightError
from voxelsight.schemas.options import PictureOptions
from voxelsight.schemas.resources import Preset
from voxelsight.schemas.selection import Selection
from voxelsight.schemas.steps import Artifact, Monitor
from voxelsight.schemas.summaries.models import CustomSummary
from voxelsight_data.dataset import Array
from voxelsight_data.io.model_import import MODEL_ENDINGS
from voxelsight_models.image_pool import thumbnails_of
from voxelsight_models.methods.method import Method
from voxelsight_models.pictures import resize, to_uint8
from voxelsight_models.reconstruction import Reconstruction, Targets
from voxelsight_models.report.wording import Description
from voxelsight_models.storage import load_facts, load_tensors, save_model
from voxelsight_models.training.compute import Device, gather
from voxelsight_models.training_data import TrainingData


@dataclass(frozen=True)
class Examples:
    """What a method of your own learns from. It holds no test image, nor a duplicate of one."""

    responses: Array  # (trials, voxels) float32, each voxel with mean 0 and spread 1
    images: Array  # (trials, size, size, 3) uint8
    is_validation: Array  # (trials,), true for the trials of a tenth of the stimuli
    extra_images: Array  # (images, size, size, 3) uint8; there may be none
    rois: dict[str, list[int]]  # each region's columns


class CustomMethod(Method[CustomOptions, CustomSummary]):
    """Subclass it with `learn_from` and `pictures_for`, and keep what is learnt in `weights`.

    The first paragraph of the subclass's docstring goes into the report. To take options, give it
    a nested class `Settings`, derived from this one's.
    """

    class Settings(PictureOptions):
        """A method's own options, as `self.settings` has them."""

    kind = CUSTOM
    weights: dict[str, Any]  # NumPy arrays, tensors or numbers

    def __init__(self, preset: Preset | None = None, *, device: Device = None, **given: Any):
        super().__init__(preset, device=device, **given)
        values = {"size": self.options.size, **self.options.settings}
        self.settings: Any = validate(self.Settings, values, f"{self.name}.")
        self.monitor = Monitor()  # long loops call its `progress`, which also lets them be stopped

    @abstractmethod
    def learn_from(self, examples: Examples) -> None:
        """Fit the method, and put all that it needs later in `self.weights`."""

    @abstractmethod
    def pictures_for(self, responses: Array) -> Array:
        """Squares (trials, height, width[, 3]), uint8 or in [0, 1], of (trials, voxels)."""

    @property
    def name(self) -> str:
        return self.options.method

    def learn(self, data: TrainingData, monitor: Monitor) -> CustomSummary:
        if self.options.code and self.options.code != custom.source_digest(self.name):
            raise VoxelsightError(
                f"The source of {self.name} is not what it was when this job was submitted.\n"
                "Submit it again. The service and its workers need the same version."
            )
        fitted, size = self.adopt(data), self.options.size
        extra, duplicates = np.empty((0, size, size, 3), np.uint8), list[str]()
        if data.pool.image_sets:
            sets, duplicates = data.pool.extra_images(monitor)
            extra = gather(sets, size, self.compute).numpy()
            self.trained_on = np.concatenate([self.trained_on, thumbnails_of(sets)])
        examples = Examples(
            data.pairs.responses.numpy(),
            data.images(data.pairs, size).numpy(),
            np.arange(len(data.trials)) >= len(data.train.stimuli),
            extra,
            data.rois,
        )
        self._begin(monitor, f"fitting {self.name}")
        self.learn_from(examples)
        description = " ".join(inspect.cleandoc(type(self).__doc__ or "").split("\n\n")[0].split())
        return CustomSummary(**dict(fitted), description=description, copies_left_out=duplicates)

    def draw(self, targets: Targets, monitor: Monitor) -> Reconstruction:
        self._begin(monitor, f"reconstructing with {self.name}")
        with torch.enable_grad():
            given = self.pictures_for(targets.responses.numpy().copy())
        pictures = self._checked(given, len(targets.responses))
        return Reconstruction(to_uint8(resize(pictures, self.options.size)))

    def _begin(self, monitor: Monitor, stage: str) -> None:
        """Seed whichever generator the subclass draws from."""
        self.monitor = monitor
        monitor.progress(0, stage)
        random.seed(self.seed)
        np.random.seed(self.seed)
        torch.manual_seed(self.seed)

    def _checked(self, given: Array | Tensor, count: int) -> Tensor:
        """What `pictures_for` gave, as (count, 3, height, width) in [0, 1]."""
        values = given.detach().cpu().numpy() if isinstance(given, Tensor) else np.asarray(given)
        shape, who = values.shape, f"{type(self).__name__}.pictures_for"
        if values.ndim == 3:
            values = np.repeat(values[..., None], 3, axis=3)
        if values.ndim != 4 or values.shape != (count, shape[1], shape[1], 3):
            raise VoxelsightError(
                f"{who} must give square pictures ({count}, height, width[, 3]), not {shape}."
            )
        if values.dtype == np.uint8:
            values = values / np.float32(255)
        elif not (values.min() >= 0 and values.max() <= 1):
            raise VoxelsightError(
                f"{who} gave {values.dtype} from {values.min():g} to {values.max():g}.\n"
                "Give uint8, or clip to [0, 1]."
            )
        return torch.from_numpy(values.astype(np.float32)).permute(0, 3, 1, 2)

    def write(self, folder: Path) -> None:
        tensors, arrays = {}, []
        for name, value in self.weights.items():
            if isinstance(value, Tensor):
                tensors[name] = value.clone()
            elif (array := np.array(value, order="C")).dtype.kind in "biuf":
                tensors[name] = torch.from_numpy(array)
                arrays.append(name)
            else:
                raise VoxelsightError(
                    f"The weight {name} of {self.name} is a {type(value).__name__}.\n"
                    "Keep only numbers, arrays of them and tensors, or write `write` and `read`."
                )
        save_model(folder, tensors, arrays=arrays)

    def read(self, folder: Path) -> None:
        arrays = load_facts(folder)["arrays"]
        self.weights = {
            name: tensor.numpy()[()] if name in arrays else tensor
            for name, tensor in load_tensors(folder).items()
        }

    def store(self, folder: Path) -> None:
        """Also prove that it comes back whole: a network left out would return untrained."""
        super().store(folder)
        for file in folder.rglob("*"):
            if file.is_file() and not file.name.endswith(MODEL_ENDINGS):
                raise VoxelsightError(
                    f"{self.name} wrote {file.name}, but a model's files must end in "
                    f"{', '.join(MODEL_ENDINGS)}."
                )
        responses = torch.randn(2, self.summary.voxels, generator=torch.Generator().manual_seed(0))
        targets = Targets(responses, torch.ones(2))
        before = self.draw(targets, Monitor()).pictures.float()
        loaded = type(self)(options=self.options, seed=self.seed, device=self.compute)
        loaded.restore(folder, self.summary)
        remedy = "Keep all that it learns in `self.weights`, and seed randomness with `self.seed`."
        try:
            after = loaded.draw(targets, Monitor()).pictures
        except AttributeError as error:
            raise VoxelsightError(f"{self.name} fails once loaded: {error}.\n{remedy}") from error
        if (before - after).abs().mean() > 0.5:  # of 255 levels
            raise VoxelsightError(f"{self.name} gives other pictures once loaded.\n{remedy}")

    def _resolve_options(self) -> OptionGroups:
        name, overrides = self._entry_name(), {}
        for option, value in self.overrides.items():
            overrides[option if option in Selection.model_fields else f"{name}.{option}"] = value
        groups = resolve_options(self.preset, overrides, methods=[name])
        groups[self._group()] = groups[name]
        return groups

    @classmethod
    def _entry_name(cls) -> str:
        """Its entry point's, by which the service finds it, or else its own in lower case."""
        for name, entry in custom.installed().items():
            if entry.attr == cls.__name__ and f"{cls.__module__}.".startswith(f"{entry.module}."):
                return name
        name = cls.__name__.lower().strip("_")
        return f"own-{name}" if name in custom.TAKEN or name in METHODS else name

    @classmethod
    def _can_open(cls, artifact: Artifact) -> bool:
        if artifact.kind != cls.kind:
            return False
        return cls is CustomMethod or artifact.options_as(CustomOptions).method == cls._entry_name()

    @staticmethod
    def describe(options: CustomOptions, summary: CustomSummary) -> Description:
        settings = ", ".join(f"{name}={value}" for name, value in options.settings.items())
        named = f"{options.method} ({settings})" if settings else options.method
        sentence = f"The method {named} is not part of Voxelsight. {summary.description}"
        return Description(sentence.strip())
