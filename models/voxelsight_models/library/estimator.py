"""A model as a researcher uses it: made from a preset, fitted to arrays, saved and loaded."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.planning.experiments import Experiment, Plan, plan_model, steps_behind
from voxelsight.planning.presets import OptionGroups, resolve_options
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import Options
from voxelsight.schemas.resources import Preset
from voxelsight.schemas.selection import Selection
from voxelsight.schemas.steps import Artifact, Monitor
from voxelsight.schemas.summaries import StepSummary
from voxelsight_data.dataset import Array
from voxelsight_data.duplicates import find_duplicates
from voxelsight_data.io.model_import import open_export
from voxelsight_data.thumbnails import make_thumbnails
from voxelsight_models.artifacts import ModelOpener, new_model, with_dependencies
from voxelsight_models.image_pool import ImagePool, thumbnails_in
from voxelsight_models.library import saving
from voxelsight_models.library.arguments import FilePath, Region, as_seed
from voxelsight_models.library.arrays import ArrayImporter
from voxelsight_models.library.form import ArrayForm
from voxelsight_models.library.images import LARGEST, Images
from voxelsight_models.library.isolation import isolated
from voxelsight_models.model import AnyModel, Model
from voxelsight_models.pretrained import weights
from voxelsight_models.progress import progress_bar
from voxelsight_models.training.compute import Device, compute_on
from voxelsight_models.training_data import TrainingData


def _plain(option: Any) -> Any:
    """With Python's numbers for NumPy's, which a loop over `np.arange` gives."""
    if isinstance(option, Mapping):
        return {name: _plain(value) for name, value in option.items()}
    if isinstance(option, list | tuple):
        return [_plain(value) for value in option]
    return option.tolist() if isinstance(option, np.generic | np.ndarray) else option


class Estimator[OptionsT: Options, SummaryT: StepSummary](Model[OptionsT, SummaryT]):
    """A model with `fit`, `save` and `load`."""

    _fixed_because = ""  # why it cannot be fitted again, if it cannot

    def __init__(
        self,
        preset: Preset | None = None,
        *,
        seed: int = 0,
        device: Device = None,
        options: OptionsT | Mapping[str, Any] | None = None,
        **given: Any,
    ) -> None:
        """Start from a preset: `quick` on a CPU, and `standard` on a GPU.

        Each other keyword is an option, as in `size=96`, which goes to every part that has it; one
        part's options, as in `generator={"steps": 500}`; or a fitted part, as in `encoder=model`.
        `options` is a mapping of more such keywords, or else this model's own options, complete.
        """
        if isinstance(options, Mapping):  # as the service's client takes them
            given, options = {**options, **given}, None
        compute = compute_on(device)
        self.preset: Preset = preset or ("standard" if compute.cuda else "quick")
        self.fitted_parts = {
            self._kind_of_part(name, value): value
            for name, value in given.items()
            if isinstance(value, Model)
        }
        self.overrides = {
            name: _plain(value) for name, value in given.items() if not isinstance(value, Model)
        }
        own: Any = options or self._resolve_options()[self._group()]
        super().__init__(options=own, seed=as_seed(seed), device=compute)

    def fit(
        self,
        responses: ArrayLike,
        images: Images,
        *,
        extra_images: Images | FilePath | None = None,
        runs: ArrayLike | None = None,
        rois: Mapping[str, Region] | None = None,
        sessions: ArrayLike | None = None,
        categories: ArrayLike | None = None,
        test_images: Images | FilePath | None = None,
        progress: bool = True,
    ) -> Self:
        """Fit the model, and each of its parts that was not given.

        responses: (trials, voxels), in any units.
        images: (trials, height, width[, 3]), what each trial showed. Equal images are repeats.
            A list of PIL images or of files will do too.
        extra_images: more images, or a folder or zip of them, for parts that need no responses.
        runs: (trials,) labels. Whole runs are then held out for validation.
        rois: each region's boolean mask (voxels,), or its columns.
        sessions: (trials,) labels. Each session's offset and gain are then corrected.
        categories: (trials,) labels, for GAN-BVRM's category decoder.
        test_images: what the model will be tested on. Duplicates of them are not learnt from.
        """
        if self._fixed_because:
            raise InputError(
                f"This {type(self).__name__} cannot be fitted again: {self._fixed_because}.\n"
                f"Fit a new one, as in {type(self).__name__}(...).fit(...)."
            )
        groups = self._resolve_options()
        labels = {"runs": runs, "sessions": sessions, "categories": categories}
        with TemporaryDirectory(prefix="voxelsight-") as folder, isolated():
            importer = ArrayImporter(Path(folder))
            dataset, form = importer.training_trials(responses, images, labels, rois)
            image_sets, withheld = [], make_thumbnails([])
            if extra_images is not None:
                image_sets.append(importer.image_set(extra_images, "extra_images"))
            if test_images is not None:
                withheld = thumbnails_in(importer.image_set(test_images, "test_images"))
            pool = ImagePool([dataset], image_sets, groups.of(Selection), withheld)
            data = TrainingData(pool, self.seed, self.compute)
            self._refuse_parts_that_saw(withheld)
            with progress_bar(progress) as monitor:
                self._fit_with_parts(data, form, groups, monitor)
            if self.fitted_parts and self.scaling != data.scaling:
                warnings.warn(
                    "The parts that were given had been fitted to other trials or voxels, or with "
                    "other labels. The model reads those voxels, and learnt nothing from these.",
                    stacklevel=2,
                )
        self._fix_parts(f"a fitted {type(self).__name__} builds on it")
        return self

    def save(self, folder: FilePath) -> None:
        """Write the model and its parts. `load` opens the folder, and so does the service."""
        self._require_fitted()
        with isolated():
            saving.save(self, Path(folder).expanduser())

    @classmethod
    def load(cls, path: FilePath, device: Device = None) -> Self:
        """Open what `save` wrote, or `voxelsight models export`. A part of that will do too."""
        with TemporaryDirectory(prefix="voxelsight-") as folder, isolated():
            whole = open_export(Path(path).expanduser(), Path(folder))
            matching = [part for part in with_dependencies(whole) if cls._can_open(part)]
            if not matching:
                held = STEPS[whole.kind].model.partition(":")[2]
                raise InputError(f"{path} holds a {held} ({whole.name}), and no {cls.__name__}.")
            model = ModelOpener(compute_on(device), cls)(matching[-1])
            for part in model.parts():
                part.keep_files()
        assert isinstance(model, cls)
        model._fixed_because = "it was loaded, and has not kept its preset and selection"
        model._fix_parts(model._fixed_because)
        return model

    def __repr__(self) -> str:
        state = "fitted" if self.is_fitted else "not fitted"
        return f"<{type(self).__name__}, {state}: {self.options}>"

    @classmethod
    def _can_open(cls, artifact: Artifact) -> bool:
        return artifact.kind == cls.kind

    def _require_fitted(self) -> None:
        if not self.is_fitted:
            raise InputError(f"This {type(self).__name__} is not fitted. Call `fit` or `load`.")

    def _as_stimuli(self, images: Images | FilePath) -> Array:
        """(images, size, size, 3) uint8, read as its training images were."""
        with TemporaryDirectory(prefix="voxelsight-") as folder:
            importer = ArrayImporter(Path(folder))
            imported = importer.image_set(images, "images", self.form, image_size=LARGEST)
            return np.asarray(np.load(imported / "images.npy"))

    def _fix_parts(self, reason: str) -> None:
        for part in self.parts():
            if isinstance(part, Estimator) and part is not self:
                part._fixed_because = reason

    def _group(self) -> str:
        return STEPS[self.kind].group or self.kind

    def _kind_of_part(self, name: str, part: AnyModel) -> str:
        step = STEPS[part.kind]
        if part.kind not in steps_behind(self.kind) or name not in (step.group, step.method):
            raise InputError(
                f"{type(self).__name__} has no part `{name}` that a {type(part).__name__} can be."
            )
        if not part.is_fitted:
            raise InputError(f"The {type(part).__name__} given as `{name}` is not fitted.")
        return part.kind

    def _refuse_parts_that_saw(self, test_thumbnails: Array) -> None:
        """It is too late to leave test images out of a part that was given fitted."""
        for given in self.fitted_parts.values() if len(test_thumbnails) else ():
            for part in given.parts():
                if len(part.trained_on) and [*find_duplicates(part.trained_on, test_thumbnails)]:
                    raise InputError(
                        f"The {type(part).__name__} that was given has learnt from some of "
                        "`test_images`, or from duplicates.\nFit it with `test_images` too."
                    )

    def _resolve_options(self) -> OptionGroups:
        """Of this model and of the parts that it must fit. An option of no such part is refused."""
        kinds = [self.kind, *steps_behind(self.kind, self.fitted_parts)]
        groups = ["selection", *(STEPS[kind].group or "" for kind in kinds)]
        return resolve_options(self.preset, self.overrides, only=groups)

    def _fit_with_parts(
        self, data: TrainingData, form: ArrayForm, groups: OptionGroups, monitor: Monitor
    ) -> None:
        """Follow the plan that the service would make, in memory."""
        groups[self._group()] = self.options
        extra = ["extra images"] if data.pool.image_sets else []
        experiment = Experiment("dataset", data.pool.dataset.trials, extra, None, groups, self.seed)
        experiment.models.update({kind: kind for kind in self.fitted_parts})
        whole = plan_model(experiment, self.kind)
        assert isinstance(whole, Plan)
        plans = whole.with_sources()
        weights.require({name for plan in plans for name in plan.options.weights()})
        fitted: dict[Plan | str, AnyModel] = dict(self.fitted_parts.items())
        vars(self).pop("summary", None)  # so that a fit that fails leaves no mixture
        for plan in plans:
            model: AnyModel = self
            if plan is not whole:
                model = new_model(plan.kind, plan.options, self.seed, self.compute)
            model.dependencies = {
                slot: [fitted[source] for source in sources]
                for slot, sources in plan.inputs.items()
                if sources[0] in fitted
            }
            model.form = form
            fitted[plan] = model.train(data, monitor)
            model.keep_files()
