"""When each trial began, where an `onset` column can be trusted to say so."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from voxelsight_data.dataset import Array
from voxelsight_data.io.numbers import decimal_mark, read_number

COINCIDING = 0.1  # of the usual gap between trials
SHUFFLED = 0.25  # the share of steps back in time that no list of runs would have


def clocks(columns: Mapping[str, Sequence[str]], trials: int) -> list[tuple[str, str]]:
    """Each trial's session and run, within which onsets count from one start."""
    blank = [""] * trials
    return list(zip(columns.get("session", blank), columns.get("run", blank), strict=True))


def _in_seconds(cells: Sequence[str]) -> Array | None:
    decimal = decimal_mark(cells) or ","
    onsets = np.array([read_number(cell, decimal) for cell in cells], float)
    return onsets if len(onsets) and np.isfinite(onsets).all() else None


def _on_one_clock(onsets: Array) -> bool:
    """Onsets that go back are rows out of order, or unlabelled runs, whose onsets then collide."""
    if (np.diff(onsets) >= 0).all():
        return True
    gaps = np.diff(np.sort(onsets))
    shuffled = (np.diff(onsets) < 0).mean() > SHUFFLED and gaps.min() > 0
    return bool(shuffled or gaps.min() > COINCIDING * np.median(gaps))


def span_an_experiment(cells: Sequence[str]) -> bool:
    """Whether times lie too far apart to count each from its own trial's start, as jitters do."""
    times = _in_seconds([cell for cell in cells if cell])
    return times is not None and bool(np.ptp(times) > len(times) / 4)


def order_in_time(cells: Sequence[str]) -> list[int] | None:
    """The places of one run's onsets from the first to the last, if they can say."""
    onsets = _in_seconds(cells)
    if onsets is None or not _on_one_clock(onsets):
        return None
    return [int(place) for place in np.argsort(onsets, kind="stable")]


def read_onsets(columns: Mapping[str, Sequence[str]]) -> list[float] | None:
    """Seconds into each trial's run, or None unless they put every run's trials in order."""
    if (onsets := _in_seconds(columns.get("onset", []))) is None:
        return None
    rows_of = defaultdict(list)
    for row, clock in enumerate(clocks(columns, len(onsets))):
        rows_of[clock].append(row)
    if not all(_on_one_clock(onsets[rows]) for rows in rows_of.values()):
        return None
    return [float(onset) for onset in onsets]
