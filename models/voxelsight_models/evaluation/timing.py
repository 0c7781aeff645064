"""What a trial's place in time gives away: its neighbours, and the controls that know only that.

Slow noise tells a model when a trial came. If that says what was on the screen, as in a film or a
block of one category, its pictures come out right with no response to the image at all.
"""

from collections import defaultdict

import numpy as np

from voxelsight.schemas.selection import Trials
from voxelsight_data.dataset import Array

NEIGHBOURS = 3  # training trials on each side of a test trial
OTHER_RUNS = 2
NEARBY, SAME_PLACE = "training images nearby in time", "training images at that place in other runs"
Guess = dict[int, float]  # the weight of each training stimulus in a guess at a test trial's image


def adjacency(trials: Trials, stimulus_of: dict[int, int]) -> Array:
    """(stimuli, stimuli): how often two test stimuli followed each other among the test trials.

    `stimulus_of` gives each test trial's stimulus, numbered from 0.
    """
    shown = np.array([stimulus_of[row] for row in trials.in_time_order() if row in stimulus_of])
    counts = np.zeros((shown.max() + 1, shown.max() + 1))
    np.add.at(counts, (shown[:-1], shown[1:]), 1)
    return counts + counts.T


def _nearby(trials: Trials, train: set[int], test: set[int]) -> dict[int, Guess]:
    """For each test trial, the training stimuli just before and after it, the nearest most."""
    order = trials.in_time_order()
    times = [time for time, row in enumerate(order) if row in train]
    guesses: dict[int, Guess] = {}
    for time, row in enumerate(order):
        if row in test:
            guesses[row], after = defaultdict(float), int(np.searchsorted(times, time))
            for other in times[max(0, after - NEIGHBOURS) : after + NEIGHBOURS]:
                guesses[row][trials.stimulus[order[other]]] += 1 / max(1, abs(other - time))
    return guesses


def _same_place(trials: Trials, train: set[int], test: set[int]) -> dict[int, Guess]:
    """For each test trial, the training stimuli that came as far into the nearest other runs."""
    runs, guesses = trials.by_run(), dict[int, Guess]()
    for own, rows in enumerate(runs):
        others = sorted(set(range(len(runs))) - {own}, key=lambda run: abs(run - own))
        for place, row in enumerate(rows):
            if row in test:
                level = [runs[run][place] for run in others if place < len(runs[run])]
                stimuli = [trials.stimulus[other] for other in level if other in train]
                guesses[row] = dict.fromkeys(stimuli[:OTHER_RUNS], 1.0)
    return guesses


def time_controls(
    trials: Trials, train: list[int], targets: list[list[int]]
) -> tuple[list[int], dict[str, Array]]:
    """Guesses at each target's image from the time of its trials alone, as mixtures of stimuli.

    Returns the training stimuli that serve, and by control their weights (targets, those stimuli).
    """
    test = {row for rows in targets for row in rows}
    controls = {
        NEARBY: _nearby(trials, set(train), test),
        SAME_PLACE: _same_place(trials, set(train), test),
    }
    used = sorted({s for guesses in controls.values() for guess in guesses.values() for s in guess})
    column = {stimulus: place for place, stimulus in enumerate(used)}
    mixtures = {}
    for name, guesses in controls.items():
        weights = np.zeros((len(targets), len(used)), np.float32)
        for target, rows in enumerate(targets):
            for row in rows:
                for stimulus, weight in guesses[row].items():
                    weights[target, column[stimulus]] += weight
        if weights.any():
            mixtures[name] = weights / weights.sum(1, keepdims=True).clip(1e-12)
    return used, mixtures
