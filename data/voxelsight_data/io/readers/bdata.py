"""bdpy's BData, as Horikawa 2017 and Shen 2019 are published."""

from dataclasses import replace
from functools import partial

import numpy as np

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import IMAGINED, SEEN
from voxelsight_data.dataset import Array, pixel_hash
from voxelsight_data.io.arrays import Container, Lazy, text
from voxelsight_data.io.columns import Columns
from voxelsight_data.io.recording import Recording, from_arrays
from voxelsight_data.io.table import Table

SPLITS = {"1": "train", "2": "test", "3": "test"}  # 3 is imagined
STIMULI = ("stimulus_name", "stimulus_id", "Label")
USED = ("Run", "Session", "DataType")


def _labels(file: Container, data: Lazy, owns: dict[str, Array], *keys: str) -> list[str] | None:
    """Each trial's value under the first of `keys` that has a column, by its name if it has one."""
    key = next((key for key in keys if key in owns and owns[key].any()), None)
    if key is None:
        return None
    column = int(owns[key].argmax())
    names = {
        text(float(name.rpartition("/")[2])): array.texts()[0]
        for name, array in file.arrays.items()
        if name.startswith(f"vmap/{key}/")
    }
    labels = map(text, data.take(1, column, column + 1)[0].tolist())
    return [names.get(label, label) for label in labels]


def _with_data_types(columns: Columns, types: list[str]) -> Columns:
    """With the split and the condition that each trial's DataType stands for."""
    columns = columns | {"split": [SPLITS.get(kind, "exclude") for kind in types]}
    if "3" in types:
        columns["condition"] = [IMAGINED if kind == "3" else SEEN for kind in types]
    if "stimulus" in columns:
        shown = zip(types, columns["stimulus"], strict=True)
        columns["stimulus"] = ["" if kind == "3" else stimulus for kind, stimulus in shown]
    if "run" in columns and len(set(types)) > 1:  # each kind of trial numbers its runs from 1
        columns["run"] = [f"{kind}.{run}" for kind, run in zip(types, columns["run"], strict=True)]
    return columns


def _table(file: Container, data: Lazy, owns: dict[str, Array], voxels: Array) -> Table | None:
    labels = partial(_labels, file, data, owns)
    found = {"stimulus": labels(*STIMULI), "run": labels("Run"), "session": labels("Session")}
    columns = {ours: cells for ours, cells in found.items() if cells}
    if types := labels("DataType"):
        columns = _with_data_types(columns, types)
    others = [key for key, own in owns.items() if own.sum() == 1 and not own[voxels].any()]
    given = {key: labels(key) or [] for key in others if key not in {*STIMULI, *USED}}
    return Table(file.source.name, columns, given=given) if columns else None


def read(file: Container, options: ImportOptions) -> Recording | None:
    """The voxels of `dataset` (trials, columns), with its regions and labels. None for any other.

    Each key of the metadata has a value for each column, which is 1 in the columns that it owns.
    """
    # Older files say dataSet.
    arrays = {name.casefold(): array for name, array in file.arrays.items()}
    if not {"dataset", "metadata/key", "metadata/value"} <= arrays.keys():
        return None
    name, data = file.source.name, arrays["dataset"]
    file.used.update(
        n for n in file.arrays if n.casefold().startswith(("dataset", "metadata/", "vmap/"))
    )
    values = dict(
        zip(arrays["metadata/key"].texts(), arrays["metadata/value"].whole(), strict=True)
    )
    owns = {key: row == 1 for key, row in values.items()}
    voxels = owns.get("VoxelData", owns.get("VertexData"))
    if voxels is None or len(voxels) != data.shape[1]:
        raise InputError(
            f"{name} marks no columns as VoxelData or VertexData. Its keys are "
            f"{', '.join(owns)[:300]}."
        )
    rois = {
        key.removeprefix("ROI_"): owned for key, owned in owns.items() if key.startswith("ROI_")
    }
    recording = replace(from_arrays(name, [data]), rois=rois).only(voxels)
    space, ids = f"{voxels.sum():,} columns", np.arange(voxels.sum())
    if {"voxel_x", "voxel_y", "voxel_z"} <= values.keys():  # the same count may be another mask's
        places = np.stack([values[f"voxel_{axis}"][voxels] for axis in "xyz"]).round(2) + 0.0
        space += f" at {pixel_hash(places)[:6]}"
    return replace(recording, space=space, ids=ids, table=_table(file, data, owns, voxels))
