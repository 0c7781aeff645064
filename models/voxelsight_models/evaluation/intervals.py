"""Means over stimuli with 95 % intervals that hold for few stimuli, and for skewed values.

Each function takes `values` (stimuli,), of which NaN ones are left out, and `groups` (stimuli,).
Stimuli of one group may depend on each other, so it is groups that are resampled.
"""

import numpy as np
from scipy import stats

from voxelsight.schemas.report.findings import Estimate
from voxelsight_data.capacity import require_memory
from voxelsight_data.dataset import Array


def _totals(values: Array, groups: Array) -> tuple[Array, Array]:
    """The sum and the number of the known values in each group that has any, each (groups,)."""
    known = np.isfinite(values)
    groups = np.unique(groups[known], return_inverse=True)[1]
    return np.bincount(groups, values[known]), np.bincount(groups)


def _mean_and_error(sums: Array, sizes: Array) -> tuple[Array, Array]:
    """The mean over stimuli and its jackknife standard error, of groups along the last axis."""
    total, stimuli = sums.sum(-1, keepdims=True), sizes.sum(-1, keepdims=True)
    without_each = (total - sums) / (stimuli - sizes)
    return (total / stimuli)[..., 0], without_each.std(-1) * np.sqrt(sums.shape[-1] - 1)


def estimate_share(values: Array, groups: Array, resamples: int) -> Estimate | None:
    """For values from 0 to 1: a Bayesian bootstrap with one more group, as bad or good as can be.

    That is Gaffke's bound. The extra group stands for the rare failure that a small sample of a
    good method seldom holds, and without which its interval is far too short.
    """
    sums, sizes = _totals(values, groups)
    if not len(sizes):
        return None
    weights = np.random.default_rng(0).standard_exponential((resamples, len(sizes) + 1))
    extra = weights[:, 0] * np.average(sizes, weights=sizes)
    total, stimuli = weights[:, 1:] @ sums, weights[:, 1:] @ sizes + extra
    return Estimate(
        mean=float(sums.sum() / sizes.sum()),
        low=float(np.quantile(total / stimuli, 0.025)),
        high=float(np.quantile((total + extra) / stimuli, 0.975)),
    )


def estimate(values: Array, groups: Array, resamples: int) -> Estimate | None:
    """For any values: the symmetric bootstrap-t interval, or Student's where that is wider."""
    sums, sizes = _totals(values, groups)
    if not len(sizes):
        return None
    if len(sizes) == 1:
        return Estimate(mean=float(sums[0] / sizes[0]), low=None, high=None)
    mean, error = _mean_and_error(sums, sizes)
    what = f"Drawing {len(sizes):,} groups {resamples:,} times"
    require_memory(what, 3 * 8 * resamples * len(sizes), "Lower `report.resamples`.")
    drawn = np.random.default_rng(0).integers(len(sizes), size=(resamples, len(sizes)))
    means, errors = _mean_and_error(sums[drawn], sizes[drawn])
    varied = errors > 1e-6 * error  # a draw of equal values has no t
    reach = stats.t.ppf(0.975, len(sizes) - 1)
    if error and varied.any():
        reach = max(reach, np.quantile(np.abs(means - mean)[varied] / errors[varied], 0.95))
    return Estimate(
        mean=float(mean), low=float(mean - reach * error), high=float(mean + reach * error)
    )


def lead_p(differences: Array, groups: Array) -> float:
    """The one-sided p of Student's test that the mean of paired `differences` is above 0."""
    sums, sizes = _totals(differences, groups)
    if len(sizes) < 2:
        return 1.0
    mean, error = _mean_and_error(sums, sizes)
    return float(stats.t.sf(mean / max(error, 1e-12), len(sizes) - 1))


def lies_above(found: Estimate | None, level: float) -> bool:
    """Whether there is an interval, and all of it is above `level`."""
    return found is not None and found.low is not None and found.low > level


def lies_below(found: Estimate | None, level: float) -> bool:
    """Whether there is an interval, and all of it is below `level`."""
    return found is not None and found.high is not None and found.high < level
