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

    trials: Array  # (trials,)
    voxels: Array  # (voxels,)
    nan_voxels: Array  # (voxels,)
    label_columns: Array  # (voxels,)
    empty: Array  # (trials,): those that are zero in every voxel


class _Extremes:
    """Each voxel's least and greatest value (voxels,) in the trials so far. NaN if it has any."""

    def __init__(self, voxels: int) -> None:
        self.low, self.high = np.full(voxels, np.inf), np.full(voxels, -np.inf)

    def add(self, piece: Array, kept: Array) -> None:
        """Take in those of the trials `piece` (trials, voxels) that are `kept` (trials,)."""
        if kept.any():
            piece = piece if kept.all() else piece[kept]
            with np.errstate(invalid="ignore"):
                self.low = np.minimum(self.low, piece.min(0))
                self.high = np.maximum(self.high, piece.max(0))

    @property
    def finite(self) -> Array:
        return np.asarray(np.isfinite(self.low) & np.isfinite(self.high))


def _are_zero(piece: Array) -> Array:
    """Which rows hold nothing but 0, beside any NaN. A fit leaves those where it had no event."""
    zero: Array = np.fmax.reduce(piece, 1) == 0
    zero[zero] = np.fmin.reduce(piece[zero], 1) == 0
    return zero


def _labels_at_the_edges(raw: Path, varying: Array, low: Array) -> Array:
    """Which columns hold whole numbers, such as a run's, before or after real-valued ones.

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


def _sound_trials(raw: Path, splits: Array) -> Array:
    """The trials to keep so that the most values are left once voxels with NaN are dropped.

    Trials go in the order of their number of NaNs. No split loses more than half,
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
    for split in np.unique(splits):
        own = splits[worst_first[empty:]] == split
        values[empty + 1 :][own.cumsum() > own.sum() / 2] = 0
    kept: Array = rank > max(empty, values.argmax())
    return kept


def _copy_wanted(
    recording: Recording, wanted: list[int], raw: Path, finds_empty: bool, monitor: Monitor
) -> tuple[Array, _Extremes]:
    """Write the trials `wanted` to `raw`, in the recording's order.

    Returns which of them are empty, (trials,) bool, and the extremes of the others.
    """
    voxels, is_wanted = len(recording.ids), np.isin(np.arange(recording.trials), wanted)
    empty: list[Array] = []
    extremes = _Extremes(voxels)

    def pieces() -> Iterator[Array]:
        done = 0
        for piece in recording.pieces():
            taken = is_wanted[done : done + len(piece)]
            done += len(piece)
            piece = piece if taken.all() else piece[taken]
            empty.append(_are_zero(piece) if finds_empty else np.zeros(len(piece), bool))
            extremes.add(piece, ~empty[-1])
            yield piece
            monitor.progress(done / len(is_wanted), "reading responses")

    write_npy(raw, (len(wanted), voxels), np.float32, pieces())
    return np.concatenate(empty), extremes


def _extremes_of(raw: Path, kept: Array) -> _Extremes:
    extremes = _Extremes(NpyFile(raw).shape[1])
    for rows, piece in read_pieces(raw):
        extremes.add(piece, kept[rows])
    return extremes


def _write_kept(raw: Path, rows: Array, usable: Array, path: Path) -> None:
    """Those `rows` of `raw`, in that order, with just the voxels `usable`, (voxels,) bool."""
    file, shape = NpyFile(raw), (len(rows), usable.sum())
    if (np.diff(rows) < 0).any():
        trials = (file[(slice(row, row + 1),)][:, usable] for row in rows)
        write_npy(path, shape, np.float32, trials)
    elif shape == file.shape:
        shutil.move(raw, path)
    else:
        kept = np.isin(np.arange(file.shape[0]), rows)
        pieces = (piece[kept[own]].compress(usable, 1) for own, piece in read_pieces(raw))
        write_npy(path, shape, np.float32, pieces)


def write_responses(
    recording: Recording,
    wanted: list[int],
    splits: list[str],
    is_new: bool,
    paths: tuple[Path, Path],
    monitor: Monitor,
) -> Cleaned:
    """Write the trials `wanted` as (trials, voxels) float32, in that order and in their own units.

    `splits` has each one's split, if any. `paths` are a temporary file and the result.
    New trials keep every finite column, since a model picks its own.
    """
    (raw, path), voxels = paths, len(recording.ids)
    limits.check(recording.name, voxels, limits.VOXELS, "voxels")
    limits.check(recording.name, len(wanted) * voxels, limits.VALUES, "values")
    finds_empty = not is_new and voxels >= FEWEST_VOXELS
    empty, extremes = _copy_wanted(recording, wanted, raw, finds_empty, monitor)

    in_file, sound = np.argsort(wanted), ~empty
    if not extremes.finite.all():
        without_gaps = _sound_trials(raw, np.array(splits)[in_file])
        if not without_gaps[sound].all():
            sound &= without_gaps
            extremes = _extremes_of(raw, sound)

    usable = extremes.finite if is_new else extremes.finite & (extremes.high > extremes.low)
    labels = np.zeros(voxels, bool)
    if not (is_new or recording.raw or recording.grid):
        labels = _labels_at_the_edges(raw, usable, extremes.low)
        usable &= ~labels
    if not usable.any():
        raise InputError(
            f"Every voxel of {recording.name} is constant, or holds NaN in many trials.\n"
            "Check the file and the mask."
        )
    places = np.argsort(in_file)  # of the wanted trials, in `raw`
    _write_kept(raw, places[sound[places]], usable, path)
    return Cleaned(sound[places], usable, ~extremes.finite, labels, empty[places])
