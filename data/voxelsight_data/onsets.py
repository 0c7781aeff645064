"""When each trial began, where an `onset` column can be trusted to say so."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from voxelsight_data.dataset import Array

COINCIDING = 0.1  # of the usual gap between trials


def clocks(columns: Mapping[str, Sequence[str]], trials: int) -> list[tuple[str, str]]:
    """Each trial's session and run, within which onsets count from one start."""
    blank = [""] * trials
    return list(zip(columns.get("session", blank), columns.get("run", blank), strict=True))


def _seconds(cell: str) -> float:
    """1204.75, also when it is written 1204,75 or 1,204.75 or 1.204,75 or 1 204,75."""
    return float(re.sub(r"[\s.,](?=\d{3}[.,])|\s", "", cell).replace(",", "."))


def _on_one_clock(onsets: Array) -> bool:
    """Onsets that go back are rows out of order, or unlabelled runs, whose onsets then collide."""
    if (np.diff(onsets) >= 0).all():
        return True
    gaps = np.diff(np.sort(onsets))
    return bool(gaps.min() > COINCIDING * np.median(gaps))


def read_onsets(columns: Mapping[str, Sequence[str]]) -> list[float] | None:
    """Seconds into each trial's run, or None unless they put every run's trials in order."""
    try:
        onsets = np.array([_seconds(cell) for cell in columns.get("onset", [])])
    except ValueError:
        return None
    if not (len(onsets) and np.isfinite(onsets).all()):
        return None
    rows_of = defaultdict(list)
    for row, clock in enumerate(clocks(columns, len(onsets))):
        rows_of[clock].append(row)
    if not all(_on_one_clock(onsets[rows]) for rows in rows_of.values()):
        return None
    return [float(onset) for onset in onsets]
