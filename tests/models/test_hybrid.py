"""Steps toward the expected features bring pictures nearer to the stimuli than they began."""

import pytest
import torch

from tests.conftest import SMALL_SUBJECT, TINY
from tests.models.conftest import pictures, reconstruct, shown
from voxelsight_models.pretrained.backbones import feature_distance, resnet
from voxelsight_models.regression import correlate
from voxelsight_models.training.compute import best_compute

OPTIONS = TINY | {
    "batch": 16,
    "generator.steps": 60,
    "generator.width": 16,
    "generator.learning_rate": 5e-3,
    "generator.perceptual_weight": 0.05,
    "decoder.steps": 40,
    "hybrid.steps": 15,
    "inversion.steps": 15,
}


@pytest.fixture(scope="module")
def scores(direct):
    """A method's pixel correlation with the test stimuli, and its features' distance to theirs."""
    subject = direct.step("simulate", SMALL_SUBJECT | {"train_stimuli": 300, "test_stimuli": 24})
    compute = best_compute().exact
    features = resnet("resnet18", compute)

    def score(method, options):
        job = reconstruct(direct, subject, [], method, OPTIONS | options)
        made, stimuli = compute.pictures(pictures(job)), compute.pictures(shown(job, subject))
        pixels = correlate(made.flatten(1), stimuli.flatten(1), 1).mean()
        with torch.no_grad():
            return float(pixels), float(feature_distance(features(made), features(stimuli)))

    return score


def test_the_hybrid_improves_on_hsgan(scores):
    (pixels_before, distance_before), (pixels, distance) = scores("hsgan", {}), scores("hybrid", {})
    assert pixels > pixels_before + 0.05
    assert distance < 0.95 * distance_before


def test_the_expected_features_alone_bring_the_pictures_nearer(scores):
    assert scores("hybrid", {"layout_weight": 0})[1] < 0.95 * scores("hsgan", {})[1]


def test_inversion_improves_on_ridge_and_on_the_layout_that_it_starts_from(scores):
    pixels, distance = scores("inversion", {})
    ridge_pixels, ridge_distance = scores("ridge", {})
    _, at_the_start = scores("inversion", {"inversion.rate": 1e-9, "inversion.steps": 1})
    assert pixels > ridge_pixels
    assert distance < 0.95 * min(ridge_distance, at_the_start)
