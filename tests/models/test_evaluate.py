"""`evaluate`, the library's way to a report's scores and verdicts."""

import re

import numpy as np
import pytest
import torch
from PIL import Image

from tests.conftest import SMALL_SUBJECT, TINY
from tests.models.conftest import read_report
from voxelsight.schemas.errors import InputError
from voxelsight_data.dataset import Dataset
from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_models import evaluate
from voxelsight_models.evaluation.conversion import GivenImages
from voxelsight_models.evaluation.verdict import ABOVE, NOT_ABOVE, TOO_FEW, UNFAIR
from voxelsight_models.training.compute import Compute

RNG = np.random.default_rng(0)
IMAGES = draw_stimuli(24, 32, RNG)[0]
NOISY = (0.3 * IMAGES + RNG.integers(0, 170, IMAGES.shape)).astype(np.uint8)
CPU = Compute(torch.device("cpu"))


def quickly(pictures, images, **keywords):
    return evaluate(pictures, images, **{"resamples": 200, "progress": False} | keywords)


def converted(pictures, images=IMAGES):
    return GivenImages(pictures, "p").as_pictures_of(GivenImages(images, "i"), CPU).astype(int)


@pytest.fixture(scope="module")
def experiment(direct):
    """Ridge's report, its pictures, and the subject."""
    larger = {"train_stimuli": 200, "voxels": 700, "test_stimuli": 30, "test_repeats": 2}
    subject = direct.step("simulate", SMALL_SUBJECT | larger)
    made = direct.experiment(subject, [], ["ridge"], TINY)
    return read_report(made), np.load(made.path / "ridge.npy"), Dataset.open(subject.path)


@pytest.fixture(scope="module")
def two_methods(experiment):
    _, pictures, dataset = experiment
    methods = {"ridge": pictures, "<b>wrong": np.roll(pictures, 1, axis=0)}
    return quickly(methods, dataset.images[200:], training_images=dataset.images[:200])


def test_the_findings_are_the_reports(experiment):
    report, pictures, dataset = experiment
    trials = dataset.trials
    found = quickly(
        pictures,
        dataset.images[trials.stimulus],
        test=[target["rows"] for target in report["targets"]],
        runs=trials.run,
        categories=trials.category,
    )
    assert found.verdict == ABOVE
    ours, theirs = found.findings.model_dump(), report["methods"]["ridge"]
    for key in ("verdict", "reason", "p_value", "p_any", "metrics"):
        assert ours["methods"]["pictures"][key] == theirs[key]
    assert ours["methods"]["pictures"]["controls"].items() <= theirs["controls"].items()
    assert ours["floors"] and ours["floors"].items() <= report["floors"].items()
    assert ours["time_controls"] == report["time_controls"] != {}
    for metric, values in theirs["per_image"].items():
        np.testing.assert_array_equal(found.per_image[metric], np.array(values, float))


def test_two_arrays_are_enough_for_the_reports_scores(experiment, two_methods):
    theirs, ours = experiment[0]["methods"]["ridge"], two_methods["ridge"]
    assert ours.verdict == theirs["verdict"]
    assert "assumed that no training trial was recorded among these" in ours.reason
    for metric, found in ours.metrics.items():
        assert dict(found) == theirs["metrics"][metric]
    assert ours.controls["the mean training image"]["judged_two_way"].mean == pytest.approx(0.5)


def test_each_of_several_methods_has_its_own_verdict(two_methods):
    assert two_methods["<b>wrong"].verdict == NOT_ABOVE
    assert two_methods.methods["ridge"].against["<b>wrong"].low > 0
    with pytest.raises(InputError, match=re.escape("evaluation['ridge'].verdict")):
        _ = two_methods.verdict


def test_it_prints_as_a_table_in_which_names_stay_text(two_methods):
    lines, headline = str(two_methods).splitlines(), two_methods["ridge"].metrics["judged_two_way"]
    assert lines[1].split()[:4] == [
        "ridge", f"{100 * headline.mean:.1f}", "%", f"{100 * headline.low:.1f}",
    ]  # fmt: skip
    assert any(line.startswith("ridge: above its controls") for line in lines)
    assert max(map(len, lines)) <= 100
    page = two_methods._repr_html_()
    assert "&lt;b&gt;wrong" in page and "<b>" not in page


@pytest.mark.filterwarnings("ignore:.*copies of their own stimuli")
def test_repeats_of_a_stimulus_are_not_independent():
    once, repeats = quickly(NOISY[:4], IMAGES[:4]), np.tile(np.arange(4), 4)
    repeated = quickly(NOISY[repeats], IMAGES[repeats])
    assert (repeated.verdict, repeated.findings.test_stimuli) == (TOO_FEW, 4)
    for metric in ("judged_two_way", "ssim"):
        assert dict(repeated.metrics[metric]) == pytest.approx(dict(once.metrics[metric]), abs=1e-5)


