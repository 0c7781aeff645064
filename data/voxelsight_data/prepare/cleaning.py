"""Storing responses without the trials and voxels that cannot be used, and with all the rest."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.steps import Monitor
from voxelsight_data.dataset import Array
from voxelsight_data.io import limits
from voxelsight_data.io.arrays import NpyFile
from voxelsight_data.io.recording import Recording
from voxelsight_data.io.writing import read_pieces, write_npy

FEWEST_VOXELS = 20  # for a trial of zeros to be no measurement


@dataclass(frozen=True)
class Cleaned:
    """Boolean masks of what was kept, and of why a trial or a voxel was not."""

    trials: Array
    voxels: Array
    nan_voxels: Array
    label_columns: Array
    empty: Array  # the trials that are zero in every voxel


def _extremes(raw: Path, kept: Array) -> tuple[Array, Array]:
    """Each voxel's least and greatest value in the `kept` rows. NaN if it has any."""
    low, high = np.full(NpyFile(raw).shape[1], np.inf), np.full(NpyFile(raw).shape[1], -np.inf)
    with np.errstate(invalid="ignore"):
        for rows, piece in read_pieces(raw):
            if len(piece := piece if kept[rows].all() else piece[kept[rows]]):
                low, high = np.minimum(low, piece.min(0)), np.maximum(high, piece.max(0))
    return low, high


def _are_zero(piece: Array) -> Array:
    """Which rows hold nothing but 0, beside any NaN. A fit leaves those where it had no event."""
    zero: Array = np.fmax.reduce(piece, 1) == 0
    zero[zero] = np.fmin.reduce(piece[zero], 1) == 0
    return zero


def _labels_at_the_edges(raw: Path, varying: Array, low: Array) -> Array:
    """Which columns hold whole numbers, such as a run's, on either side of real-valued ones.

    They are voxels if they go below -1, or if such columns stand among the others too.
    """
    whole = np.ones(len(varying), bool)
    for _, piece in read_pieces(raw):
        whole[whole] = ((own := piece[:, whole]) == own.round()).all(0, where=np.isfinite(own))
        if not (whole[0] or whole[-1]):
            return np.zeros_like(whole)
    edges: Array = np.minimum.accumulate(whole) | np.minimum.accumulate(whole[::-1])[::-1]
    is_few = NpyFile(raw).shape[0] >= 5 and (whole & varying).sum() <= varying.sum() / 4
    labels: Array = edges & varying & (low >= -1)
    return labels & (is_few and not (whole & varying & ~edges).any())


def _sound_trials(raw: Path, sides: Array) -> Array:
    """The trials to keep so that the most values are left once voxels with NaN are dropped.

    Trials go in the order of their number of NaNs. No side of the split loses more than half,
    since a whole session of tests without some voxels is better than no test.
    """
    trials, voxels = NpyFile(raw).shape
    gaps = np.concatenate([(~np.isfinite(piece)).sum(1) for _, piece in read_pieces(raw)])
    if gaps.min() == gaps.max():  # as outside a brain
        return np.ones(trials, bool)
    worst_first = np.argsort(-gaps, kind="stable")
    rank = np.argsort(worst_first) + 1
    needed = np.zeros(voxels, int)  # how many trials must go to save each voxel
    varying, first = np.zeros(voxels, bool), np.full(voxels, np.nan, np.float32)
    for rows, piece in read_pieces(raw):
        for place, trial in zip(rank[rows], piece, strict=True):
            finite = np.isfinite(trial)
            needed[~finite] = np.maximum(needed[~finite], place)
            first = np.where(np.isfinite(first), first, trial)
            varying |= finite & (trial != first)
    saved = np.bincount(needed[varying] if varying.any() else needed, minlength=trials + 1).cumsum()
    values = saved * (trials - np.arange(trials + 1))
    empty = int((gaps == voxels).sum())
    for side in np.unique(sides):
        own = sides[worst_first[empty:]] == side
        values[empty + 1 :][own.cumsum() > own.sum() / 2] = 0
    kept: Array = rank > max(empty, values.argmax())
    return kept


def write_responses(
    recording: Recording,
    wanted: list[int],
    sides: list[str],
    is_new: bool,
    paths: tuple[Path, Path],
    monitor: Monitor,
) -> Cleaned:
    """Write the trials `wanted`, in that order and in their own units.

    `sides` has each one's side of the split, if any. `paths` are a temporary file and the result.
    New trials keep every finite column, since a model picks its own.
    """
    (raw, path), voxels = paths, len(recording.ids)
    limits.check(recording.name, voxels, limits.VOXELS, "voxels")
    limits.check(recording.name, len(wanted) * voxels, limits.VALUES, "values")
    is_wanted, in_file = np.isin(np.arange(recording.trials), wanted), np.argsort(wanted)

    zeros = []

    def source() -> Iterator[Array]:
        done = 0
        for piece in recording.pieces():
            own = is_wanted[done : done + len(piece)]
            done += len(piece)
            zeros.append(_are_zero(piece)[own])
            yield piece if own.all() else piece[own]
            monitor.progress(done / len(is_wanted), "reading responses")

    write_npy(raw, (len(wanted), voxels), np.float32, source())
    empty = np.concatenate(zeros)
    empty &= not (is_new or empty.all() or voxels < FEWEST_VOXELS)
    sound = ~empty
    low, high = _extremes(raw, sound)
    if not (np.isfinite(low) & np.isfinite(high)).all():
        sound &= _sound_trials(raw, np.array(sides)[in_file])
        low, high = (low, high) if sound.all() else _extremes(raw, sound)
    finite = np.isfinite(low) & np.isfinite(high)
    usable, labels = finite if is_new else finite & (high > low), np.zeros(voxels, bool)
    if not (is_new or recording.raw or recording.grid):
        labels = _labels_at_the_edges(raw, usable, low)
        usable = usable & ~labels
    if not usable.any():
        raise InputError(
            f"Every voxel of {recording.name} is constant, or holds NaN in many trials.\n"
            "Check the file and the mask."
        )
    places = np.argsort(in_file)  # of the wanted trials, in `raw`
    rows, shape = places[sound[places]], (sound.sum(), usable.sum())
    if (np.diff(rows) < 0).any():
        file = NpyFile(raw)
        write_npy(path, shape, np.float32, (file[(slice(r, r + 1),)][:, usable] for r in rows))
    elif sound.all() and usable.all():
        shutil.move(raw, path)
    else:
        pieces = (piece[sound[own]].compress(usable, 1) for own, piece in read_pieces(raw))
        write_npy(path, shape, np.float32, pieces)
    return Cleaned(sound[places], usable, ~finite, labels, empty[places])
