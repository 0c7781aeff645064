"""The feature decoder, against a regression on simulated noisy responses."""

from types import SimpleNamespace

import pytest
import torch
from sklearn.linear_model import LinearRegression

from voxelsight.schemas.options import MatchingOptions
from voxelsight.schemas.steps import Monitor
from voxelsight_models.checks.comparing import drawn_images
from voxelsight_models.methods import features
from voxelsight_models.methods.posterior import Posterior
from voxelsight_models.pretrained.backbones import resnet
from voxelsight_models.regression import correlate
from voxelsight_models.training.compute import compute_on

CPU = compute_on("cpu").exact
OPTIONS = MatchingOptions(backbone="resnet18", input_size=32)


class Cells(SimpleNamespace):
    """An encoding model with a component for each colour of each quarter of the picture."""

    def __call__(self, pictures):
        return 8 * torch.nn.functional.adaptive_avg_pool2d(pictures, 2).flatten(1)

    def with_feature_maps(self, pictures, backbone, resolution):
        return self(pictures), resnet(backbone, CPU)(pictures)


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


@pytest.fixture(scope="module")
def posterior():
    """Of noisy responses to 300 pictures that the decoder has not seen, and their true layouts."""
    torch.manual_seed(0)
    encoder, images = Cells(compute=CPU, appearance=lambda shown: shown), drawn_images(1500, 32)
    decoder = features.fit_feature_decoder(images[300:], encoder, OPTIONS, Monitor())
    pictures = CPU.pictures(images[:300])
    precision = torch.tensor([0.1, 5]).repeat(150)[:, None].expand(-1, 12)
    measured = encoder(pictures) + torch.randn(300, 12) * precision.rsqrt()
    return Posterior(decoder, measured, precision), decoder.standard_layout(pictures)


@pytest.mark.parametrize("which", [slice(0, None, 2), slice(1, None, 2)], ids=["noisy", "clean"])
def test_samples_stray_from_their_mean_as_far_as_the_true_layout_does(posterior, which):
    posterior, true = posterior
    samples = posterior.samples(60, range(300)).layout.view(300, 60, -1)[which]
    error = (true[which] - samples.mean(1)).square().mean()
    assert float(samples.var(1).mean()) == pytest.approx(float(error), rel=0.15)


def test_agreement_is_that_of_samples_and_foretells_accuracy(posterior):
    posterior, true = posterior
    first, second = posterior.samples(200, range(300)).layout.view(300, 2, 100, 3, 16, 16).unbind(1)
    around = ..., slice(4, 7), slice(9, 12)  # the cells about (5, 10)
    first, second = first[around].flatten(1), second[around].flatten(1)
    agreement = posterior.agreement()[:, 5, 10]
    assert (agreement - torch.cosine_similarity(first, second)).abs().mean() < 0.05

    mean = (posterior.mean @ posterior.known["layouts"]).view(-1, 3, 16, 16)[around].flatten(1)
    accuracy = torch.cosine_similarity(mean, true.view(-1, 3, 16, 16)[around].flatten(1))
    sure = agreement > agreement.median()
    assert accuracy[sure].mean() > accuracy[~sure].mean() + 0.2


@torch.no_grad()
def test_a_wild_response_does_not_pass_for_a_clear_one(posterior):
    decoder = features.FeatureDecoder(posterior[0].known)
    noise, mean = (
        torch.randn(50, 12, generator=torch.Generator().manual_seed(0)),
        decoder.known["response_mean"],
    )
    wild, wilder = (
        Posterior(decoder, mean + scale * noise, torch.ones(50, 12)).agreement()
        for scale in (5, 50)
    )
    assert wild.mean() < 0.6
    assert wilder.mean() == pytest.approx(float(wild.mean()), abs=0.02)


def test_views_leave_a_frame_in_its_place():
    images = torch.nn.functional.pad(drawn_images(20, 32)[:, 8:24, 8:24], (0, 0, 8, 8, 8, 8))
    views = features.with_views(images, CPU, seed=0)[20:]
    assert not views[:, :8].any()
    assert views[:, 8:24, 8:24].float().std(0).min() > 0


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
