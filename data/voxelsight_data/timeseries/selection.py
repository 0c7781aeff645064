"""Which voxels respond to the trials, whatever the trials showed."""

import numpy as np
from scipy import stats

from voxelsight_data.dataset import Array
from voxelsight_data.timeseries.choices import Choices

# False discovery rates. A decoder loses more by a missing voxel than by a silent one.
RESPONDING, KEPT = 0.05, 0.25
FEWEST_RESPONDING, FALLBACK, MOST = 50, 500, 20_000  # voxels


def _statistic(choices: Choices, varies: Array) -> Array:
    """About chi-squared (voxels,): for a mean response, and for trials that differ."""
    differing = np.sqrt(2 * choices.varying.clip(0))
    # Slow noise also makes trials differ, so the voxels with the least mean response set the bar.
    quiet = varies & (np.abs(choices.z) <= np.quantile(np.abs(choices.z[varies]), 0.25))
    low, middle = np.quantile(differing[quiet], [0.16, 0.5])
    beyond = (differing - middle).clip(0) / max(middle - low, 1)
    return np.asarray(np.where(varies, choices.z**2 + beyond**2, -1))


def select(choices: Choices, varies: Array) -> tuple[Array, Array]:
    """Marks (voxels,) for those that respond, and for those to decode from.

    If hardly any respond, the likeliest are kept, so that a report can still say so.
    """
    statistic = _statistic(choices, varies)
    p_values = (stats.chi2.sf(statistic, 1) + stats.chi2.sf(statistic, 2)) / 2
    rates = np.ones(len(varies))
    rates[varies] = stats.false_discovery_control(p_values[varies])
    count = int((rates < KEPT).sum())
    kept = np.zeros(len(varies), bool)
    kept[
        np.argsort(statistic)[-(min(count, MOST) if count >= FEWEST_RESPONDING else FALLBACK) :]
    ] = True
    return rates < RESPONDING, kept & varies
