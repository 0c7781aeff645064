"""Masks and regions from their own files: binary masks, label atlases and codes."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.wording import counted
from voxelsight_data.dataset import Array
from voxelsight_data.io.archives import Scratch
from voxelsight_data.io.arrays import CONTAINERS, open_container
from voxelsight_data.io.grids import put_on_grid, resample
from voxelsight_data.io.labels import distinct_parts, hemisphere
from voxelsight_data.io.readers import imaging, spreadsheet
from voxelsight_data.io.recording import Grid, Recording
from voxelsight_data.io.sources import Source, reading
from voxelsight_data.prepare.account import Account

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
NO_REGION = re.compile(r"unknown|\?+|medial.?wall|background|none|", re.IGNORECASE)
MOST_CODES = 1000


@dataclass(frozen=True)
class Map:
    """A mask or an atlas."""

    name: str
    values: Array  # flat, in C order
    grid: Grid | None = None
    labels: dict[int, str] = field(default_factory=dict)  # the names of its codes


def _read_label(source: Source, recording: Recording) -> Map:
    """FreeSurfer's list of a region's vertices."""
    half = recording.hemispheres.get(hemisphere(source.name) or "?", slice(0, len(recording.ids)))
    vertices = imaging.read_vertices(source)
    if not 0 <= vertices.min() <= vertices.max() < half.stop - half.start:
        raise InputError(
            f"{source.name} lists the vertices {vertices.min():,} to {vertices.max():,}, but "
            f"{recording.name} has {half.stop - half.start:,}.\nGive a label of the same surface."
        )
    return Map(source.name, np.isin(np.arange(half.stop - half.start), vertices).astype(float))


def _read(source: Source, beside: list[Source], scratch: Scratch, recording: Recording) -> Map:
    affine, frame, labels = None, "", {}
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
            values = maps.values.whole()[..., 0]
            affine, frame, labels = maps.affine, maps.frame, maps.labels
        elif source.kind in CONTAINERS:
            file = open_container(source, scratch)
            array = file[file.choose(None, ("mask", "roi"), "mask")]
            values = array.whole()
            if file.matlab and recording.grid and array.length() == math.prod(recording.grid.shape):
                values = values.reshape(recording.grid.shape, order="F")
        elif source.name.endswith(".label"):
            return _read_label(source, recording)
        else:
            block = spreadsheet.read(source, ImportOptions(), Account()).blocks[0]
            values = block.read(0, block.trials)
    flat = np.nan_to_num(values.astype(np.float64)).ravel()
    # nibabel saves whole numbers with a slope if they came as floats, and 2 reads as 2.00000004.
    if (codes := flat.round()).any() and np.allclose(flat, codes, rtol=0, atol=0.01):
        flat = codes
    is_volume = values.ndim == 3 and (affine is not None or values.size > max(values.shape))
    return Map(source.name, flat, Grid(values.shape, affine, frame) if is_volume else None, labels)


def _per_voxel(found: Map, recording: Recording, account: Account) -> Array:
    values = found.values
    if found.grid:
        return resample(found.name, values, found.grid, recording, account)
    half = recording.hemispheres.get(hemisphere(found.name) or "?")
    if half and len(values) == half.stop - half.start:
        after = len(recording.ids) - half.stop
        values = np.pad(values, (half.start, after), constant_values=-1)
    if len(values) != len(recording.ids):
        raise InputError(
            f"{found.name} has {len(values):,} values, but {recording.name} has "
            f"{len(recording.ids):,} voxels.\nIt needs one value for each voxel."
        )
    return values


def _check_codes(found: Map, is_atlas: bool) -> None:
    """Interpolation leaves an atlas's codes only within regions, and wrong ones between them."""
    marked = found.values[found.values > 0]
    whole = np.abs(marked - marked.round()) < 1e-4
    # A map of probabilities or of statistics has no plateaus at whole numbers above 1.
    is_atlas = is_atlas or (whole & (marked > 1)).sum() > 0.05 * len(marked)
    if is_atlas and not whole.all():
        raise InputError(
            f"{found.name} is an atlas, but has {counted(int((~whole).sum()), 'value')} between "
            "its codes, as interpolation leaves them.\n"
            "Give the original atlas, or resample it by nearest neighbour."
        )


