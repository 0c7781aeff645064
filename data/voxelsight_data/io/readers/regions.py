"""The regions that a file of named arrays holds beside its responses."""

import re

import numpy as np

from voxelsight.schemas.regions import area_of
from voxelsight_data.dataset import Array
from voxelsight_data.io.arrays import Container
from voxelsight_data.io.columns import column_key
from voxelsight_data.io.recording import Recording

# One array for all regions, of codes or of names, and a list of the names that go with the codes.
ATLAS = re.compile(r"(voxel)?(roi|region|area)s?(labels?|codes?|ids?|idx|index|names?)?")
ONE_REGION = re.compile(r"(?:^|/)(?:(?:roi|region|mask)s?/|roi_|mask_)([^/]+)$", re.IGNORECASE)


def _coded(codes: Array, names: list[str]) -> dict[str, Array]:
    """The names start at code 0 if there is one more of them than the highest code."""
    known = dict(enumerate(names, 0 if len(names) == codes.max() + 1 else 1))
    return {
        known.get(code, f"roi_{code}"): codes == code
        for code in map(int, np.unique(codes))
        if code > 0 or known.get(code, "none").casefold() not in ("other", "none", "unknown", "")
    }


def _listed(indices: Array, voxels: int, matlab: bool) -> Array | None:
    """The region of a list of columns, as `find` or `flatnonzero` gives it."""
    first = int(indices.min() > 0 and (matlab or indices.max() == voxels))
    region: Array = np.isin(np.arange(voxels) + first, indices)
    return region if region.sum() == len(indices) > 2 else None


def regions_in(file: Container, names: list[str], recording: Recording) -> dict[str, Array]:
    """Each as a boolean (voxels,). A `roi_NAME` of the wrong size is kept, to be refused."""
    voxels, rois = len(recording.ids), dict[str, Array]()
    atlases = [name for name in names if ATLAS.fullmatch(column_key(name.rpartition("/")[2]))]
    lists = [n for n in atlases if not file.arrays[n].numeric and file.arrays[n].length() < voxels]

    def flat(name: str) -> Array:
        values = file[name].whole()
        if recording.grid and file.matlab and file.arrays[name].length():
            values = values.reshape(recording.grid.shape, order="F")
        return np.nan_to_num(values).ravel()

    for name in names:
        array, leaf = file.arrays[name], name.rpartition("/")[2]
        shapes = [(voxels,), recording.grid.shape if recording.grid else ()]
        fits = tuple(n for n in array.shape if n > 1) in [
            tuple(n for n in s if n > 1) for s in shapes if s
        ]
        named = ONE_REGION.search(name)
        if name in atlases and fits and not array.numeric:
            labels = np.array(file[name].texts())
            rois |= {str(label): labels == label for label in dict.fromkeys(labels) if label}
        elif name in atlases and fits:
            if ((codes := flat(name)) == codes.round()).all() and codes.max() <= 1000:
                rois |= _coded(codes, file[lists[0]].texts() if lists else [])
        elif array.numeric and fits and named:
            rois.setdefault(named[1], flat(name) > 0)
        elif array.numeric and fits and area_of(leaf) and np.isin(array.whole(), (0, 1)).all():
            rois.setdefault(leaf, flat(name) > 0)
        elif (
            named
            and array.numeric
            and array.length(voxels)
            and not recording.grid
            and (listed := _listed(array.whole().ravel(), voxels, file.matlab)) is not None
        ):
            rois.setdefault(named[1], listed)
            file.used.add(name)
        elif array.numeric and name.lower().startswith("roi_") and name not in atlases:
            rois[name[4:]] = file[name].whole().ravel() > 0
    return rois
