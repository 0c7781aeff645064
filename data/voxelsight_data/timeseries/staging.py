"""Runs, read once and kept on disk in the form that the estimate needs.

A staged run is scaled, free of drift, and in the cosine basis (DCT-II), where stationary noise is
very nearly independent from one coefficient to the next. So a noise spectrum is just a weight
for each coefficient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched
from pathlib import Path

import numpy as np
from scipy import fft, linalg

from voxelsight.schemas.errors import InputError
from voxelsight_data.dataset import Array
from voxelsight_data.timeseries.design import LENGTH
from voxelsight_data.timeseries.run import Events, Run
from voxelsight_data.timeseries.threads import in_threads

BLOCK = 1024  # voxels
GLANCE = 2048  # voxels that show how a whole run is scaled
DRIFT_SECONDS = 150  # of a run, for each degree of its polynomial
FEWEST_VOLUMES = 8
SETTLING = 40  # the first volumes, whose median shows the steady state


@lru_cache(maxsize=2)
def _basis(length: int) -> Array:
    return np.asarray(fft.dct(np.eye(length), norm="ortho"))


def cosines(rows: Array) -> Array:
    """(..., coefficients) from (..., volumes). At a run's length, a product beats the FFT."""
    return np.asarray(rows @ _basis(rows.shape[-1]))


@dataclass(frozen=True)
class StagedRun:
    """A run from its first usable volume to its last. Each volume is one coefficient."""

    path: Path  # (voxels, coefficients) float32
    name: str
    tr: float
    times: Array  # (volumes,) seconds, on the events' clock
    events: Events
    drift: Array  # (coefficients, columns), orthonormal; also spans each unusable volume
    confounds: Array  # (coefficients, confounds)
    varies: Array  # (voxels,) bool
    in_percent: bool
    level: float  # the median voxel's power in the upper half of the spectrum

    @property
    def freedom(self) -> int:
        return len(self.times) - int(self.drift.shape[1])

    def over_blocks[ResultT](self, function: Callable[[slice, Array], ResultT]) -> list[ResultT]:
        """`function` of each block's voxels and coefficients (voxels, coefficients), in threads."""
        length = len(self.times)

        def of_block(start: int) -> ResultT:
            block = np.fromfile(self.path, np.float32, BLOCK * length, offset=4 * start * length)
            return function(slice(start, start + BLOCK), block.reshape(-1, length))

        return in_threads(of_block, range(0, len(self.varies), BLOCK))

    def rows(self, chosen: Array) -> Array:
        """The coefficients of the voxels that `chosen` (voxels,) marks."""
        return np.asarray(np.memmap(self.path, np.float32, "r").reshape(len(chosen), -1)[chosen])


def _checked(run: Run, name: str, series: Array) -> Array:
    """Which volumes are usable, once the run's parts are known to fit together."""
    if series.ndim != 2 or not series.size:
        raise InputError(f"{name} must be (volumes, voxels), but its shape is {series.shape}.")
    if not 0 < run.tr < np.inf:
        raise InputError(f"The TR of {name} must be a positive number of seconds, not {run.tr}.")
    for what, values in (("confounds", run.confounds), ("usable volumes", run.usable)):
        if values is not None and len(values) != len(series):
            raise InputError(
                f"{name} has {len(series):,} volumes, but its {what} have {len(values):,} rows."
            )
    usable = np.ones(len(series), bool) if run.usable is None else np.asarray(run.usable, bool)
    if usable.sum() < FEWEST_VOLUMES:
        raise InputError(
            f"{name} has {usable.sum()} usable volumes, and needs at least {FEWEST_VOLUMES}."
        )
    events, end = run.events, len(series) * run.tr
    outside = (events.onsets > end) | (events.onsets + events.durations < -LENGTH)
    if (outside := outside & events.is_trial).any():
        raise InputError(
            f"{name} lasts {end:g} s, but has a trial at {events.onsets[outside][0]:g} s. "
            "Onsets must be in seconds from its first volume."
        )
    return usable


