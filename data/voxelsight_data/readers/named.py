"""Our own .npz, GLMsingle's output, and any other file of named arrays."""

import math
from dataclasses import replace

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import ImportOptions
from voxelsight_data.arrays import Container
from voxelsight_data.pictures import ImageArrays, Stack
from voxelsight_data.recording import Recording, from_arrays, from_matrix
from voxelsight_data.trial_table import FIELDS, OPTIONAL, Table

RESPONSES = ("responses", "betasmd", "modelmd", "betas", "fmri")
IMAGES = ("images", "stimuli", "prior")


def _flat_axis(file: Container, name: str, trials: set[int]) -> int:
    """Which axis of a matrix of flattened square images counts the images."""
    shape = file[name].shape
    axes = [axis for axis in (0, 1) if math.isqrt(shape[1 - axis]) ** 2 == shape[1 - axis]]
    axes = [axis for axis in axes if shape[axis] in trials] or axes
    if len(axes) != 1:
        raise InputError(
            f"{file.source.name}'s {name} has the shape {shape}, which does not say where the "
            "images are.\nGive them as (stimuli, height, width)."
        )
    return axes[0]


def read_images(
    file: Container, options: ImportOptions, trials: set[int] | None = None
) -> ImageArrays:
    name = file.choose(options.images_array, IMAGES, "images")
    shape = file[name].shape
    if len(shape) == 2:
        column_major = options.pixel_order == "columns" if options.pixel_order else file.matlab
        return ImageArrays(
            file.source.name,
            [Stack(file[name], _flat_axis(file, name, trials or set()), column_major)],
        )
    # MATLAB's habit is (height, width, stimuli) or (height, width, 3, stimuli).
    last = (len(shape) == 3 and shape[0] == shape[1] != shape[2] and file.source.kind != "npz") or (
        len(shape) == 4 and shape[2] == 3 and shape[3] > 4
    )
    return ImageArrays(file.source.name, [Stack(file[name], len(shape) - 1 if last else 0)])


def read(file: Container, options: ImportOptions) -> Recording:
    name = file.source.name
    chosen = file.choose(options.responses_array, RESPONSES, "responses")
    array = file[chosen]
    if len(array.shape) == 4:
        recording = from_arrays(name, [array], 3)
    elif len(array.shape) == 1:
        recording = from_arrays(name, [replace(array, data=array.whole()[None])])
    else:
        recording = from_matrix(name, array)
    if chosen == "responses" and file.source.kind == "npz" and options.rows is None:
        recording = replace(recording, turned=None)  # our own format fixes the orientation

    columns = {field: file[field].texts() for field in FIELDS if field in file}
    if len(lengths := {len(cells) for cells in columns.values()}) > 1:
        counts = ", ".join(f"{len(cells):,} in {field}" for field, cells in columns.items())
        raise InputError(
            f"{name}'s per-trial arrays differ in length: {counts}.\n"
            "Each needs one value for each trial."
        )
    trials = lengths or {r.trials for r in (recording, recording.turned) if r}
    for field in OPTIONAL:  # an array of such a name may as well describe the whole file
        if field in file and (count := math.prod(file[field].shape)) in trials:
            columns[field], trials = file[field].texts(), {count}
    has_images = (
        options.images_array in file.arrays
        or ("images" in file and chosen != "images")
        or "stimuli" in file
    )
    extras = {
        "table": Table(name, columns, count_from=0 if file.source.kind == "npz" else None)
        if columns
        else None,
        "pictures": read_images(file, options, lengths or set(array.shape)) if has_images else None,
        "rois": {
            key[4:]: file[key].whole().ravel() > 0
            for key in file.arrays
            if key.lower().startswith("roi_") and file[key].numeric
        },
    }
    turned = recording.turned and replace(recording.turned, **extras)  # type: ignore[arg-type]
    return replace(recording, turned=turned, **extras)  # type: ignore[arg-type]
