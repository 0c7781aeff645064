import numpy as np
import pytest
from scipy import ndimage

from voxelsight.planning.studies import fold_selections
from voxelsight.schemas.resources import Folds
from voxelsight.schemas.selection import Selection, resolve_split

SHOT = np.arange(400) // 10


def pictures(rng, count, width):
    smooth = ndimage.gaussian_filter(rng.normal(size=(count, 16, width, 3)), 3, axes=(1, 2))
    return (128 + 40 * smooth / smooth.std()).clip(0, 255).astype(np.uint8)


def load(lab, images, **columns):
    responses = np.random.default_rng(1).normal(size=(len(columns.get("stimulus", images)), 5))
    return lab.load(lab.npz("d.npz", responses=responses, images=images, **columns)).trials


@pytest.fixture
def film():
    """Forty shots of ten frames, each of which pans across a picture."""
    shots = pictures(np.random.default_rng(0), 40, 26)
    return np.stack([shot[:, left : left + 16] for shot in shots for left in range(10)])


@pytest.mark.parametrize("shuffled", [False, True], ids=["in order", "ordered by onsets"])
def test_a_film_is_split_between_shots(lab, film, shuffled):
    frames = np.random.default_rng(0).permutation(400) if shuffled else np.arange(400)
    sides = resolve_split(load(lab, film[frames], onset=2.0 * frames), Selection())
    shots = [set(SHOT[frames[rows]]) for rows in (sides.train, sides.validation, sides.test)]
    assert sum(map(len, shots)) == 40
    assert 80 <= len(sides.test) <= 100


def test_folds_of_a_film_take_whole_shots(lab, film):
    for fold in fold_selections(load(lab, film), Folds(count=5)):
        assert not set(SHOT[fold["selection.train"]]) & set(SHOT[fold["selection.test"]])


def test_one_long_shot_is_tested_on_whole_stretches(lab):
    (shot,) = pictures(np.random.default_rng(0), 1, 216)
    trials = load(lab, np.stack([shot[:, left : left + 16] for left in range(200)]))
    tested = np.array(trials.split) == "test"
    assert tested.sum() >= 20
    assert np.count_nonzero(np.diff(tested)) <= 6


def test_independent_images_get_one_split_whatever_their_order(lab):
    rng = np.random.default_rng(0)
    images, tested = pictures(rng, 200, 16), []
    for order in (np.arange(200), rng.permutation(200)):
        trials = load(lab, images, stimulus=order)
        tested.append({trials.stimulus[row] for row in resolve_split(trials, Selection()).test})
    assert tested[0] == tested[1]
    assert len(tested[0]) == 20


def test_the_stimuli_that_were_also_imagined_are_the_test_set(lab):
    stimulus = np.concatenate([np.arange(100), np.arange(30, 45)])
    condition = np.repeat(["seen", "imagined"], [100, 15])
    trials = load(
        lab, pictures(np.random.default_rng(0), 100, 16), stimulus=stimulus, condition=condition
    )
    assert resolve_split(trials, Selection()).test == [*range(30, 45), *range(100, 115)]
