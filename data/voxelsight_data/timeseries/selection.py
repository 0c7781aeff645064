"""Which voxels respond to the trials, whatever the trials showed."""

import numpy as np
from scipy import special, stats

from voxelsight_data.dataset import Array
from voxelsight_data.timeseries.choices import Choices

FALSE_DISCOVERIES = 0.05
FEWEST_RESPONDING, FALLBACK, MOST_KEPT = 50, 500, 20_000


def responding(choices: Choices, varies: Array) -> Array:
    """Voxels with a mean response, or whose trials differ far more than other voxels' do."""
    found = np.zeros(len(varies), bool)
    p_values = special.erfc(np.abs(choices.z[varies]) / np.sqrt(2))
    found[varies] = stats.false_discovery_control(p_values) < FALSE_DISCOVERIES
    # Slow noise also makes trials differ, so the voxels without a mean response set the bar.
    if (others := np.sqrt(2 * choices.varying[varies & ~found].clip(0))).size:
        low, middle = np.quantile(others, [0.16, 0.5])
        bar = middle + 4 * max(middle - low, 1)
        found |= varies & (2 * choices.varying > bar**2)
    return found


def kept(choices: Choices, varies: Array, found: Array) -> Array:
    """The voxels that respond, or the strongest of them. If hardly any do, the likeliest."""
    count = min(found.sum(), MOST_KEPT) if found.sum() >= FEWEST_RESPONDING else FALLBACK
    strength = choices.z**2 + np.sqrt(2 * choices.varying.clip(0))
    chosen = np.zeros(len(varies), bool)
    chosen[np.lexsort((strength, found, varies))[-count:]] = True
    return np.asarray(chosen & varies)
