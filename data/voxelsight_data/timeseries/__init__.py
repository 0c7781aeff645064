"""Responses to single trials, from runs of fMRI and their events."""

from voxelsight_data.timeseries.estimate import estimate_responses
from voxelsight_data.timeseries.local import load_runs, write_betas
from voxelsight_data.timeseries.run import Events, Run

__all__ = ["Events", "Run", "estimate_responses", "load_runs", "write_betas"]
