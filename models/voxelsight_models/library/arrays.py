"""Arrays in memory as datasets. They take the same import as files that are sent to the service."""

import csv
import warnings
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from voxelsight.paths import files_within, pack
from voxelsight.planning.plan_runner import PlanRunner
from voxelsight.schemas.data_options import ImageSetOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.steps import Artifact
from voxelsight.schemas.summaries.data import DatasetSummary
from voxelsight_data.dataset import Array, Dataset
from voxelsight_data.io import depths
from voxelsight_models.library.arguments import (
    FilePath,
    Region,
    as_masks,
    as_paths,
    as_responses,
    one_for_each,
)
from voxelsight_models.library.form import ArrayForm, column_names, pixel_type
from voxelsight_models.library.images import Images, as_images, reader_of
from voxelsight_models.scaling import Scaling

COLUMNS = {"runs": "run", "sessions": "session", "categories": "category"}  # by argument
ARRAYS_FILE = "the given data"  # the import's messages say its name
DROPPED = {
    "nan_trials": "trials, such as row {}, hold NaN",
    "empty_trials": "trials, such as row {}, hold only zeros",
    "nan_voxels": "voxels, such as column {}, hold NaN",
    "label_columns": "voxels, such as column {}, hold whole numbers as labels do",
}
CALLER = 3  # frames from a warning here up to the user's own line


def _doubts(summary: DatasetSummary, trials: int, voxels: int) -> list[str]:
    """The import's warnings, and a sentence on each kind of row or column that it left out."""
    found = []
    for places, given in ((summary.dropped_rows, trials), (summary.dropped_voxels, voxels)):
        for cause in sorted(places.keys() & DROPPED.keys()):
            found.append(
                f"{summary.dropped[cause]:,} of the {given:,} "
                f"{DROPPED[cause].format(places[cause][0])}. Fitting goes on without them."
            )
    return found + summary.warnings


def _for_model(responses: Array, scaling: Scaling) -> Array:
    """(trials, voxels) with 0 in the columns that the model does not use, whatever they held."""
    given = f"{responses.shape[1]:,} columns"
    if given != scaling.space:
        raise InputError(
            f"The model's voxels come from {scaling.space}, but these come from {given}.\n"
            "Give `responses` in the form that it was fitted to: (trials, voxels), or such a file."
        )
    values = np.zeros(responses.shape, np.float32)
    values[:, scaling.ids] = responses[:, scaling.ids]
    if len(gaps := np.flatnonzero(~np.isfinite(values).all(1))):
        column = np.isfinite(values[gaps[0]]).argmin()
        raise InputError(
            f"{len(gaps):,} of the {len(values):,} trials, such as row {gaps[0]}, hold NaN or "
            f"infinity in a voxel that the model uses, such as column {column}.\n"
            "Leave them out, or fit without those voxels."
        )
    return values


