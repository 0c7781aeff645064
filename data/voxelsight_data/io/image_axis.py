"""Which axis of an array counts its images."""

import math

import numpy as np

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight_data.io.arrays import Container, Lazy
from voxelsight_data.io.images import Stack
from voxelsight_data.io.table import Table
from voxelsight_data.prepare.account import Account
from voxelsight_data.prepare.pairing import NO_STIMULUS, WHOLE

CHANNELS = (1, 3, 4)
ROUGHER = 2  # one image differs from the next by at least so much more than neighbouring pixels do


def image_counts(table: Table | None, trials: set[int]) -> set[int]:
    """How many images there are likely to be, for a table or else for such numbers of trials."""
    if table is None or "stimulus" not in table.columns:
        return {len(table)} if table else trials
    numbers = [WHOLE.fullmatch(cell) for cell in set(table.columns["stimulus"]) - NO_STIMULUS]
    highest = max((int(number[1]) for number in numbers if number), default=0)
    return {highest, highest + 1} if highest else {len(numbers)}


def flat_axes(shape: tuple[int, ...]) -> list[int]:
    """The axes of a matrix that could count flattened square images."""
    return [axis for axis in (0, 1) if math.isqrt(shape[1 - axis]) ** 2 == shape[1 - axis] > 1]


def _roughest_end(array: Lazy) -> int | None:
    """The first or last of three axes, if values change far more along it than along the others."""
    middle = tuple(slice(max(0, n // 2 - 32), n // 2 + 32) for n in array.shape)
    part = array.part(middle).astype(np.float32)
    steps = [
        float(np.abs(np.diff(part, axis=a)).mean()) if part.shape[a] > 1 else np.inf
        for a in range(3)
    ]
    return next((a for a in (0, 2) if steps[a] > ROUGHER * max(steps[1], steps[2 - a])), None)


def _grey_axis(file: Container, array: Lazy, counts: set[int]) -> int | None:
    """By a vote of three signs: square images, a fitting number of them, and their roughness."""
    first, middle, last = array.shape
    signs = [(middle == last, middle == first), (first in counts, last in counts)]
    votes = [0 if for_first else 2 for for_first, for_last in signs if for_first != for_last]
    if votes not in ([0, 0], [2, 2]) and (roughest := _roughest_end(array)) is not None:
        votes.append(roughest)
    if votes.count(0) == votes.count(2):
        return None if file.matlab else 0
    return max(votes, key=votes.count)


def _colour_axis(shape: tuple[int, ...]) -> int:
    """MATLAB's habit is (height, width, 3, stimuli)."""
    return 3 if shape[2] in CHANNELS and shape[3] > 4 and shape[1] not in CHANNELS else 0


def read_stack(
    file: Container, name: str, options: ImportOptions, counts: set[int], account: Account
) -> Stack:
    """The array `name` as images, of which there are likely to be one of `counts`."""
    array, label = file[name], file.label(name)
    shape, column_major = array.shape, False
    if options.image_axis or len(shape) not in (2, 3, 4):
        axis: int | None = len(shape) - 1 if options.image_axis == "last" else 0
    elif len(shape) == 2:
        axes = [axis for axis in flat_axes(shape) if shape[axis] in counts] or flat_axes(shape)
        if not axes:
            raise InputError(
                f"{label} has the shape {shape}, which is not one of images.\n"
                "Give them as (stimuli, height, width)."
            )
        axis = axes[0] if len(axes) == 1 else None
    else:
        axis = _grey_axis(file, array, counts) if len(shape) == 3 else _colour_axis(shape)
    if axis is None:
        raise InputError(
            f"{label} has the shape {shape}, and its first or its last axis could count the "
            "images.\nSay which with `image_axis=first` or `image_axis=last`."
        )
    if len(shape) == 2:
        order = options.pixel_order or ("columns" if file.matlab else "rows")
        column_major = order == "columns"
        account.note(f"The flattened images were read with `pixel_order={order}`.")
    elif len(shape) == 3 and shape[1] != shape[2 - axis]:
        end = "last" if axis else "first"
        account.note(f"{label}, of shape {shape}, was read with `image_axis={end}`.")
    return Stack(array, axis, column_major, label)