def test_a_test_image_or_its_near_copy_in_training_is_no_fair_test():
    training = np.concatenate([IMAGES[10:], IMAGES[:1], IMAGES[1:2].clip(0, 250) + 3])
    with pytest.warns(UserWarning, match="2 of the test stimuli were also training stimuli"):
        found = quickly(IMAGES[4:8], IMAGES[:4], training_images=training / 255)
    assert found.verdict == UNFAIR


def test_pictures_that_copy_their_stimuli_are_warned_of():
    pictures = np.concatenate([IMAGES[:2], IMAGES[[3, 2]]]).repeat(2, 1).repeat(2, 2)
    with pytest.warns(UserWarning, match="2 of the 4 pictures are copies"):
        found = quickly(pictures, IMAGES[:4])
    assert "Warning: 2 of the 4" in str(found)


@pytest.mark.filterwarnings("ignore:.*copies of their own stimuli")
def test_small_grey_figures_can_be_scored_against_larger_ones():
    figures = np.random.default_rng(1).random((3, 10, 10)) > 0.5
    found = quickly(figures.astype(float), figures.repeat(4, 1).repeat(4, 2))
    assert found.metrics["judged_two_way"].mean == 1
    assert found.metrics["pixel_correlation"].mean > 0.8


@pytest.mark.parametrize(
    "pictures",
    [
        NOISY / 255,
        NOISY.astype(np.float32),
        NOISY.astype(np.int64),
        NOISY.astype(np.uint16) * 257,
        NOISY / 127.5 - 1,
        torch.from_numpy(NOISY).permute(0, 3, 1, 2) / 255,
        np.concatenate([NOISY, np.full_like(NOISY[..., :1], 255)], 3),
        np.pad(NOISY, ((0, 0), (0, 0), (5, 5), (0, 0))),
        [Image.fromarray(picture) for picture in NOISY],
    ],
    ids=["unit", "floats", "ints", "16 bits", "signed", "torch", "alpha", "wide", "Pillow"],
)
@pytest.mark.parametrize("images", [IMAGES, IMAGES / 255], ids=["bytes", "unit"])
def test_every_kind_of_array_gives_the_same_pictures(pictures, images):
    assert np.array_equal(converted(pictures, images), NOISY)


def test_a_regressions_floats_keep_their_scale():
    overshooting = NOISY / 255
    overshooting[:, 0, :2] = [[-0.7], [1.9]]
    assert np.array_equal(converted(overshooting)[:, 1:], NOISY[:, 1:])
    faint = (NOISY / 127.5 - 1) / 4
    assert np.abs(converted(faint, IMAGES / 127.5 - 1) - (faint + 1) * 127.5).max() < 0.51
    z_scores = 4 * (NOISY - NOISY.mean()) / NOISY.std()
    assert np.ptp(converted(z_scores)) == 255


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pictures": NOISY[:5]}, "shape (5, 32, 32, 3), but `images` has (24, 32, 32, 3)"),
        ({"pictures": NOISY[0]}, "`pictures` must be (trials, height, width)"),
        ({"images": IMAGES.reshape(24, -1)}, "its shape is (24, 3072)"),
        ({"pictures": NOISY[:0]}, "its shape is (0, 32, 32, 3)"),
        ({"pictures": {"a": NOISY, "b": NOISY[1:]}}, "`pictures['b']` has the shape (23,"),
        ({"pictures": {}}, "no method"),
        ({"pictures": [NOISY[0], NOISY[1, 0, 0]]}, "`pictures` must be (trials, height, width)"),
        ({"images": "stimuli/"}, "must be an array of numbers"),
        ({"pictures": np.where(NOISY[3].max() == NOISY, np.nan, NOISY)}, "holds NaN"),
        ({"categories": [1, 2]}, "each of the 24 trials, but its shape is (2,)"),
        ({"test": [0, 1]}, "`test` chooses 2 of `images`"),
        ({"test": np.arange(24) < 3}, "`test` chooses 3 of `images`"),
        ({"test": [0, 24]}, "numbers from 0 to 23"),
        ({"test": [True, False]}, "boolean mask of shape (24,)"),
        ({"test": [1, 1]}, "row 1 more than once"),
        ({"test": [[0, 1]], "pictures": NOISY[:1]}, "their images differ"),
        ({"metrics": ["psnr"]}, "`metrics` cannot be 'psnr'. Input should be 'lpips'"),
        ({"resamples": 5}, "`resamples` cannot be 5"),
        ({"seed": -1}, "`seed`"),
        ({"device": "tpu"}, "cpu or cuda"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        quickly(**{"pictures": NOISY, "images": IMAGES} | arguments)
