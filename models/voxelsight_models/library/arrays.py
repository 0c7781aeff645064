"""Arrays in memory as datasets. They take the same import as files that are sent to the service."""

import warnings
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from voxelsight.planning.plan_runner import PlanRunner
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.steps import Artifact
from voxelsight.schemas.summaries.data import DatasetSummary
from voxelsight_data.dataset import Array, Dataset

Images = ArrayLike | str | PathLike[str]  # (images, height, width[, 3]), or an archive of files
Labels = Mapping[str, ArrayLike | None]  # columns of the trials' table, such as `run`
CALLER = 3  # frames from a warning here up to the user's own line


def _array(values: ArrayLike, name: str) -> Array:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"`{name}` cannot be made one NumPy array: {error}") from error
    return array.astype(str) if array.dtype == object else array


def _responses(responses: ArrayLike) -> Array:
    values = _array(responses, "responses")
    if values.ndim != 2 or not values.size:
        raise InputError(f"`responses` must be (trials, voxels), but its shape is {values.shape}.")
    return values


def _images(images: ArrayLike, name: str) -> Array:
    values = _array(images, name)
    if values.ndim not in (3, 4) or not values.size:
        raise InputError(
            f"`{name}` must be (images, height, width) or (images, height, width, 3), but its "
            f"shape is {values.shape}."
        )
    return values


def one_for_each(values: ArrayLike, name: str, trials: int) -> Array:
    """`values` as an array (trials,)."""
    labels = _array(values, name)
    if labels.shape != (trials,):
        raise InputError(
            f"`{name}` must have one label for each of the {trials:,} trials, but its shape is "
            f"{labels.shape}."
        )
    return labels


def _region(roi: ArrayLike, name: str, voxels: int) -> Array:
    """A boolean mask (voxels,), of a mask or of a list of columns."""
    values = _array(roi, f"rois[{name!r}]")
    if values.shape == (voxels,) and np.isin(values, (0, 1)).all():
        return values.astype(bool)
    if values.ndim == 1 and values.dtype.kind in "iu" and np.isin(values, range(voxels)).all():
        return np.isin(np.arange(voxels), values)
    raise InputError(
        f"The region {name} must be a boolean mask of shape ({voxels},), or column numbers from 0 "
        f"to {voxels - 1}. It is {values.dtype} of shape {values.shape}."
    )


class ArrayImporter:
    """Imports arrays into `folder`, which must outlive what is made from them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.runner = PlanRunner(folder)

    def training_trials(
        self,
        responses: ArrayLike,
        images: ArrayLike,
        labels: Labels,
        rois: Mapping[str, ArrayLike],
    ) -> Path:
        """The folder of a dataset in which every trial trains. Its doubts become warnings."""
        values, stimuli = _responses(responses), _images(images, "images")
        if len(stimuli) != len(values):
            raise InputError(
                f"`responses` has the shape {values.shape}, but `images` has {stimuli.shape}.\n"
                "Each trial needs one row of responses and one image."
            )
        arrays = {"images": stimuli, "split": np.full(len(values), "train")}
        arrays |= {f"roi_{name}": _region(roi, name, values.shape[1]) for name, roi in rois.items()}
        made = self._dataset(values, labels, arrays, {"image_axis": "first"})
        if dropped := self._dropped(made, len(values)):
            warnings.warn(f"{dropped} Fitting goes on without them.", stacklevel=CALLER)
        for warning in made.summary_as(DatasetSummary).warnings:
            warnings.warn(warning, stacklevel=CALLER)
        return made.path

    def new_trials(
        self, responses: ArrayLike | str | PathLike[str], labels: Labels, space: str
    ) -> Dataset:
        """Trials for a model whose voxels come from `space`. Each row is kept, in its place."""
        options = {"new_trials": True, "space": space, "columns": {"split": "none"}}
        if isinstance(responses, str | PathLike):
            made = self.runner.step("import-dataset", options, files=[Path(responses)])
        else:
            made = self._dataset(_responses(responses), labels, {}, options)
        dataset = Dataset.open(made.path)
        if dropped := self._dropped(made, dataset.trials.rows_given or 0):
            raise InputError(f"{dropped}\nLeave them out.")
        return dataset

    def image_set(self, images: Images, name: str, **options: Any) -> Path:
        """The folder of an image set. `name` is the argument that it came in."""
        if isinstance(images, str | PathLike):
            file = Path(images)
        else:
            np.save(file := self.folder / f"{name}.npy", _images(images, name))
            options["image_axis"] = "first"
        return self.runner.step("import-images", options, files=[file]).path

    def _dataset(
        self, responses: Array, labels: Labels, arrays: dict[str, Any], options: dict[str, Any]
    ) -> Artifact:
        columns: dict[str, Any] = {
            column: one_for_each(values, column, len(responses))
            for column, values in labels.items()
            if values is not None
        }
        file = self.folder / "arrays.npz"
        np.savez(file, responses=responses, **columns, **arrays)
        made = self.runner.step("import-dataset", options | {"rows": "trials"}, files=[file])
        file.unlink()
        return made

    @staticmethod
    def _dropped(made: Artifact, given: int) -> str:
        """A sentence on the rows that the import left out, if any."""
        kept = Dataset.open(made.path).trials.row or range(given)
        if not (lost := sorted(set(range(given)) - set(kept))):
            return ""
        return (
            f"{len(lost):,} of the {given:,} trials, such as row {lost[0]}, hold NaN, are empty, "
            "or are the catch trials of a one-back task."
        )
