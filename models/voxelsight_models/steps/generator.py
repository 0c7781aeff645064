"""HS-GAN's first stage, as a step."""

import numpy as np
import torch
from torch import Tensor

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import GeneratorOptions
from voxelsight.schemas.selection import stimuli_by_split
from voxelsight.schemas.steps import StepContext, Summary
from voxelsight_data.dataset import Array
from voxelsight_models.methods.hsgan.networks import Autoencoder
from voxelsight_models.methods.hsgan.stages import encode, generator_training
from voxelsight_models.methods.hsgan.stored import StoredGenerator
from voxelsight_models.regression import principal_axes
from voxelsight_models.report.wording import NETWORKS, Description, length, unlike_the_paper
from voxelsight_models.steps.inputs import (
    ImageRows,
    at_most,
    dataset_of,
    duplicates_of_tests,
    extra_images,
    thumbnails_of,
)
from voxelsight_models.training.compute import best_compute, gather
from voxelsight_models.training.footprint import Budget
from voxelsight_models.training.loop import train

COMPONENTS = 512
SMALLER = "Lower `generator.batch`, `generator.width`, `generator.latent` or `generator.size`."


def _training_stimuli(context: StepContext[GeneratorOptions]) -> tuple[ImageRows, list[str]]:
    if len(context.all("dataset")) != 1:
        raise InputError(
            "A generator needs `images`, or one `dataset` whose training stimuli it can use."
        )
    dataset, duplicates = dataset_of(context), duplicates_of_tests(context)
    hashes, train = (
        dataset.trials.hashes,
        stimuli_by_split(dataset.trials, context.selection)["train"],
    )
    # In the order of their hashes, so that the order in which a subject saw them does not matter.
    rows = np.array(sorted(set(train) - duplicates.keys(), key=hashes.__getitem__), int)
    return [(dataset.images, rows)], [hashes[test] for test in duplicates.values()]


def fit_generator(
    images: Tensor, thumbnails: Array, context: StepContext[GeneratorOptions]
) -> Summary:
    compute = best_compute()
    budget = Budget("Training this generator", SMALLER, compute)
    budget.check_weights(lambda: Autoencoder(context.options))
    torch.manual_seed(context.seed)
    model = compute.place(Autoencoder(context.options))
    context.monitor.progress(0, "computing frozen features")
    training = budget.check_batches(generator_training(model, images, compute))
    curves = train(training, compute, context.monitor, context.seed)
    del training  # it holds the cached features
    latents = encode(model, images[:: 1 + len(images) // 10_000], compute)
    axes, spread = principal_axes(latents - latents.mean(0), COMPONENTS)
    basis = spread[:, None] * axes
    stored = StoredGenerator(model, latents.mean(0), basis, torch.from_numpy(thumbnails), compute)
    stored.save(context.out)
    return {"images": len(images), "curves": curves}


def train_generator(context: StepContext[GeneratorOptions]) -> Summary:
    extra = bool(context.all("images")) and context.options.extra_images != 0
    sets, copied = extra_images(context) if extra else _training_stimuli(context)
    sets = at_most(sets, context.options.extra_images if extra else None)
    # Of the images as they were searched, so that this generator is never refused for its dataset.
    images, thumbnails = gather(sets, context.options.size), thumbnails_of(sets)
    del sets  # their mapped pages would count as memory for the whole of training
    if len(images) < 2:
        remedy = (
            "Give extra images that are not the stimuli, or none at all."
            if extra
            else "Give extra images, or test on pictures that training does not show."
        )
        raise InputError(
            f"The generator has {len(images)} images to train on, once {len(copied):,} copies of "
            f"stimuli are left out.\n{remedy}"
        )
    return fit_generator(images, thumbnails, context) | {
        "trained_on": "extra images" if extra else "training stimuli",
        "copies_left_out": copied,
    }


def describe(options: GeneratorOptions, summary: Summary) -> Description:
    o, images = options, summary["images"]
    perceptual = "LPIPS" if o.perceptual == "lpips" else f"{NETWORKS[o.backbone]} feature"
    return Description(
        f"The HS-GAN generator (Meng & Yang, 2024) was trained at {o.size} px on {images:,} "
        f"{summary['trained_on']}, for {length(o)} with batches of {o.batch} and a learning rate "
        f"of {o.learning_rate:g}, with {len(set(o.levels))} levels of {NETWORKS[o.backbone]} "
        f"features, {NETWORKS.get(o.semantic, 'no')} semantic features, and pixel, {perceptual} "
        f"and adversarial losses weighted {o.pixel_weight:g}, {o.perceptual_weight:g} and "
        f"{o.adversarial_weight:g}.",
        [
            *unlike_the_paper("generator", o, "width"),
            "The HS-GAN paper gives no channel counts; ours follow from generator.width.",
            "Self-attention follows the first two doublings only, with keys pooled to 8 x 8.",
            "Latents are standardised. Losses are means, not sums. The learning rate warms up "
            "for at most 50 steps, and Adam's betas are 0.8 and 0.99.",
            *[f"The generator saw {images:,} images, not 40,000 from ImageNet."]
            * (images != 40_000),
        ],
    )