def _regions(found: Map, name: str, recording: Recording, account: Account) -> dict[str, Array]:
    """`name` may end in `:1+2` to take an atlas's codes."""
    known = (
        dict(enumerate(own, 1))
        for atlas, own in ATLASES.items()
        if atlas in found.name.rpartition("/")[2]
    )
    labels, picked = found.labels or next(known, {}), re.fullmatch(r"(.+):(\d+(?:\+\d+)*)", name)
    _check_codes(found, bool(picked or labels))
    values = _per_voxel(found, recording, account)
    if picked:
        return {picked[1]: np.isin(values, [int(code) for code in picked[2].split("+")])}
    lowest = 1 if NO_REGION.fullmatch(labels.get(0) or "") else 0
    codes = [code for code in np.unique(values).tolist() if code > 0 or code == lowest]
    if not all(code.is_integer() for code in codes):
        account.note(f"{found.name} holds no codes, so its region is every voxel above 0.")
    elif labels or 1 < len(codes) <= MOST_CODES:
        rois = {labels.get(int(code), f"{name}_{code:.0f}"): values == code for code in codes}
        return rois if labels else rois | {name: values > 0}
    return {name: values > 0}


def _names_in_folder(sources: list[Source]) -> list[str]:
    """Each file's own name, or its folders' too where that is not enough. Hemispheres merge."""
    stems = [re.sub(r"^[lr]h[._]", "", source.stem) for source in sources]
    uses = Counter(zip(stems, (hemisphere(source.name) for source in sources), strict=True))
    if max(uses.values()) == 1:
        return stems
    parts = distinct_parts(source.name for source in sources)
    return [parts[source.name].replace("/", "_") for source in sources]


def _maps(files: list[Source], scratch: Scratch, recording: Recording) -> Iterator[Map]:
    for source in files:
        if not imaging.is_second_half(source):
            yield _read(source, files, scratch, recording)


def _with_regions(
    recording: Recording, name: str, files: list[Source], scratch: Scratch
) -> Recording:
    sources, rois = [f for f in files if not imaging.is_second_half(f)], dict(recording.rois)
    names = [name] if len(sources) == 1 else _names_in_folder(sources)
    for own, found in zip(names, _maps(files, scratch, recording), strict=True):
        regions = _regions(found, own, recording, scratch.account)
        if len(sources) == 1 and not any(roi.any() for roi in regions.values()):
            raise InputError(
                f"The region {name} in {found.name} holds none of the voxels.\n"
                "Check the file, and the codes if you gave any."
            )
        rois |= {region: roi | rois.get(region, False) for region, roi in regions.items()}
    return replace(recording, rois=rois)


def _check_regions(recording: Recording) -> None:
    for name, roi in recording.rois.items():
        if len(roi) != len(recording.ids):
            raise InputError(
                f"{recording.name}'s region {name} has {len(roi):,} values for "
                f"{len(recording.ids):,} voxels.\nIt needs one value for each voxel."
            )


def fits(mask: Source | None, scratch: Scratch, recording: Recording) -> bool:
    """Whether the recording has a column for each of the mask's cells, or for each inside it."""
    if mask is None or mask.kind in ("zip", "tar"):
        return False
    values = _read(mask, [], scratch, recording).values
    return len(recording.ids) in (len(values), (values > 0).sum())


def apply(
    recording: Recording,
    mask: Source | None,
    rois: list[tuple[str, Source]],
    options: ImportOptions,
    scratch: Scratch,
) -> Recording:
    """The recording with its regions, and with only the voxels inside the mask."""
    _check_regions(recording)
    account, columns = scratch.account, len(recording.ids)
    regions = [(name, scratch.unpack([upload], NOT_REGIONS)) for name, upload in rois]
    masks = list(_maps(scratch.unpack([mask]), scratch, recording)) if mask else []
    if not recording.grid:
        every = (found for _, files in regions for found in _maps(files, scratch, recording))
        region = next((found for found in every if found.grid), None)
        for found in masks or ([region] if region else []):
            inside = found.values > 0
            if (
                found.grid
                and inside.any()
                and columns in (len(inside), inside.sum() if mask else 0)
            ):
                recording = put_on_grid(
                    recording, found.grid, inside, bool(region), options, account
                )
    inside = np.zeros(columns, bool)
    for found in masks:  # one for each hemisphere, at most
        inside |= _per_voxel(found, recording, account) > 0
        if (
            found.grid
            and recording.grid
            and recording.grid.affine is None
            and found.grid.affine is not None
        ):
            recording = replace(recording, grid=found.grid, space=str(found.grid))
    if mask and not inside.any():
        raise InputError(f"The mask {mask.name} holds no voxel above 0.")
    for name, files in regions:
        recording = _with_regions(recording, name, files, scratch)
    if not mask and recording.grid and rois:  # the regions stand in for a mask
        return recording.only(np.any(list(recording.rois.values()), axis=0))
    return recording.only(inside) if mask else recording
