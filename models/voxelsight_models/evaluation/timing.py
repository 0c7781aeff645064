"""What a trial's place in time gives away: its neighbours, and the controls that know only that.

Slow noise tells a model when a trial came. If that says what was on the screen, as in a film or a
block of one category, its pictures come out right with no response to the image at all.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from voxelsight.schemas.selection import IMAGINED, NO_IMAGE, Trials
from voxelsight_data.dataset import Array

NEIGHBOURS, STRETCH = 3, 24  # training trials on each side of a test trial
OTHER_RUNS = 2
OVERLAP = 12.0  # seconds between trials whose estimated responses can blend
NEARBY = "training images nearby in time"
STRETCH_MEAN = "mean training image of that stretch of time"
SAME_PLACE = "training images at that place in other runs"
BLENDED = "mean of the training images just before and after"
JUST_SEEN = "images seen moments from the imagined one"
Likeness = Callable[[Array], Array]  # from images (n, size, size, 3) to similarities (n, others)
Guess = dict[int, float]  # the weight of each stimulus in a guess at a test trial's image


@dataclass(frozen=True)
class TimeControl:
    """A guess at each target's image from the time of its trials alone."""

    similarity: Array  # (targets, stimuli), of the guess to each test stimulus
    rivals: Array  # (targets,), the stimulus of its time that is most like its own, or -1


def adjacency(trials: Trials, stimulus_of: dict[int, int]) -> Array:
    """(stimuli, stimuli): how often two test stimuli followed each other among the test trials.

    `stimulus_of` gives each test trial's stimulus, numbered from 0.
    """
    shown = np.array([stimulus_of[row] for row in trials.in_time_order() if row in stimulus_of])
    counts = np.zeros((shown.max() + 1, shown.max() + 1))
    np.add.at(counts, (shown[:-1], shown[1:]), 1)
    return counts + counts.T


def _around(trials: Trials, order: list[int], train: set[int], reach: int) -> dict[int, Guess]:
    """For each other trial in `order`, the `reach` training stimuli before it and after it."""
    times = [time for time, row in enumerate(order) if row in train]
    guesses: dict[int, Guess] = {}
    for time, row in enumerate(order):
        if row not in train:
            guesses[row], after = defaultdict(float), bisect(times, time)
            for other in times[max(0, after - reach) : after + reach]:
                guesses[row][trials.stimulus[order[other]]] += 1 / abs(other - time) ** 0.5
    return guesses


def _within_runs(trials: Trials, train: set[int], reach: int) -> dict[int, Guess]:
    guesses = (_around(trials, run, train, reach) for run in trials.by_run())
    return {row: guess for found in guesses for row, guess in found.items() if guess}


def _overlapping(trials: Trials, train: set[int]) -> dict[int, Guess]:
    """For each other trial, the training stimuli right beside it, if their responses reach it."""
    guesses: dict[int, Guess] = defaultdict(dict)
    if trials.onset:
        for run in trials.by_run():
            for pair in pairwise(run):
                for row, other in (pair, pair[::-1]):
                    is_near = abs(trials.onset[other] - trials.onset[row]) <= OVERLAP
                    if is_near and other in train and row not in train:
                        guesses[row][trials.stimulus[other]] = 1.0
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


def _just_seen(trials: Trials, test: set[int]) -> dict[int, Guess]:
    """For each imagined test trial, the images seen so near it that their responses blend into its.

    They need not be training images: a cue is usually the very image to be imagined.
    """
    guesses: dict[int, Guess] = {}
    if not trials.onset:
        return guesses
    for run in trials.by_run():
        imagined = {row for row in run if trials.condition_of(row) == IMAGINED}
        seen = [row for row in run if row not in imagined and trials.stimulus[row] != NO_IMAGE]
        for row in imagined & test:
            guesses[row] = defaultdict(float)
            for other in seen:
                if (gap := abs(trials.onset[other] - trials.onset[row])) <= OVERLAP:
                    guesses[row][trials.stimulus[other]] += 1 / (1 + gap)
    return guesses


def _mixtures(guesses: dict[int, Guess], targets: list[list[int]]) -> tuple[Array, Array]:
    """The stimuli in the targets' guesses, and their weights (targets, those stimuli)."""
    own = [[guesses.get(row, {}) for row in rows] for rows in targets]
    used = sorted({stimulus for found in own for guess in found for stimulus in guess})
    column = {stimulus: place for place, stimulus in enumerate(used)}
    weights = np.zeros((len(targets), len(used)), np.float32)
    for target, found in enumerate(own):
        for guess in found:
            weights[target, [column[stimulus] for stimulus in guess]] += list(guess.values())
    return np.array(used, int), weights / weights.sum(1, keepdims=True).clip(1e-12)


def _blend(images: Array, used: Array, weights: Array) -> Array:
    """The mean picture of the `used` rows of `images`, at about 64 px."""
    step, present = max(1, images.shape[1] // 64), weights > 0
    mean = np.tensordot(weights[present], images[used[present], ::step, ::step], 1)
    return np.asarray(mean.round(), np.uint8)


def time_controls(
    trials: Trials,
    images: Array,
    train: list[int],
    targets: list[list[int]],
    truth: Array,
    judge: Likeness,
) -> dict[str, TimeControl]:
    """By name, those that the design allows.

    `images` holds the stimuli of all `trials`. `targets` lists each target's trials, and `truth`
    (targets,) gives its test stimulus. `judge` likens any images to the test stimuli.
    """
    test = {row for rows in targets for row in rows}
    known, controls = set(train) - test, {}
    nearby = _around(trials, trials.in_time_order(), known, NEIGHBOURS)
    nearby |= _within_runs(trials, known, NEIGHBOURS)
    for name, guesses in (
        (NEARBY, nearby),
        (SAME_PLACE, _same_place(trials, known, test)),
        (JUST_SEEN, _just_seen(trials, test)),
    ):
        used, weights = _mixtures(guesses, targets)
        if len(used):
            similarity = judge(images[used])  # (used, stimuli)
            likeliest = np.where(weights > 0, similarity.T[truth], -np.inf).argmax(1)
            rivals = np.where(weights.any(1), used[likeliest], -1)
            controls[name] = TimeControl(weights @ similarity, rivals)

    # Averaging pixels, as ridge does, brings out what a stretch of images only faintly shares, and
    # gives the very picture of a trial that lies between its neighbours, as in a cross-fade.
    for name, guesses in (
        (STRETCH_MEAN, _within_runs(trials, known, STRETCH)),
        (BLENDED, _overlapping(trials, known)),
    ):
        used, weights = _mixtures(guesses, targets)
        if len(used):
            distinct, which = np.unique(weights, axis=0, return_inverse=True)
            means = np.stack([_blend(images, used, mixture) for mixture in distinct])
            controls[name] = TimeControl(judge(means)[which], controls[NEARBY].rivals)
    return controls
