from itertools import combinations

import numpy as np
import pytest
from scipy import ndimage, stats

from benchmarks.verdicts import mean_coverage, two_way_coverage
from voxelsight.schemas.report.findings import Estimate
from voxelsight.schemas.selection import Trials
from voxelsight_models.evaluation import dependence, identification, intervals, timing
from voxelsight_models.evaluation.permutation import permutation_p, smooth_curves


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def in_a_row(count):
    return np.eye(count, k=1) + np.eye(count, k=-1)


def trials_of(count, **columns):
    return Trials(stimulus=range(count), split=["train"] * count, names=[], hashes=[], **columns)


def test_identification_equals_counting(rng):
    similarity, truth = rng.integers(0, 5, (7, 7)).astype(float), np.arange(7)
    for n in (2, 4):
        expected = [
            np.mean(
                [
                    (row[i] >= row[list(rivals)].max()) / (1 + (row[list(rivals)] == row[i]).sum())
                    for rivals in combinations(np.delete(truth, i), n - 1)
                ]
            )
            for i, row in enumerate(similarity)
        ]
        np.testing.assert_allclose(identification.n_way(similarity, truth, n), expected)
    np.testing.assert_allclose(
        identification.two_way(similarity, truth), identification.n_way(similarity, truth, 2)
    )


def test_n_way_holds_where_the_number_of_draws_is_past_any_float():
    second_best = np.arange(2000.0)[None], np.array([1998])
    assert identification.n_way(*second_best, 1000) == pytest.approx(1 - 999 / 1999)


def test_intervals_and_leads_agree_with_scipy(rng):
    values, each = rng.normal(0.2, 1, 60), np.arange(60)
    found, student = intervals.estimate(values, each, 5000), stats.ttest_1samp(values, 0)
    np.testing.assert_allclose([found.low, found.high], student.confidence_interval(), atol=0.01)
    assert intervals.lead_p(values, each) == pytest.approx(student.pvalue / 2)

    found = intervals.estimate_share(np.repeat([0.0, 1.0], [3, 17]), np.arange(20), 50_000)
    exact = stats.binomtest(17, 20).proportion_ci()
    np.testing.assert_allclose([found.low, found.high], exact, atol=0.005)


@pytest.mark.parametrize("estimate", [intervals.estimate, intervals.estimate_share])
def test_copies_of_a_stimulus_do_not_narrow_its_interval(rng, estimate):
    values, each = rng.random(12), np.arange(12)
    copied = estimate(values.repeat(9), each.repeat(9), 500)
    assert dict(copied) == pytest.approx(dict(estimate(values, each, 500)))


def test_one_stimulus_gives_a_mean_and_no_interval():
    values = np.array([0.3, np.nan])
    assert intervals.estimate(values, np.arange(2), 100) == Estimate(mean=0.3, low=None, high=None)
    assert intervals.estimate(values[1:], np.arange(1), 100) is None


@pytest.mark.parametrize("stimuli", [10, 20, 50])
def test_intervals_cover_the_truth(rng, stimuli):
    for lead in (0, 1, 3):  # two-way scores of 50, 73 and 94 %
        similarity = rng.normal(size=(500, 500)) + np.diag(rng.normal(lead, lead / 4, 500))
        assert two_way_coverage(similarity, stimuli, 200) >= 0.92
    assert mean_coverage(rng.gamma(3, size=5000), stimuli, 400) >= 0.92


def test_pictures_that_know_a_curved_function_of_brightness_show_nothing_more(rng):
    naive, allowed, honest = [], [], []
    for _ in range(60):
        brightness, one = rng.random((40, 1)), np.zeros(40, int)
        coarse, detail = np.sin(6 * brightness + np.arange(50)), rng.normal(size=(40, 50))
        pictures, curves = coarse + rng.normal(size=(40, 50)), smooth_curves(brightness, 20)
        naive.append(permutation_p(pictures @ (coarse + detail).T, one, brightness, 100))
        allowed.append(permutation_p(pictures @ (coarse + detail).T, one, curves, 100))
        honest.append(permutation_p((pictures + detail) @ (coarse + detail).T, one, curves, 100))
    assert max(np.median(naive), *honest) < 0.02
    assert stats.kstest(allowed, "uniform", alternative="greater").pvalue > 0.05


def test_equal_pictures_are_no_evidence(rng):
    similarity = np.tile(rng.random(30, np.float32), (30, 1))
    assert permutation_p(similarity, np.zeros(30, int), np.empty((30, 0)), 200) == 1


def test_stimuli_are_grouped_only_where_they_depend_on_each_other(rng):
    def groups(features, adjacency):
        likeness = dependence.centred_likeness(features @ features.T)
        return dependence.independent_groups(likeness, adjacency)

    detail, shots = rng.normal(size=(120, 400)), np.arange(120) // 8
    assert len(set(groups(detail, in_a_row(120)))) == 120
    # Frames that are only faintly alike are told by their time, and much alike ones without it.
    for strength, adjacency in ((0.5, in_a_row(120)), (2, np.zeros((120, 120)))):
        found = groups(detail + strength * rng.normal(size=(15, 400))[shots], adjacency)
        assert 10 <= len(set(found)) <= 20
        assert len(set(zip(found, shots, strict=True))) <= 20
    zoom = ndimage.gaussian_filter1d(detail, 20, axis=0)
    assert len(set(groups(zoom, in_a_row(120)))) < 10


def test_time_controls_guess_from_neighbours_and_from_the_same_place_in_other_runs():
    # The rows of the last run are in reverse, which its onsets say.
    trials = trials_of(
        30, run=[*"a" * 10, *"b" * 10, *"c" * 10], onset=[*range(20), *range(10, 0, -1)]
    )
    images = np.arange(30, dtype=np.uint8).repeat(3).reshape(30, 1, 1, 3)
    controls = timing.time_controls(
        trials,
        images,
        [row for row in range(30) if row != 18],
        [[18]],
        np.arange(1),
        lambda guesses: np.eye(30)[guesses[:, 0, 0, 0]],
    )
    guesses = {name: np.flatnonzero(c.similarity).tolist() for name, c in controls.items()}
    assert guesses == {
        timing.NEARBY: [15, 16, 17, 19],
        timing.SAME_PLACE: [8, 21],
        timing.STRETCH_MEAN: [15],
        timing.BLENDED: [18],  # the mean of images 17 and 19
    }


def test_an_imagined_trial_is_guessed_from_the_images_seen_moments_from_it():
    conditions = ["seen", "seen", "imagined", "imagined", "seen"]
    trials = trials_of(5, run=[*"aaaab"], onset=[0, 20, 22, 24, 22], condition=conditions)
    images = np.arange(5, dtype=np.uint8).repeat(3).reshape(5, 1, 1, 3)
    controls = timing.time_controls(
        trials, images, [], [[2]], np.arange(1), lambda guesses: np.eye(5)[guesses[:, 0, 0, 0]]
    )
    guesses = {name: np.flatnonzero(c.similarity).tolist() for name, c in controls.items()}
    assert guesses == {timing.JUST_SEEN: [1]}


def test_blocks_of_one_category_are_groups_and_a_random_order_is_not(rng):
    blocked, each = np.arange(60) // 10 % 3, np.arange(60)
    for categories, expected in ((blocked, each // 10), (rng.permutation(blocked), each)):
        found = dependence.with_blocks(each, categories[:, None] == categories, in_a_row(60))
        assert np.array_equal(found, expected)
