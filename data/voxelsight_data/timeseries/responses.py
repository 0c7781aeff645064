"""What an estimate gives: a response for each trial and voxel, and how far to trust them."""

from dataclasses import dataclass
from typing import Literal

from voxelsight_data.dataset import Array


@dataclass(frozen=True)
class Alignment:
    """How well the events' times fit the runs."""

    shift: float | None  # seconds to add to the onsets; None if too little responds to tell
    misaligned: bool  # the shift is clear, and more than haemodynamics explain


@dataclass(frozen=True)
class Quality:
    """The arrays are (voxels,). None of it depends on which stimulus a trial showed."""

    variance_explained: Array  # by the events, as a share of what drift and nuisance leave
    delay: Array  # seconds from a brief event to the response's peak; NaN if it does not respond
    responding: Array  # bool
    kept: Array  # bool: the voxels to decode from. Never none, and never a whole brain
    alignment: Alignment  # of the whole session
    run_alignments: list[Alignment]
    components: list[int]  # how many noise components each run had


@dataclass(frozen=True)
class Responses:
    """Rows are the trials of the first run in the order of its events, then the next run's."""

    values: Array  # (trials, voxels) float32: the height of the response's peak
    runs: Array  # (trials,) each row's run, from 0
    events: Array  # (trials,) each row's place among its run's events, from 0
    units: Literal["percent signal change", "the runs' own units"]
    quality: Quality
