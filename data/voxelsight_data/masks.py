"""Masks and regions from their own files: binary masks, label atlases and codes."""

import re
from dataclasses import replace

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight_data.archives import Scratch
from voxelsight_data.arrays import CONTAINERS, open_container
from voxelsight_data.dataset import Array
from voxelsight_data.joining import hemisphere
from voxelsight_data.readers import imaging, spreadsheet
from voxelsight_data.recording import Grid, Recording
from voxelsight_data.sources import Source, reading

# NSD's atlases, which Algonauts uses too. Their own lists of names are pickles.
ATLASES = {
    "prf-visualrois": ["V1v", "V1d", "V2v", "V2d", "V3v", "V3d", "hV4"],
    "floc-bodies": ["EBA", "FBA-1", "FBA-2", "mTL-bodies"],
    "floc-faces": ["OFA", "FFA-1", "FFA-2", "mTL-faces", "aTL-faces"],
    "floc-places": ["OPA", "PPA", "RSC"],
    "floc-words": ["OWFA", "VWFA-1", "VWFA-2", "mfs-words", "mTL-words"],
    "streams": [
        "early",
        "midventral",
        "midlateral",
        "midparietal",
        "ventral",
        "lateral",
        "parietal",
    ],
}
NOT_REGIONS = r"mapping_|fsaverage_space|\.(json|md|txt|tsv|ctab)$"


def _read(
    source: Source, beside: list[Source], scratch: Scratch, recording: Recording
) -> tuple[Array, Grid | None, dict[int, str]]:
    """A map's values, flat, with its grid and its labels' names if it has them."""
    affine, labels = None, {}
    with reading(source.name):
        if source.kind in imaging.KINDS:
            maps = imaging.read_maps(source, beside, scratch)
            if maps.values.shape[-1] != 1:
                raise InputError(
                    f"{source.name} holds {maps.values.shape[-1]} maps.\nA mask or an atlas is one."
                )
            if recording.layout and maps.layout and recording.layout != maps.layout:
                raise InputError(
                    f"{source.name} and {recording.name} hold different brain points.\n"
                    "Put it on the responses' own, as `wb_command "
                    "-cifti-create-dense-from-template` does."
                )
            values, affine, labels = maps.values.whole()[..., 0], maps.affine, maps.labels
        elif source.kind in CONTAINERS:
            file = open_container(source, scratch)
            values = file[file.choose(None, ("mask", "roi"), "mask")].whole()
        else:
            block = spreadsheet.read(source).blocks[0]
            values = block.read(0, block.trials)
    flat = np.nan_to_num(values.astype(np.float64)).ravel()
    # nibabel saves whole numbers with a slope if they came as floats, and 2 reads as 2.00000004.
    if (codes := flat.round()).any() and np.allclose(flat, codes, rtol=0, atol=0.01):
        flat = codes
    return flat, Grid(values.shape, affine) if values.ndim == 3 else None, labels


def _check_grid(source: Source, grid: Grid, recording: Recording) -> None:
    ours = recording.grid
    if ours is None or ours.shape != grid.shape:
        raise InputError(
            f"{source.name} is a {' x '.join(map(str, grid.shape))} volume, but {recording.name} "
            f"has {recording.space}.\nResample it to the responses' grid, or give the --mask that "
            "their columns came from."
        )
    if (
        ours.affine is not None
        and grid.affine is not None
        and not np.allclose(ours.affine, grid.affine, atol=1e-2)
    ):
        raise InputError(
            f"{source.name} and {recording.name} have the same shape but different affines.\n"
            "Resample it to the responses' grid."
        )


def _per_voxel(source: Source, values: Array, grid: Grid | None, recording: Recording) -> Array:
    if grid:
        _check_grid(source, grid, recording)
        return values[recording.ids]
    side = recording.sides.get(hemisphere(source.name) or "?")
    if side and len(values) == side.stop - side.start:
        values = np.pad(
            values, (side.start, max(s.stop for s in recording.sides.values()) - side.stop)
        )
    if len(values) != len(recording.ids):
        raise InputError(
            f"{source.name} has {len(values):,} values, but {recording.name} has "
            f"{len(recording.ids):,} voxels.\nIt needs one value for each voxel."
        )
    return values


def add_regions(recording: Recording, name: str, upload: Source, scratch: Scratch) -> Recording:
    """`name` may end in `:1+2` to take an atlas's codes. A folder's files keep their names."""
    files, rois = scratch.unpack([upload], NOT_REGIONS), dict(recording.rois)
    sources = [file for file in files if not imaging.is_second_half(file)]
    for source in sources:
        values, grid, labels = _read(source, files, scratch, recording)
        values = _per_voxel(source, values, grid, recording)
        own = name if len(sources) == 1 else re.sub(r"^[lr]h[._]", "", source.stem)
        codes = [code for code in np.unique(values).tolist() if code > 0]
        labels = labels or next(
            (dict(enumerate(n, 1)) for atlas, n in ATLASES.items() if atlas in source.name), {}
        )
        if picked := re.fullmatch(r"(.+):(\d+(?:\+\d+)*)", own):
            found = {picked[1]: np.isin(values, [int(code) for code in picked[2].split("+")])}
        elif (labels or 1 < len(codes) <= 1000) and all(code.is_integer() for code in codes):
            found = {labels.get(int(code), f"{own}_{code:.0f}"): values == code for code in codes}
            found |= {} if labels else {own: values > 0}
        else:
            found = {own: values > 0}
        if len(sources) == 1 and not any(roi.any() for roi in found.values()):
            raise InputError(
                f"The region {name} in {source.name} holds none of the voxels.\n"
                "Check the file, and the codes if you gave any."
            )
        rois |= {region: roi | rois.get(region, False) for region, roi in found.items()}
    return replace(recording, rois=rois)


def locate(recording: Recording, upload: Source, scratch: Scratch) -> tuple[Recording, Array]:
    """The recording placed in the mask's grid, and which of its voxels are inside the mask."""
    files = scratch.unpack([upload])
    sources = [file for file in files if not imaging.is_second_half(file)]
    inside = np.zeros(len(recording.ids), bool)
    for source in sources:  # one for each hemisphere, at most
        values, grid, _ = _read(source, files, scratch, recording)
        if grid and not recording.grid and (values > 0).sum() == len(recording.ids):
            recording = replace(
                recording, grid=grid, space=str(grid), ids=np.flatnonzero(values > 0)
            )  # masked already
        inside |= _per_voxel(source, values, grid, recording) > 0
        if grid and recording.grid and recording.grid.affine is None:
            recording = replace(recording, grid=grid, space=str(grid))
    if not inside.any():
        raise InputError(f"The mask {upload.name} holds no voxel above 0.")
    return recording, inside
