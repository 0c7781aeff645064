"""The library of response shapes, and the regressors that they make of a run's events."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from voxelsight_data.dataset import Array
from voxelsight_data.timeseries.run import Events

STEP, LENGTH = 0.01, 36.0  # seconds: the shapes' resolution, and where they end
MOST_KINDS = 3  # of events that are not trials; rarer kinds share the last mean
# Each shape is a gamma density less a later one: seconds to its peak, and its width as a multiple
# of the canonical shape's.
DELAYS = np.array([3.75, 5.0, 6.25, 7.75, 3.0, 4.25, 5.5, 6.75])
WIDTHS = np.repeat([1.0, 0.75], 4)
ALL_SHAPES, ONLY_CANONICAL = np.arange(len(DELAYS)), np.array([1])


@cache
def shapes() -> Array:
    """(shapes, steps): responses to an impulse, each with a peak of 1."""
    times = np.arange(STEP / 2, LENGTH, STEP)

    def gamma(peak: Array, deviation: Array) -> Array:
        scale = (np.sqrt(peak**2 + 4 * deviation**2) - peak) / 2
        return np.asarray(np.exp((peak * np.log(times / peak) + peak - times) / scale))

    delays, widths = DELAYS[:, None], WIDTHS[:, None]
    curves = gamma(delays, 2.45 * widths) - 0.1 * gamma(delays + 10 * widths, 4 * widths)
    return np.asarray(curves / curves.max(1, keepdims=True))


def midway(events: Events) -> Events:
    """Events halfway between these, with the first and last, so that both span the same time."""
    order = np.argsort(events.onsets)
    before, after = np.r_[order[0], order], np.r_[order, order[-1]]
    return Events.of((events.onsets[before] + events.onsets[after]) / 2, events.durations[before])


@dataclass(frozen=True)
class Design:
    """Turns events into regressors, on one scale for all the runs of a session."""

    integrals: Array  # (shapes, steps + 1), scaled so that a typical trial's response peaks at 1
    impulse: float  # the seconds of stimulation that an event without a duration counts as
    kinds: list[str]  # of the other events that have a mean of their own

    @classmethod
    def of(cls, events: Sequence[Events]) -> "Design":
        durations = np.concatenate([each.durations[each.is_trial] for each in events])
        typical = float(np.median(durations[durations > 0])) if durations.any() else 0.0
        impulse = min(typical, 1.0) or 1.0
        integrals = np.pad(shapes().cumsum(1) * STEP, ((0, 0), (1, 0)))
        counts = Counter(str(kind) for each in events for kind in each.kinds[~each.is_trial])
        kinds = [kind for kind, _ in counts.most_common(MOST_KINDS)]
        times = np.arange(0, LENGTH, 0.05)
        heights = cls(integrals, impulse, kinds).regressors(Events.of([0], typical), times).max(1)
        return cls(integrals / heights, impulse, kinds)

    def regressors(self, events: Events, times: Array, chosen: Array = ALL_SHAPES) -> Array:
        """(chosen shapes, times, events): each event's boxcar, convolved with each shape."""
        since = np.rint((times[:, None] - events.onsets) / STEP).astype(int)
        steps = np.rint(events.durations / STEP).clip(1).astype(int)
        heights = np.where(events.durations > 0, events.durations, self.impulse) / (steps * STEP)
        table = self.integrals[chosen]
        begun, ended = table.take(since, 1, mode="clip"), table.take(since - steps, 1, mode="clip")
        return np.asarray((begun - ended) * heights)

    def membership(self, events: Events) -> Array:
        """(events, means): which mean response each event shares. The trials' is the first."""
        places = {kind: place for place, kind in enumerate(self.kinds, 1)}
        others = [places.get(kind, len(self.kinds)) for kind in events.kinds.tolist()]
        means = np.where(events.is_trial, 0, others)
        return np.asarray(means[:, None] == np.arange(1 + len(self.kinds)), float)
