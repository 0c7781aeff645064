"""Whether the events would fit the runs better at another time.

One regressor for all trials, with the canonical shape, is fitted at every shift.
"""

import numpy as np
from scipy import ndimage

from voxelsight_data.dataset import Array
from voxelsight_data.timeseries.design import ONLY_CANONICAL, Design
from voxelsight_data.timeseries.noise import Noise
from voxelsight_data.timeseries.responses import Alignment
from voxelsight_data.timeseries.staging import StagedRun, cosines

SHIFTS = np.arange(-24.0, 25.0)  # seconds
UNSHIFTED = len(SHIFTS) // 2
TOLERATED = 3.0  # seconds: healthy responses peak up to this far from the canonical shape's
# The z that the best voxels must reach, and a run's weighted mean. Chance gives some 4.5 and 3.
CLEAR, CLEAR_IN_RUN = 5.5, 4.5
FEWEST_VOLUMES = 100  # with fewer, noise that voxels share looks like a response at some shift
BAND = 21  # coefficients over which a voxel's noise is taken to be equally strong


class ShiftedTrials:
    """One run's regressor for all trials, at every shift, whitened."""

    def __init__(self, run: StagedRun, design: Design, noise: Noise) -> None:
        fine = np.arange(run.times[0] + SHIFTS[0], run.times[-1] + SHIFTS[-1] + 0.25, 0.25)
        course = design.regressors(run.events, fine, ONLY_CANONICAL)[0] @ run.events.is_trial
        shifted = np.interp(run.times - SHIFTS[:, None], fine, course)
        self.noise = noise
        self.regressors = noise.whiten(cosines(shifted)).astype(np.float32)
        power = np.square(self.regressors)
        self.bands = ndimage.uniform_filter1d(power, BAND, axis=1, mode="reflect")
        self.overlap = (self.bands * power).sum(1) / (power.sum(1) ** 2 + 1e-30)

    def scores(self, rows: Array, shifts: slice = slice(None)) -> tuple[Array, Array]:
        """Each voxel's product with each regressor (voxels, shifts), and that one's variance.

        The variance comes from the voxel's own power at the regressor's frequencies, so it holds
        whatever the noise's spectrum is.
        """
        whitened = self.noise.whiten(rows)
        products = whitened @ self.regressors[shifts].T
        variances = np.square(whitened, out=whitened) @ self.bands[shifts].T
        return products, np.maximum(variances - self.overlap[shifts] * products**2, variances / 4)


def _peak(fit: Array) -> float:
    """The shift at the top of a parabola through the best of `fit` (shifts,) and its neighbours."""
    best = int(fit.argmax())
    if best in (0, len(fit) - 1):
        return float(SHIFTS[best])
    before, top, after = fit[best - 1 : best + 2]
    offset = (after - before) / (4 * top - 2 * before - 2 * after)
    return round(float(SHIFTS[best] + offset), 1) or 0.0  # never -0.0


class ShiftScan:
    """Every voxel's mean response at every shift, summed over runs."""

    def __init__(self, voxels: int, volumes: int) -> None:
        self.volumes = volumes  # of all the runs
        self.products, self.variances = np.zeros((2, voxels, len(SHIFTS)), np.float32)

    def add(self, voxels: slice, rows: Array, trials: ShiftedTrials) -> None:
        products, variances = trials.scores(rows)
        self.products[voxels] += products
        self.variances[voxels] += variances

    def finish(self) -> None:
        self.z = self.products / np.sqrt(self.variances + 1e-30)
        self.rising = np.square((self.z - 2).clip(0)).sum(0, dtype=float)
        self.falling = np.square((-self.z - 2).clip(0)).sum(0, dtype=float)
        # Most responses rise, which tells a periodic design from its opposite phase.
        self.fit = self.rising + self.falling / 4
        self.best = int(self.fit.argmax())

    def strength(self) -> Array:
        """How much each voxel responds, at the onsets as given or at the best shift."""
        return np.asarray(np.abs(self.z[:, [UNSHIFTED, self.best]]).max(1))

    def alignment(self) -> Alignment:
        strongest = np.sort(np.abs(self.z[:, self.best]))[-max(len(self.z) // 500, 3) :]
        if strongest.mean() < CLEAR or self.volumes < FEWEST_VOLUMES:
            return Alignment(None, False)
        either, near = self.rising + self.falling, np.abs(SHIFTS) <= 1
        shift = _peak(self.fit)
        better = either[self.best] > 1.2 * either[near].max()
        if abs(shift) >= TOLERATED and not better:  # a periodic design fits at many shifts
            return Alignment(_peak(np.where(np.abs(SHIFTS) <= TOLERATED, self.fit, 0)), False)
        return Alignment(shift, abs(shift) >= TOLERATED)

    def course(self, voxels: slice, rows: Array, trials: ShiftedTrials) -> Array:
        """These voxels' part of a run's mean (coefficients,), weighted by the other runs alone."""
        likely = np.flatnonzero(np.abs(self.z[voxels, self.best]) > 1)
        products, variances = trials.scores(rows[likely], slice(self.best, self.best + 1))
        others = self.products[voxels, self.best][likely] - products[:, 0]
        variance = self.variances[voxels, self.best][likely] - variances[:, 0]
        counted = (others**2 > 4 * variance) & (variance > 1e-3 * variances[:, 0])
        return np.asarray(others[counted] / variance[counted] @ rows[likely[counted]])


def run_alignment(course: Array, trials: ShiftedTrials) -> Alignment:
    """From the run's mean over the voxels that respond in the other runs."""
    products, variances = trials.scores(course[None] / (np.abs(course).max() + 1e-30))
    z = (products / np.sqrt(variances + 1e-30))[0].clip(0)
    if z.max() < CLEAR_IN_RUN:
        return Alignment(None, False)
    shift, near = _peak(z), np.abs(SHIFTS) <= 1
    if abs(shift) >= TOLERATED and z.max() ** 2 < 1.2 * z[near].max() ** 2 + 9:
        return Alignment(_peak(np.where(np.abs(SHIFTS) <= TOLERATED, z, 0)), False)
    return Alignment(shift, abs(shift) >= TOLERATED)


def reconcile(
    trials: Alignment, runs: list[Alignment], all_events: Alignment
) -> tuple[Alignment, list[Alignment]]:
    """The session's alignment and each run's, given that of all events together.

    If those are aligned, a shift of the trials alone is the lag of some other event, such as the
    button press that follows each.
    """
    if len(runs) == 1:  # no other run can weight its voxels
        runs = [trials]
    lag = trials.shift
    if lag is None or not trials.misaligned or all_events.shift is None or all_events.misaligned:
        return trials, runs
    lagging = [run.shift is not None and abs(run.shift - lag) < TOLERATED for run in runs]
    return all_events, [all_events if own else run for own, run in zip(lagging, runs, strict=True)]
