"""The feature decoder, against a regression on simulated noisy responses."""

from types import SimpleNamespace

import pytest
import torch
from sklearn.linear_model import LinearRegression

from voxelsight.schemas.options import MatchingOptions
from voxelsight.schemas.steps import Monitor
from voxelsight_models.checks.comparing import drawn_images
from voxelsight_models.methods import features
from voxelsight_models.pretrained.backbones import resnet
from voxelsight_models.regression import correlate
from voxelsight_models.training.compute import compute_on

CPU = compute_on("cpu").exact
OPTIONS = MatchingOptions(backbone="resnet18", input_size=32)


class Cells(SimpleNamespace):
    """An encoding model with a component for each colour of each quarter of the picture."""

    def __call__(self, pictures):
        return 8 * torch.nn.functional.adaptive_avg_pool2d(pictures, 2).flatten(1)


@torch.no_grad()
@pytest.mark.parametrize("repeats", [1, 10])
def test_it_expects_what_least_squares_learns_from_noisy_responses(monkeypatch, repeats):
    monkeypatch.setattr(features, "EVENNESS", 0)
    torch.manual_seed(0)
    encoder, images = Cells(compute=CPU, appearance=lambda shown: shown), drawn_images(200, 32)
    decoder = features.fit_feature_decoder(images, encoder, OPTIONS, Monitor())
    pictures, precision = CPU.pictures(images), repeats * torch.linspace(0.2, 2, 12)
    responses, some = encoder(pictures), slice(None, None, 50)
    true = decoder.standard_features(features.features_of(pictures, OPTIONS, CPU))[:, some]
    true = torch.cat([true, decoder.standard_layout(pictures)], 1)

    noise = torch.randn(100 * 200, 12) * (features.NOISE_SHARE / precision).sqrt()
    reference = LinearRegression().fit(responses.repeat(100, 1) + noise, true.repeat(100, 1))
    learnt = torch.from_numpy(reference.predict(responses[:20]))
    found = decoder.expected(responses[:20], precision.expand(20, -1))
    assert correlate(found.direction[:, some], learnt[:, :-768], 1).min() > 0.995
    assert correlate(found.layout, learnt[:, -768:], 1).min() > 0.995


def test_few_images_get_views_and_many_do_not(monkeypatch):
    monkeypatch.setattr(features, "EXAMPLES", 12)
    images = drawn_images(12, 32)
    viewed = features.with_views(images[:4], CPU, 0)
    assert torch.equal(viewed[:8], torch.cat([images[:4], images[:4].flip(2)]))
    assert viewed.shape == (12, 32, 32, 3)
    assert not torch.equal(viewed[8:], images[:4])
    assert torch.equal(features.with_views(images, CPU, 0), images)


def test_damping_changes_gradients_alone_and_only_while_it_lasts():
    network, pictures = resnet("resnet18", CPU), CPU.pictures(drawn_images(2, 32)).requires_grad_()

    def pass_through():
        deepest = network(pictures)[-1]
        return deepest, torch.autograd.grad(deepest.sum(), pictures)[0]

    plain, gradient = pass_through()
    with network.damped_branches(0.5):
        same, damped = pass_through()
    assert torch.equal(same, plain)
    assert damped.norm() < 0.7 * gradient.norm()
    assert torch.equal(pass_through()[1], gradient)
