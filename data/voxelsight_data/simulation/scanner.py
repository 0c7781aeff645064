"""Time series that a scanner would record from the simulated subject."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal, stats

from voxelsight_data.dataset import Array

TR = 2.0
START_TIME = 0.96  # the middle slice's time, to which fMRIPrep moves every slice
SHOWN, GAPS = 2.0, (3.5, 5.5)  # seconds that an image stays, and from one onset to the next
NON_STEADY = 2  # volumes
PRESSES = 4  # of a button, in each run
BRAIN_SHARE = 1 / 3  # the visual voxels' share of the brain
NOISE, SOURCES = 0.7, 4  # a voxel's own noise in percent, and the slow sources that voxels share
DELAYS = np.linspace(4, 6.5, 6)  # seconds to the peak, from the back of the brain to the front


@dataclass(frozen=True)
class Brain:
    """An ellipsoid on a grid. Arrays over its voxels go from its back to its front."""

    shape: tuple[int, ...]
    cells: Array  # (voxels,) flat places in the grid
    baselines: Array  # (voxels,) in scanner units
    delays: Array  # (voxels,) places in DELAYS
    patterns: Array  # (SOURCES + 6, voxels): of the shared noise, and of motion

    @classmethod
    def around(cls, visual: int, rng: np.random.Generator) -> "Brain":
        voxels, proportions = round(visual / BRAIN_SHARE), np.array([1.0, 1.2, 0.85])
        radii = proportions * (voxels / (4 / 3 * np.pi * proportions.prod())) ** (1 / 3)
        shape = tuple(int(side) for side in np.ceil(2 * radii) + 2)
        places = np.indices(shape).reshape(3, -1).T
        depth = np.linalg.norm((places - places.mean(0)) / radii, axis=1)
        inside = np.argsort(depth, kind="stable")[:voxels]
        cells = inside[np.lexsort((inside, places[inside, 1]))]
        delays = np.arange(voxels) % visual * len(DELAYS) // visual
        shared = rng.normal(0, 0.3, (SOURCES, voxels))
        motion = rng.normal(0, 0.3, (6, voxels)) * depth[cells] ** 4  # most at the brain's edge
        baselines = rng.normal(9000, 300, voxels) - 3000 * depth[cells] ** 2
        return cls(shape, cells, baselines, delays, np.vstack([shared, motion]))

    def volume(self, values: Array) -> Array:
        """(x, y, z, ...) from (voxels, ...), with 0 outside."""
        grid = np.zeros((np.prod(self.shape), *values.shape[1:]), values.dtype)
        grid[self.cells] = values
        return grid.reshape(*self.shape, *values.shape[1:])


@dataclass(frozen=True)
class ScannedRun:
    series: Array  # (volumes, voxels) in scanner units
    onsets: Array  # (trials,)
    presses: Array  # (PRESSES,) their onsets
    motion: Array  # (volumes, 6): three translations in mm, and three rotations in radians


def _evoked(since: Array, duration: float, delay: float) -> Array:
    """The response, with a peak of 1, at each time `since` the onset of an event."""
    times = np.arange(0, 32, 0.05)
    integral = stats.gamma.cdf(times, delay + 1) - stats.gamma.cdf(times, delay + 11) / 6
    response = integral - np.interp(times - duration, times, integral)
    return np.asarray(np.interp(since, times, response / response.max(), right=0))


def record(brain: Brain, responses: Array, pressing: float, rng: np.random.Generator) -> ScannedRun:
    """One run. `responses` (trials, visual voxels) are in percent, and so is `pressing`, the
    response of the front of the brain to a button press.
    """
    (trials, visual), voxels = responses.shape, len(brain.cells)
    onsets = np.round(8 + np.cumsum(rng.uniform(*GAPS, trials)), 3)
    presses = np.round(np.sort(rng.uniform(onsets[0], onsets[-1], PRESSES)), 3)
    volumes = int((onsets[-1] + 18) / TR)
    times = START_TIME + TR * np.arange(volumes)[:, None]
    change = signal.lfilter([NOISE], [1, -0.25], rng.normal(size=(volumes, voxels)), axis=0)
    for place, delay in enumerate(DELAYS):
        own = np.flatnonzero(brain.delays[:visual] == place)
        change[:, own] += _evoked(times - onsets, SHOWN, delay) @ responses[:, own]
    front = slice(voxels - voxels // 30, None)
    change[:, front] += pressing * _evoked(times - presses, 0.3, 5).sum(1, keepdims=True)
    slow = stats.zscore(ndimage.gaussian_filter1d(rng.normal(size=(volumes, SOURCES)), 2, axis=0))
    walk = rng.normal(0, 0.15, (volumes, 6)).cumsum(0)
    change += np.hstack([slow, walk]) @ brain.patterns
    change += np.linspace(-1, 1, volumes)[:, None] * rng.normal(0, 0.5, voxels)
    change[:NON_STEADY] += 30 / 3 ** np.arange(NON_STEADY)[:, None]
    motion = walk * np.repeat([0.15, 0.003], 3)
    return ScannedRun(brain.baselines * (1 + change / 100), onsets, presses, motion)
