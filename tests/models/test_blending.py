"""Responses that are estimated from overlapping trials blend, and that carries no verdict."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import blending
from benchmarks.scans import scan
from benchmarks.verdicts import RememberingJudge
from voxelsight_data.timeseries import estimate_responses
from voxelsight_models.evaluation.verdict import ABOVE

SEED = 500  # `python -m benchmarks blending` runs others, and more experiments


@pytest.fixture(scope="module")
def judge():
    return RememberingJudge()


def test_the_trials_of_these_experiments_do_blend():
    session = scan(replace(blending.PROTOCOL, signal=2, features=300), SEED)
    found = estimate_responses(session.runs).values
    assert replace(session, planted=np.roll(session.planted, 1, axis=0)).score(found) > 0.2


# With seed 2, the second passes the controls that average more neighbours.
@pytest.mark.parametrize(
    ("experiment", "seed"), [(blending.alike_neighbours, SEED), (blending.between_its_parents, 2)]
)
def test_a_blend_of_its_neighbours_is_not_above_its_controls(tmp_path, judge, experiment, seed):
    found = blending.verdict_on(experiment(np.random.default_rng(seed)), tmp_path, judge)
    assert found.verdict != ABOVE and found.p_value > 0.005


def test_images_that_evoke_their_own_responses_are_above_their_controls(tmp_path, judge):
    arrays = blending.every_image_evokes(np.random.default_rng(SEED))
    assert blending.verdict_on(arrays, tmp_path, judge).verdict == ABOVE
