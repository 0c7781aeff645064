"""Opening runs: their voxels, the mask that they share, and when each volume was taken."""

import json
import math
from dataclasses import dataclass
from typing import Any

import nibabel
import numpy as np
from scipy import ndimage

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight_data.dataset import Array
from voxelsight_data.io import limits
from voxelsight_data.io.archives import Scratch
from voxelsight_data.io.readers import imaging
from voxelsight_data.io.recording import Grid, Recording
from voxelsight_data.io.sources import Source, reading
from voxelsight_data.prepare import masks
from voxelsight_data.prepare.joining import arrange
from voxelsight_data.timeseries.run_sources import RunSources

SECONDS = {"sec": 1, "msec": 1e-3, "usec": 1e-6}  # in each of a NIfTI header's units of time
LONGEST_TR = 30  # seconds. A larger figure is in another unit
WIDENING = 2  # voxels by which the brain masks of new trials grow


@dataclass(frozen=True)
class Series:
    """What a run's headers say. It holds none of its values."""

    name: str
    volumes: int
    space: str
    grid: Grid | None
    sizes: list[int]  # the voxels or vertices in each of its files
    headers: list[Any]  # nibabel's, likewise

    @property
    def cells(self) -> int:
        return sum(self.sizes)

    def empty(self) -> Recording:
        """Its voxels without any volume, for masks to choose among."""
        left, right = slice(0, self.sizes[0]), slice(self.sizes[0], self.cells)
        hemispheres = {"l": left, "r": right} if len(self.sizes) == 2 else {}
        ids = np.arange(self.cells)
        return Recording(self.name, [], self.space, ids, grid=self.grid, hemispheres=hemispheres)


def _open(run: RunSources, scratch: Scratch) -> tuple[Recording, Series]:
    parts, headers = [], []
    for source in run.series:
        if imaging.is_second_half(source):
            continue
        if source.kind not in ("nifti", "gifti", "mgh"):
            raise InputError(
                f"{source.name} is not a run in NIfTI, GIFTI or CIFTI.\nGive events as `trials`. "
                "If it only stands for a file that git-annex keeps, fetch that with datalad get."
            )
        with reading(source.name):
            maps = imaging.read_maps(source, run.series, scratch)
        parts.append(imaging.as_recording(source.name, maps))
        headers.append(maps.header)
    if not parts:
        raise InputError(f"{run.name} is half of a NIfTI pair.\nGive its .hdr file with it.")
    if len({part.trials for part in parts}) > 1 or (len(parts) > 1 and parts[0].grid):
        raise InputError(
            f"{parts[0].name} and {parts[1].name} are not two hemispheres of one run: they have "
            f"{parts[0].trials:,} and {parts[1].trials:,} volumes of {parts[0].space}."
        )
    whole = arrange(parts, [], [], "", lambda _: False, ImportOptions(join="voxels"))
    sizes = [len(part.ids) for part in parts]
    return whole, Series(run.name, whole.trials, whole.space, whole.grid, sizes, headers)


def describe(run: RunSources, scratch: Scratch) -> Series:
    """From the run's headers."""
    return _open(run, scratch)[1]


def read_series(run: RunSources, inside: Array, scratch: Scratch) -> Array:
    """(volumes, voxels) float32, of the cells that `inside` marks."""
    recording, series = _open(run, scratch)
    values, done = np.empty((series.volumes, inside.sum()), np.float32), 0
    for piece in recording.only(np.flatnonzero(inside)).pieces():
        values[done : done + len(piece)] = piece
        done += len(piece)
    return values


def check_same_voxels(every: list[Series]) -> None:
    """Refuse runs on different grids or surfaces."""
    first = every[0]
    for other in every:
        if first.grid and other.grid:
            is_same = first.grid.coincides(other.grid)
        else:
            is_same = first.space == other.space
        if not is_same:
            raise InputError(
                f"The runs are on different grids: {first.name} has {first.space}, but "
                f"{other.name} has {other.space}.\nResample them to one, or choose a `space` "
                "that they share, such as T1w."
            )


def _inside(mask: Source, series: Series, scratch: Scratch) -> Array:
    inside = np.zeros(series.cells, bool)
    inside[masks.apply(series.empty(), mask, [], ImportOptions(), scratch).ids] = True
    return inside


def _varying(run: RunSources, scratch: Scratch) -> Array:
    """Marks (cells,) for those that hold a changing number."""
    varies, first = False, None
    for piece in _open(run, scratch)[0].pieces():
        piece = np.nan_to_num(piece)
        first = piece[0].copy() if first is None else first
        varies = varies | (piece != first).any(0)
    return np.asarray(varies)


def find_mask(
    runs: list[RunSources], series: Series, given: Source | None, widen: bool, scratch: Scratch
) -> tuple[Array, Array]:
    """Marks (cells,) for those to estimate, and for those that lie in the brain in every run."""
    if given:
        inside = always = _inside(given, series, scratch)
    elif any(run.mask for run in runs):
        inside, always = np.zeros(series.cells, bool), np.ones(series.cells, bool)
        for own in (_inside(run.mask, series, scratch) for run in runs if run.mask):
            inside, always = inside | own, always & own
        if widen and series.grid:  # another day's masks differ at the edge
            volume = inside.reshape(series.grid.shape)
            inside = ndimage.binary_dilation(volume, iterations=WIDENING).ravel()
    else:
        inside = always = _varying(runs[0], scratch)
        if series.grid:
            scratch.account.note("With no `mask`, every voxel that varies was estimated.")
    if not inside.any():
        raise InputError(f"No voxel of {series.name} is in the mask and varies.")
    limits.check(series.name, inside.sum(), limits.VOXELS, "voxels")
    return inside, always


