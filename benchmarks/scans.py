"""Simulated sessions with planted responses. They share no code with the estimate."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, signal, stats

from voxelsight_data.dataset import Array
from voxelsight_data.timeseries.run import Events, Run

FINE = 0.1  # seconds
TIMES = np.arange(0, 32, FINE)
SHAPES = 24  # that the voxels of one session have


@dataclass(frozen=True)
class Protocol:
    runs: int = 8
    trials: int = 50  # in a run
    gaps: tuple[float, float] = (3.0, 5.0)  # least and most seconds from one onset to the next
    durations: tuple[float, float] = (1.0, 1.0)
    repeats: int = 1
    tr: float = 1.5
    voxels: int = 1500
    responding: float = 0.5  # the share of the voxels
    mean: float = 1.0  # of a voxel's responses, in their standard deviations
    signal: float = 0.6  # that deviation, over the deviation of the voxel's own noise
    shared: float = 1.0  # slow noise that voxels share, likewise
    features: int = 30  # that all voxels' tuning is made of
    hostile: bool = True  # shapes and noise that the estimate does not assume


DESIGNS = {
    "rapid, with repeats": Protocol(repeats=4),
    "rapid, without repeats": Protocol(gaps=(2.5, 6.0), durations=(0.5, 2.0), tr=2.0),
    "fixed 3 s spacing": Protocol(trials=70, gaps=(3.0, 3.0), tr=1.0),
    "slow": Protocol(trials=18, gaps=(12.0, 16.0), durations=(2.0, 2.0), tr=2.0),
    "blocked": Protocol(trials=9, gaps=(28.0, 28.0), durations=(16.0, 16.0), tr=2.0, signal=0.4),
}
# Ten runs of 60 trials 4 s apart, with gamma shapes and AR(1) noise.
PLAIN = Protocol(10, 60, (4.0, 4.0), (2.0, 2.0), tr=1.0, voxels=6000, signal=0.42, hostile=False)


@dataclass(frozen=True)
class Scan:
    runs: list[Run]
    planted: Array  # (trials, voxels), in percent
    responds: Array  # (voxels,) bool
    delays: Array  # (voxels,)

    def score(self, responses: Array) -> float:
        """The median correlation with the planted responses, over the voxels that respond."""
        found, true = (stats.zscore(each[:, self.responds]) for each in (responses, self.planted))
        return float(np.median((found * true).mean(0)))

    def shifted(self, seconds: float, runs: range | None = None) -> list[Run]:
        """The runs, with onsets that are `seconds` too early."""
        return [
            replace(run, events=replace(run.events, onsets=run.events.onsets - seconds))
            if runs is None or index in runs
            else run
            for index, run in enumerate(self.runs)
        ]


def _gamma_shape(rng: np.random.Generator) -> Array:
    late = TIMES - np.clip(rng.normal(0, 1), -2, 2)
    return np.asarray(stats.gamma.pdf(late, 6) - stats.gamma.pdf(late, 16) / 6)


def _cosine_shape(rng: np.random.Generator) -> Array:
    """Half cosines through an initial dip, a peak, an undershoot and back to rest."""
    knots = np.cumsum([0, *rng.uniform([0.3, 2.5, 3, 4], [2, 5.5, 8, 12])])
    heights = [0, -rng.uniform(0, 0.15), 1, -rng.uniform(0, 0.5), 0]
    place = np.interp(TIMES, knots, range(5))
    eased = np.floor(place) + (1 - np.cos(np.pi * (place % 1))) / 2
    return np.asarray(np.interp(eased, range(5), heights))


def _slow(rng: np.random.Generator, shape: tuple[int, int], volumes: float) -> Array:
    return stats.zscore(ndimage.gaussian_filter1d(rng.normal(size=shape), volumes, axis=0))


def _own_noise(protocol: Protocol, volumes: int, traits: Array, rng: np.random.Generator) -> Array:
    shape = (volumes, protocol.voxels)
    if not protocol.hostile:
        return stats.zscore(signal.lfilter([1], [1, -0.3], rng.normal(size=shape), axis=0))
    # Heavy tails, 1/f noise and a slow wave near 0.1 Hz, in each voxel's own proportions.
    frequencies = np.fft.rfftfreq(volumes, protocol.tr)[:, None]
    gains = (frequencies + 0.005) ** -0.5 + 4 * np.exp(-(((frequencies - 0.1) / 0.015) ** 2))
    coloured = np.fft.irfft(np.fft.rfft(rng.normal(size=shape), axis=0) * gains, volumes, axis=0)
    noise = stats.zscore(stats.zscore(rng.standard_t(4, shape)) + traits * stats.zscore(coloured))
    noise[rng.choice(volumes, 3)] *= 3  # spoilt volumes
    return np.asarray(noise * rng.uniform(0.8, 1.3))


def scan(protocol: Protocol, seed: int, planted: Array | None = None) -> Scan:
    """A session in scanner units, with drift, and with motion that its confounds partly record."""
    rng, voxels = np.random.default_rng(seed), protocol.voxels
    count = protocol.runs * protocol.trials
    responds = rng.random(voxels) < protocol.responding
    if planted is None:
        stimuli = rng.permutation(count) // protocol.repeats
        tuning = rng.normal(size=(protocol.features, voxels)) / np.sqrt(protocol.features)
        planted = (rng.normal(size=(count, protocol.features)) @ tuning)[stimuli]
        planted += protocol.mean * rng.normal(1, 0.5, voxels)
        planted *= protocol.signal * rng.lognormal(0, 0.4, voxels) * responds
    shapes = [(_cosine_shape if protocol.hostile else _gamma_shape)(rng) for _ in range(SHAPES)]
    shape_of = rng.integers(SHAPES, size=voxels)
    boxcar = np.ones(round(np.mean(protocol.durations) / FINE))
    integrals = [np.cumsum(shape) / np.convolve(shape, boxcar).max() for shape in shapes]
    baselines, traits = rng.uniform(500, 1500, voxels), rng.uniform(0.2, 1.2, voxels)
    sources = rng.normal(0, protocol.shared / np.sqrt(5), (5, voxels))
    edges = rng.normal(0, 0.25, (6, voxels)) * rng.lognormal(0, 0.7, voxels)
    runs = []
    for responses in np.split(planted, protocol.runs):
        gaps = rng.uniform(*protocol.gaps, protocol.trials)
        onsets = 8 + np.cumsum(gaps) - gaps[0]
        durations = rng.uniform(*protocol.durations, protocol.trials)
        volumes = int((onsets[-1] + durations[-1] + 16) / protocol.tr)
        since = np.arange(volumes)[:, None] * protocol.tr - onsets
        series = _own_noise(protocol, volumes, traits, rng)
        for index, integral in enumerate(integrals):
            begun, ended = (np.interp(t, TIMES, integral, 0) for t in (since, since - durations))
            series[:, shape_of == index] += (begun - ended) @ responses[:, shape_of == index]
        motion = stats.zscore(rng.normal(size=(volumes, 6)).cumsum(0))
        series += motion @ edges + _slow(rng, (volumes, 5), 3 / protocol.tr) @ sources
        if protocol.hostile:
            series += stats.zscore(np.abs(np.gradient(motion, axis=0))) @ edges[::-1] / 2
        series += _slow(rng, (volumes, 3), 60 / protocol.tr) @ rng.normal(0, 0.7, (3, voxels))
        series = (baselines * (1 + series / 100)).astype(np.float32)
        runs.append(Run(series, protocol.tr, Events.of(onsets, durations), confounds=motion))
    return Scan(runs, planted, responds, TIMES[np.argmax(shapes, axis=1)][shape_of])
