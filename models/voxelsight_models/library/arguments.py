"""The library's arguments as researchers hold them, checked and made plain NumPy arrays."""

from collections.abc import Mapping, Set
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.resources import Seed
from voxelsight_data.dataset import Array

FilePath = str | PathLike[str]
Region = ArrayLike | slice | Set[int]  # a mask (voxels,), or column numbers


def as_array(values: Any, name: str) -> Array:
    """One array, with NaN for whatever a masked array of numbers hides."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
    if np.ma.is_masked(values) and values.dtype.kind in "biuf":
        values = values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan)
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"`{name}` cannot be made one NumPy array: {error}") from error


def as_paths(given: Any, name: str) -> list[Path]:
    """The existing files or folders that an argument names, or none if it is anything else."""
    entries = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(entry, str | PathLike) for entry in entries):
        return []
    paths = [Path(entry).expanduser() for entry in entries]
    for path in paths:
        if not path.exists():
            raise InputError(f"`{name}` names {path}, but there is no such file or folder.")
    return paths


def as_responses(responses: ArrayLike) -> Array:
    """(trials, voxels), of real numbers."""
    if hasattr(responses, "convert_dtypes"):  # pandas has a mark of its own for a missing number
        table: Any = responses
        responses = table.to_numpy(na_value=np.nan) if table.isna().any(axis=None) else table
    values = as_array(responses, "responses")
    if values.ndim != 2 or not values.size:
        remedy = "\nGive a single trial as responses[None]." if values.ndim == 1 else ""
        raise InputError(
            f"`responses` must be (trials, voxels), but its shape is {values.shape}.{remedy}"
        )
    if values.dtype == object:
        try:
            return values.astype(float)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"`responses` must hold only numbers ({error}).\nLeave out any column of labels."
            ) from error
    if values.dtype.kind not in "biuf":
        raise InputError(f"`responses` must hold real numbers, not {values.dtype}.")
    return values


def one_for_each(values: ArrayLike, name: str, trials: int, *, gaps: bool = False) -> Array:
    """Labels (trials,). With `gaps`, some may be None or NaN, and those become ""."""
    labels = as_array(values, name)
    if labels.shape != (trials,):
        raise InputError(
            f"`{name}` must have one label for each of the {trials:,} trials, but its shape is "
            f"{labels.shape}."
        )
    if labels.dtype.kind not in "fO":
        return labels
    text = labels.astype(str)
    missing = np.isin(text, ("None", "nan", "<NA>", "NaT"))
    if not missing.any():
        return text if labels.dtype == object else labels
    if not gaps:
        raise InputError(f"`{name}` has no label for row {missing.argmax()}.")
    return np.where(missing, "", text)


def _as_mask(roi: Region, name: str, voxels: int) -> Array:
    every = np.arange(voxels)
    if isinstance(roi, slice):
        roi = every[roi]
    values = as_array(list(roi) if isinstance(roi, Set) else roi, f"rois[{name!r}]")
    if values.ndim == 2 and 1 in values.shape:  # as `np.where` and MATLAB give them
        values = values.ravel()
    if values.shape == (voxels,) and np.isin(values, (0, 1)).all():
        return values.astype(bool)
    if values.ndim == 1 and (values.dtype.kind in "iu" or not values.size):
        is_mask = len(values) > 2 and np.isin(values, (0, 1)).all()  # but of another length
        if np.isin(values, every).all() and not is_mask:
            return np.isin(every, values)
    raise InputError(
        f"The region {name} must be a boolean mask of shape ({voxels},), or column numbers from 0 "
        f"to {voxels - 1}. It is {values.dtype} of shape {values.shape}."
    )


def as_masks(rois: Mapping[str, Region] | None, voxels: int) -> dict[str, Array]:
    """Each region's boolean mask (voxels,)."""
    if rois is None:
        return {}
    if not hasattr(rois, "items"):
        raise InputError(
            "`rois` must map each region's name to its mask or its columns.\n"
            "From a label for each voxel, that is {name: labels == name for name in set(labels)}."
        )
    return {name: _as_mask(roi, name, voxels) for name, roi in rois.items()}


def as_seed(seed: object) -> int:
    """One that the service would take too."""
    try:
        return TypeAdapter(Seed).validate_python(seed)
    except ValidationError:
        raise InputError(
            f"`seed` must be a whole number from 0 to 2**31 - 1, not {seed!r}."
        ) from None