class ArrayImporter:
    """Imports arrays into `folder`, which must outlive what is made from them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.runner = PlanRunner(folder)

    def training_trials(
        self,
        responses: ArrayLike,
        images: Images,
        labels: Mapping[str, ArrayLike | None],
        rois: Mapping[str, Region] | None,
    ) -> tuple[Path, ArrayForm]:
        """The folder of a dataset in which every trial trains. Its doubts become warnings.

        `labels` are by the name of their argument, such as `runs`.
        """
        values, stimuli = as_responses(responses), as_images(images, "images")
        trials, voxels = values.shape
        if len(stimuli) != trials:
            raise InputError(
                f"`responses` has the shape {values.shape}, but `images` has {stimuli.shape}.\n"
                "Each trial needs one row of responses and one image."
            )
        if not (np.fmax.reduce(values) > np.fmin.reduce(values)).any():
            raise InputError(f"No column of `responses` varies. Its shape is {values.shape}.")
        reader = reader_of(stimuli, "images")
        width, height = reader.size(0)
        if width != height:
            warnings.warn(
                f"The images are {height} x {width}, and only their central square is learnt. "
                "Pad or stretch them to keep their edges.",
                stacklevel=CALLER,
            )
        arrays = {"responses": values, "images": stimuli, "split": np.full(trials, "train")}
        arrays |= {f"roi_{name}": mask for name, mask in as_masks(rois, voxels).items()}
        for name, own in labels.items():
            if own is not None:
                arrays[COLUMNS[name]] = one_for_each(own, name, trials, gaps=name == "categories")
        made = self._dataset(arrays, {"image_axis": "first"})
        for doubt in _doubts(made.summary_as(DatasetSummary), trials, voxels):
            warnings.warn(doubt, stacklevel=CALLER)
        form = ArrayForm(
            columns=column_names(responses), pixel_type=pixel_type(stimuli), span=reader.span
        )
        return made.path, form

    def new_trials(
        self,
        responses: ArrayLike | FilePath | list[FilePath],
        sessions: ArrayLike | None,
        scaling: Scaling,
        form: ArrayForm | None,
    ) -> Dataset:
        """Trials for the model that has that `scaling` and `form`. Each is kept, in its place."""
        options = {"new_trials": True, "space": scaling.space, "columns": {"split": "none"}}
        if paths := as_paths(responses, "responses"):
            return self._trials_in_files(paths, sessions, options)
        values = as_responses(responses)  # type: ignore[arg-type]
        if form:
            values = form.in_training_order(values, column_names(responses))
        arrays = {"responses": _for_model(values, scaling)}
        if sessions is not None:
            arrays["session"] = one_for_each(sessions, "sessions", len(values))
        return Dataset.open(self._dataset(arrays, options).path)

    def image_set(
        self, images: Images | FilePath, name: str, form: ArrayForm | None = None, **options: Any
    ) -> Path:
        """The folder of an image set. `name` is the argument that it came in.

        With the `form` of a model's training, they are read on that scale if they lie on it.
        """
        if isinstance(images, str | PathLike):
            file = self._as_one_file(as_paths(images, name)[0], "images")
        else:
            array = as_images(images, name, ImageSetOptions(**options).image_size)
            reader_of(array, name)  # which refuses them under the argument's name
            if form and form.is_scale_of(array):
                array = depths.to_bytes(array, form.span)
            np.save(file := self.folder / f"{name}.npy", array)
            options["image_axis"] = "first"
        return self.runner.step("import-images", options, files=[file]).path

    def _as_one_file(self, path: Path, role: str) -> Path:
        """A folder is packed, as the client packs it."""
        if not (files := files_within(path, role)):
            return path
        pack(files, archive := self.folder / f"{path.resolve().name}.zip")
        return archive

    def _trials_in_files(
        self, paths: list[Path], sessions: ArrayLike | None, options: dict[str, Any]
    ) -> Dataset:
        files, tables = [self._as_one_file(path, "data") for path in paths], []
        if sessions is not None:
            labels = one_for_each(sessions, "sessions", np.size(sessions))
            tables.append(self.folder / "`sessions`")
            with tables[0].open("w", encoding="utf-8", newline="") as table:
                csv.writer(table).writerows([["session"], *([label] for label in labels)])
        made = self.runner.step("import-dataset", options, files=files, trials=tables)
        if dropped := made.summary_as(DatasetSummary).dropped_rows:
            row = min(rows[0] for rows in dropped.values())
            raise InputError(
                f"Trials of {paths[0]}, such as row {row}, hold NaN or are marked as rests, catch "
                "trials or excluded.\nLeave them out."
            )
        return Dataset.open(made.path)

    def _dataset(self, arrays: dict[str, Any], options: dict[str, Any]) -> Artifact:
        path = self.folder / ARRAYS_FILE
        with path.open("wb") as file:
            np.savez(file, **arrays)
        made = self.runner.step("import-dataset", options | {"rows": "trials"}, files=[path])
        path.unlink()
        return made
