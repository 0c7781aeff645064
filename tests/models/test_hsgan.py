import gc
import weakref

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from benchmarks.seeded import add_seeded
from tests.conftest import SMALL_SUBJECT, TINY
from tests.models.conftest import pictures, reconstruct
from voxelsight import InputError, VoxelsightError
from voxelsight.planning.presets import resolve_options
from voxelsight.schemas.steps import Monitor
from voxelsight_models.methods.hsgan.losses import ImageLoss
from voxelsight_models.methods.hsgan.networks import Autoencoder, Decoder, PatchDiscriminator
from voxelsight_models.methods.hsgan.stages import decoder_training, encode, generator_training
from voxelsight_models.pretrained.backbones import resnet
from voxelsight_models.storage import load_tensors
from voxelsight_models.training.compute import Compute, best_compute
from voxelsight_models.training.loop import train
from voxelsight_models.training.optimiser_step import Stepper


def parts_of(direct, made):
    """What a reconstruction's generator and decoder were made of."""
    decoder = direct.made[made.summary.model]
    generator = decoder.dependency("generator")
    tensors = load_tensors(generator.path) | load_tensors(decoder.path)
    levels = [tensors.get(f"encoder.blocks.{place}.convolve.0.weight") for place in range(4)]
    pooled = tensors.get("encoder.blocks.0.project.weight")
    return {
        "channels read": [weight.shape[1] for weight in levels if weight is not None],
        "pooled": None if pooled is None else pooled.shape[1],
        "attention": any(name.endswith(".gate") for name in tensors),
        "branches": {name.split(".")[1] for name in tensors if name.startswith("branches.")},
        "images": generator.summary.images,
        "losses": {*generator.summary.curves, *decoder.summary.curves},
    }


LOSSES = {"loss", "pixel", "perceptual", "adversarial", "discriminator"}
DECODER_LOSSES = {"feature", "image", "validation"}
WHOLE = {
    "channels read": [64, 64, 128, 256],
    "pooled": 8 * 4 * 4,
    "attention": True,
    "branches": {"hierarchical", "semantic"},
    "images": 60,
    "losses": LOSSES | DECODER_LOSSES,
}
ABLATIONS = [
    ({"generator.semantic": "none"}, {"branches": {"hierarchical"}}),
    ({"generator.attention": False}, {"attention": False}),
    ({"generator.levels": []}, {"channels read": [], "pooled": None, "branches": {"semantic"}}),
    ({"generator.levels": [3, 4]}, {"channels read": [128, 256], "pooled": 24 * 4 * 4}),
    (
        {"generator.levels": [1], "generator.semantic": "none"},
        {"channels read": [64], "attention": False, "branches": {"hierarchical"}},
    ),
    ({"generator.cells": 1}, {"pooled": 8}),
    (
        {"generator.adversarial_weight": 0},
        {"losses": WHOLE["losses"] - {"adversarial", "discriminator"}},
    ),
    ({"generator.perceptual_weight": 0}, {"losses": WHOLE["losses"] - {"perceptual"}}),
    ({"generator.extra_images": 20}, {"images": 20}),
    ({"generator.extra_images": 0}, {"images": 80}),
    ({"decoder.model": "ridge"}, {"losses": LOSSES}),
    ({"decoder.feature_weight": 0}, {}),  # whose loss is still plotted
    ({"decoder.image_weight": 0}, {"losses": WHOLE["losses"] - {"image"}}),
]


@pytest.mark.parametrize(("ablation", "changed"), ABLATIONS, ids=[str(a) for a, _ in ABLATIONS])
def test_each_ablation_removes_what_it_names(direct, subject, shapes, ablation, changed):
    whole, ablated = (
        reconstruct(direct, subject, [shapes], "hsgan", TINY | o) for o in ({}, ablation)
    )
    assert parts_of(direct, whole) == WHOLE
    assert parts_of(direct, ablated) == WHOLE | changed
    assert pictures(ablated).shape == (12, 32, 32, 3)
    assert not np.array_equal(pictures(whole), pictures(ablated))


@torch.no_grad()
def test_the_losses_of_both_stages_are_the_papers_equations():
    weights = {"pixel_weight": 2, "perceptual_weight": 3, "adversarial_weight": 5}
    weights |= {"feature_weight": 7, "image_weight": 11, "mse_share": 0.8}
    options, compute = resolve_options("quick", TINY | weights), Compute(torch.device("cpu"))
    model = Autoencoder(options["generator"]).eval()
    images = torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8)
    real, latents = compute.pictures(images), encode(model, images, compute)

    def judged(pictures, as_real):
        chance = model.discriminator(2 * pictures - 1).sigmoid()
        return F.binary_cross_entropy(chance, torch.full_like(chance, as_real))

    def image_loss(made):  # equation 5
        layers = zip(*(resnet("resnet18", compute)(p)[1:] for p in (made, real)), strict=True)
        perceptual = sum(1 - F.cosine_similarity(*layer).mean() for layer in layers) / 3
        return 2 * (made - real).square().mean() + 3 * perceptual + 5 * judged(made, 1)

    first, made = generator_training(model, images, compute), model.generator(latents)
    expected = image_loss(made) + judged(real, 1) + judged(made, 0)  # with equation 6
    torch.testing.assert_close(first.losses(*first.data)["loss"], expected, rtol=1e-4, atol=0)

    decoder = Decoder(20, torch.arange(5), model.encoder, options["decoder"]).eval()
    pairs = torch.randn(4, 20), images
    second = decoder_training(decoder, model, pairs, pairs, options["decoder"], compute)
    decoded = decoder(pairs[0])
    cosines = (F.normalize(decoded) * F.normalize(latents)).sum(1)
    feature_loss = 0.8 * (decoded - latents).square().mean() + 0.2 * (1 - cosines).mean()
    expected = 7 * feature_loss + 11 * image_loss(model.generator(decoded))  # equation 10
    torch.testing.assert_close(second.losses(*second.data)["loss"], expected, rtol=1e-4, atol=0)