def _header_tr(header: Any) -> float | None:
    """Seconds, if the header states them. GIFTI has no agreed place for that."""
    if isinstance(header, nibabel.Cifti2Header):
        axis = header.get_axis(0)
        return float(axis.step) if getattr(axis, "unit", "") == "SECOND" else None
    if isinstance(header, nibabel.freesurfer.mghformat.MGHHeader):
        return float(header["tr"]) / 1000 or None
    if not isinstance(header, nibabel.Nifti1Header):
        return None
    step, unit = float(header["pixdim"][4]), header.get_xyzt_units()[1]
    if unit not in SECONDS:  # a 1 is then only what programs write by default
        return None if step in (0, 1) or step > LONGEST_TR else step
    return step * SECONDS[unit] or None


def _sidecar(sources: list[Source]) -> dict[str, tuple[Any, str]]:
    """Each field's value, and the name of the file that has the last word on it."""
    fields: dict[str, tuple[Any, str]] = {}
    for source in sources:
        limits.check(source.name, source.path.stat().st_size, limits.TEXT_BYTES, "bytes")
        with reading(source.name):
            content = json.loads(source.path.read_bytes())
            fields |= {key: (value, source.name) for key, value in content.items()}
    return fields


def _seconds(fields: dict[str, tuple[Any, str]], key: str) -> float | None:
    value, name = fields.get(key, ("n/a", ""))
    if value in ("n/a", None):
        return None
    if type(value) not in (int, float) or not math.isfinite(value):
        raise InputError(f"{name} gives {key} as {value!r:.40}.\nIt must be a number of seconds.")
    return float(value)


def _agree(in_header: float, in_sidecar: float) -> bool:
    """A header may name the wrong unit: fMRIPrep up to 21 kept 2000 and wrote seconds beside it."""
    return any(
        math.isclose(in_header * factor, in_sidecar, rel_tol=1e-3) for factor in (1, 1e-3, 1e3)
    )


def _repetition_time(series: Series, fields: dict[str, tuple[Any, str]]) -> float:
    in_header, in_sidecar = _header_tr(series.headers[0]), _seconds(fields, "RepetitionTime")
    if in_header and in_sidecar and not _agree(in_header, in_sidecar):
        raise InputError(
            f"The header of {series.name} gives a TR of {in_header:g} s, but "
            f"{fields['RepetitionTime'][1]} gives {in_sidecar:g} s.\nCorrect the wrong one, or "
            f"say which holds, as with `tr={in_sidecar:g}`."
        )
    tr = in_sidecar or in_header
    if tr is None:
        raise InputError(
            f"Neither the header of {series.name} nor a sidecar gives its TR.\n"
            "Give the seconds between its volumes as `tr`."
        )
    if not 0 < tr <= LONGEST_TR:
        raise InputError(
            f"{series.name} has a TR of {tr:g} s, which no scanner has. It may be in "
            "milliseconds.\nGive the seconds between its volumes as `tr`."
        )
    return round(tr, 6)  # a header's 32 bits make 2.2 into 2.2000000477


def _start_time(fields: dict[str, tuple[Any, str]], tr: float) -> float:
    start_time = _seconds(fields, "StartTime")
    if start_time is not None:
        if abs(start_time) > LONGEST_TR:
            raise InputError(
                f"{fields['StartTime'][1]} gives a StartTime of {start_time:g} s, with a TR of "
                f"{tr:g} s.\nIt seems to be in milliseconds. Give it in seconds."
            )
        return start_time
    is_corrected = fields.get("SliceTimingCorrected", (None, ""))[0]
    times = fields.get("SliceTiming", ([], ""))[0]
    is_list = isinstance(times, list) and all(type(own) in (int, float) for own in times)
    # fMRIPrep 20 corrected to the middle slice wherever it knew their times, and did not say so.
    if is_corrected is not False and is_list and times and 0 <= min(times) <= max(times) <= tr:
        return float(min(times) + max(times)) / 2
    return tr / 2 if is_corrected is True else 0.0


def is_simulated(run: RunSources) -> bool:
    """Whether a sidecar says so, as those of our own simulation do."""
    return _sidecar(run.sidecars).get("Simulated", (False, ""))[0] is True


def read_timing(run: RunSources, series: Series, tr: float | None) -> tuple[float, float]:
    """Seconds between volumes, and from a volume's start to the moment that it shows."""
    fields = _sidecar(run.sidecars)
    if "VolumeTiming" in fields:
        raise InputError(
            f"{fields['VolumeTiming'][1]} lists VolumeTiming, so the volumes are unevenly spaced.\n"
            "Only runs with one RepetitionTime are read."
        )
    tr = tr or _repetition_time(series, fields)
    return tr, _start_time(fields, tr)