def _drift(usable: Array, tr: float) -> Array:
    degree = min(max(round(len(usable) * tr / DRIFT_SECONDS), 1), usable.sum() // 4)
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(usable)), degree)
    spikes = np.arange(len(usable))[:, None] == np.flatnonzero(~usable)
    return cosines(linalg.orth(np.hstack([polynomials, spikes])).T).T


def _centred(values: Array, usable: Array) -> tuple[Array, Array]:
    """Rows less their means, with 0 for what is not known, and those means."""
    if usable.all() and np.isfinite(values).all():
        means = values.mean(1, keepdims=True)
        return values - means, means[:, 0]
    known = np.isfinite(values) & usable
    means = np.where(known, values, 0).sum(1, keepdims=True) / known.sum(1, keepdims=True).clip(1)
    return np.where(known, values - means, 0), means[:, 0]


def _has_baseline(series: Array, usable: Array) -> bool:
    """Whether the values are a scanner's, and have been neither demeaned nor z-scored."""
    sample = series[:, :: max(series.shape[1] // GLANCE, 1)]
    centred, means = _centred(sample.T.astype(float), usable)
    spreads = centred.std(1)
    varies = spreads > 0
    return not varies.any() or bool(np.median(means[varies] / spreads[varies]) > 1)


def _unsettled(series: Array) -> int:
    """How many of the first volumes are too bright, as they are before the steady state."""
    early = series[:SETTLING, :: max(series.shape[1] // GLANCE, 1)]
    brightness = np.nan_to_num(early, posinf=0, neginf=0).mean(1, dtype=float)
    usual = np.median(brightness)
    margin = max(8 * np.median(np.abs(brightness - usual)), 0.01 * usual)
    return min(int((brightness > usual + margin).argmin()), len(early) // 4)


def stage(run: Run, series: Array, name: str, path: Path) -> StagedRun:
    """Write the run's `series` (volumes, voxels) to `path`."""
    usable = _checked(run, name, series)
    in_percent = _has_baseline(series, usable)
    if in_percent and usable[0]:
        usable = usable & (np.arange(len(usable)) >= _unsettled(series))
    first, last = np.flatnonzero(usable)[[0, -1]]
    span = slice(first, last + 1)
    series, usable = series[span], usable[span]
    drift, basis = _drift(usable, run.tr), _basis(len(usable))
    transform = (basis - basis @ drift @ drift.T).astype(np.float32)

    def transformed(start: int) -> tuple[Array, Array, Array]:
        """A block's coefficients, which of its voxels vary, and those ones' levels."""
        centred, means = _centred(series[:, start : start + BLOCK].T.astype(float), usable)
        spreads = np.sqrt(np.einsum("vt,vt->v", centred, centred) / usable.sum())
        varying = spreads > 1e-9 * np.abs(means)
        # Outside the head, a mean can be near 0 or below it.
        baselines = np.maximum(np.abs(means), spreads) / 100 if in_percent else 1.0
        scales = varying / np.where(varying, baselines, 1)
        block = np.multiply(centred, scales[:, None], dtype=np.float32) @ transform
        return block, varying, np.square(block[:, len(usable) // 2 :]).mean(1)[varying]

    varies, levels = [], []
    with path.open("wb") as file:
        for starts in batched(range(0, series.shape[1], BLOCK), 16):
            for block, varying, own_levels in in_threads(transformed, starts):
                block.tofile(file)
                varies.append(varying)
                levels.append(own_levels)
    if not any(each.any() for each in varies):
        raise InputError(f"No voxel of {name} changes over time.")
    confounds = np.zeros((len(usable), 0))
    if run.confounds is not None:
        columns = np.column_stack([np.asarray(run.confounds, float)])[span]
        centred, means = _centred(columns.T, usable)
        spreads = centred.std(1)
        changing = spreads > 1e-9 * np.abs(means)
        confounds = cosines(centred[changing] / spreads[changing, None]).T
    times = run.start_time + run.tr * np.arange(first, last + 1)
    level = float(np.median(np.concatenate(levels)))
    return StagedRun(
        path, name, run.tr, times, run.events, drift, confounds, np.concatenate(varies),
        in_percent, level,
    )  # fmt: skip