def test_training_lowers_both_losses(direct, subject, shapes):
    made = reconstruct(
        direct,
        subject,
        [shapes],
        "hsgan",
        TINY | {"steps": 150, "learning_rate": 5e-3, "perceptual_weight": 0.05},
    )
    generator, decoder = (step.summary.curves for step in made.summary.steps)
    for curve in (generator["pixel"], decoder["image"]):
        values = [value for _, value in curve]
        assert np.mean(values[-10:]) < 0.8 * np.mean(values[:5])


def test_the_semantic_branch_reads_only_the_higher_areas(direct, subject, shapes):
    model = direct.made[reconstruct(direct, subject, [shapes], "hsgan", TINY).summary.model]
    higher = sum(subject.summary.rois[area] for area in ("LOC", "FFA", "PPA"))
    assert load_tensors(model.path)["higher"].tolist() == list(range(140 - higher, 140))


def test_the_discriminator_sees_16_pixels():
    image = torch.rand(1, 3, 64, 64, requires_grad=True)
    PatchDiscriminator(8)(image)[0, 0, 8, 8].backward()
    assert image.grad[0].abs().sum(0).bool().sum() == 16 * 16


def test_neither_adversary_is_trained_by_the_others_loss():
    compute = best_compute()
    model = compute.place(Autoencoder(resolve_options("quick", TINY)["generator"]))
    loss, real = ImageLoss(model, compute), torch.rand(2, 3, 32, 32, device=compute.device)
    for trained, spared, term in (
        (model.generator, model.discriminator, lambda made: loss(made, real, [])["adversarial"]),
        (model.discriminator, model.generator, lambda made: loss.discriminator_loss(made, real)),
    ):
        model.zero_grad()
        term(model.generator(torch.randn(2, model.encoder.width, device=compute.device))).backward()
        assert all(p.grad is not None for p in trained.parameters())
        assert all(p.grad is None for p in spared.parameters())


def test_a_generator_that_saw_the_test_images_is_refused(direct, subject):
    generator = direct.step(
        "train-generator",
        resolve_options("quick", TINY)["generator"].model_dump(),
        dataset=[subject],
    )
    other = direct.step("simulate", SMALL_SUBJECT | {"train_stimuli": 70})
    with pytest.raises(InputError, match=r"was trained on \d+ of these test images"):
        direct.step("train-decoder", {"steps": 1}, dataset=[other], generator=[generator])


def test_a_loss_that_is_not_finite_ends_in_a_clear_error(direct, subject, shapes):
    with pytest.raises(VoxelsightError, match=r"stopped being finite.*learning rate"):
        reconstruct(direct, subject, [shapes], "hsgan", TINY | {"decoder.learning_rate": 1e30})


def test_the_paper_preset_takes_a_step_at_its_full_sizes():
    for name in ("vgg19", "alexnet"):
        add_seeded(name)
    options, compute = resolve_options("paper", {}), best_compute()
    images = torch.randint(256, (64, 128, 128, 3), dtype=torch.uint8)
    model = compute.place(Autoencoder(options["generator"]))
    before = model.generator.to_rgb.weight.clone()
    losses = Stepper(generator_training(model, images, compute), compute, 0)(0)
    assert model.encoder.width == 4 * 1024 + 4096
    assert all(value.isfinite() and value > 0 for value in losses.values())
    assert not torch.equal(before, model.generator.to_rgb.weight)

    model.eval().requires_grad_(False)
    decoder = compute.place(Decoder(4500, torch.arange(1500), model.encoder, options["decoder"]))
    pairs = torch.randn(4, 4500), images[:4]
    training = decoder_training(decoder, model, pairs, pairs, options["decoder"], compute)
    assert Stepper(training, compute, 0)(0)["loss"].isfinite()


def test_a_finished_training_frees_its_data_without_the_garbage_collector():
    compute = best_compute()
    model = compute.place(Autoencoder(resolve_options("quick", TINY)["generator"]))
    images = torch.randint(256, (8, 32, 32, 3), dtype=torch.uint8)
    train(generator_training(model, images, compute), compute, Monitor(), 0)  # does the imports
    training = generator_training(model, images, compute)
    features = weakref.ref(training.data[-1])
    gc.disable()
    try:
        train(training, compute, Monitor(), 0)
        del training
        assert features() is None
    finally:
        gc.enable()
