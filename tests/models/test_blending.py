"""Responses that are estimated from overlapping trials blend, and that carries no verdict."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import blending
from benchmarks.scans import scan
from benchmarks.verdicts import verdicts_of
from voxelsight_data.timeseries import estimate_responses
from voxelsight_models.evaluation.verdict import ABOVE

SEEDS = range(500, 501)  # `python -m benchmarks blending` runs others


def test_the_trials_of_these_experiments_do_blend():
    session = scan(replace(blending.PROTOCOL, signal=2, features=300), 500)
    found = estimate_responses(session.runs).values
    assert replace(session, planted=np.roll(session.planted, 1, axis=0)).score(found) > 0.2


@pytest.mark.parametrize("experiment", blending.BLENDED, ids=lambda each: each.__name__)
def test_a_blend_of_its_neighbours_is_not_above_its_controls(tmp_path, experiment):
    (found,) = verdicts_of(experiment, SEEDS, tmp_path)
    assert found.verdict != ABOVE and found.p_value > 0.005


def test_images_that_evoke_their_own_responses_are_above_their_controls(tmp_path):
    assert verdicts_of(blending.every_image_evokes, SEEDS, tmp_path)[0].verdict == ABOVE


def test_an_image_that_was_just_seen_does_not_pass_for_an_imagined_one(tmp_path):
    arrays = blending.imagined_after_seeing(np.random.default_rng(500))
    found = blending.verdicts_by_condition(arrays, tmp_path)
    assert found["seen"] == ABOVE != found["imagined"]
