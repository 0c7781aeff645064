"""bdpy's BData, as Horikawa 2017 and Shen 2019 are published."""

from dataclasses import replace

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import ImportOptions
from voxelsight.schemas.selection import IMAGINED, SEEN
from voxelsight_data.dataset import pixel_hash
from voxelsight_data.io.arrays import Container, text
from voxelsight_data.io.recording import Recording, from_arrays
from voxelsight_data.io.table import Table

SPLITS = {"1": "train", "2": "test", "3": "test"}  # 3 is imagined
STIMULI = ("stimulus_name", "stimulus_id", "Label")
USED = ("Run", "Session", "DataType")


def read(file: Container, options: ImportOptions) -> Recording | None:
    arrays = {
        name.casefold(): array for name, array in file.arrays.items()
    }  # older files say dataSet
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

    def labels(*keys: str) -> list[str] | None:
        for key in keys:
            if key in owns and owns[key].any():
                column = int(owns[key].argmax())
                named = {
                    text(float(n.rpartition("/")[2])): a.texts()[0]
                    for n, a in file.arrays.items()
                    if n.startswith(f"vmap/{key}/")
                }
                return [
                    named.get(label, label)
                    for label in map(text, data.take(1, column, column + 1)[0].tolist())
                ]
        return None

    found = {
        "stimulus": labels(*STIMULI),
        "run": labels("Run"),
        "session": labels("Session"),
    }
    columns = {ours: cells for ours, cells in found.items() if cells}
    if types := labels("DataType"):
        columns["split"] = [SPLITS.get(kind, "exclude") for kind in types]
        if "3" in types:
            columns["condition"] = [IMAGINED if kind == "3" else SEEN for kind in types]
        if "stimulus" in columns:
            columns["stimulus"] = [
                "" if kind == "3" else s for kind, s in zip(types, columns["stimulus"], strict=True)
            ]
        if "run" in columns and len(set(types)) > 1:  # each kind of trial numbers its runs from 1
            columns["run"] = [
                f"{kind}.{run}" for kind, run in zip(types, columns["run"], strict=True)
            ]
    rois = {
        key.removeprefix("ROI_"): owned for key, owned in owns.items() if key.startswith("ROI_")
    }
    recording = replace(from_arrays(name, [data]), rois=rois).only(voxels)
    space, ids = f"{voxels.sum():,} columns", np.arange(voxels.sum())
    if {"voxel_x", "voxel_y", "voxel_z"} <= values.keys():  # the same count may be another mask's
        places = np.stack([values[f"voxel_{axis}"][voxels] for axis in "xyz"]).round(2) + 0.0
        space += f" at {pixel_hash(places)[:6]}"
    others = [key for key, own in owns.items() if own.sum() == 1 and not own[voxels].any()]
    given = {key: labels(key) or [] for key in others if key not in {*STIMULI, *USED}}
    table = Table(name, columns, given=given) if columns else None
    return replace(recording, space=space, ids=ids, table=table)
