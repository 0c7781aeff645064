"""What an estimate is made from: runs, and the events in them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from voxelsight.schemas.errors import InputError
from voxelsight_data.dataset import Array


@dataclass(frozen=True)
class Events:
    """One run's events, each (events,). It holds nothing that tells one stimulus from another."""

    onsets: Array  # seconds from the start of the run's first volume, usable or not
    durations: Array  # seconds; 0 for an impulse
    is_trial: Array  # the other events are modelled, but get no row in the responses
    kinds: Array  # of the other events, such as "button": each kind has its own mean response

    @classmethod
    def of(
        cls,
        onsets: ArrayLike,
        durations: ArrayLike = 0.0,
        is_trial: ArrayLike = True,
        kinds: Sequence[str] | str = "",
    ) -> "Events":
        """A single value stands for every event, and an unknown duration (NaN) for an impulse."""
        times = np.asarray(onsets, float).ravel()

        def each(name: str, values: ArrayLike, dtype: type) -> Array:
            given: Array = np.asarray(values, dtype)
            if given.ndim and given.shape != times.shape:
                raise InputError(f"There are {len(times):,} onsets but {given.size:,} {name}.")
            return np.broadcast_to(given, times.shape)

        lengths = np.nan_to_num(each("durations", durations, float), posinf=-1)
        if not np.isfinite(times).all():
            raise InputError("Every event needs an onset, in seconds.")
        if (lengths < 0).any():
            raise InputError("A duration must be 0 or more seconds, and finite.")
        trials = each("marks of trials", is_trial, bool)
        return cls(times, lengths, trials, np.where(trials, "", each("kinds", kinds, str)))


@dataclass(frozen=True)
class Run:
    """One run of a session. Every run has the same voxels, in the same order."""

    # (volumes, voxels), or a function that reads that. It is called once, in another thread and one
    # run at a time, so a file that can only be read from front to back costs nothing extra.
    series: Array | Callable[[], Array]
    tr: float  # seconds between volumes
    events: Events
    start_time: float = 0.0  # volume i shows the brain at start_time + i * tr
    usable: Array | None = None  # (volumes,) bool; False for a volume not yet in a steady state
    confounds: Array | None = None  # (volumes, confounds); NaN where a value is not known
    name: str = ""  # for messages
