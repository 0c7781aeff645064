"""Responses to single trials, from runs of fMRI and their events."""
