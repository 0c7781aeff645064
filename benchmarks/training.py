"""Both HS-GAN stages beside the same networks in eager fp32."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.baselines import pytorchs_defaults
from benchmarks.seeded import add_seeded
from benchmarks.timing import seconds, show
from voxelsight.planning.presets import resolve_options
from voxelsight.schemas.resources import Preset
from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_models.methods.hsgan.losses import ImageLoss
from voxelsight_models.methods.hsgan.networks import Autoencoder, Decoder
from voxelsight_models.methods.hsgan.stages import decoder_training, encode, generator_training
from voxelsight_models.pretrained.backbones import semantic_network
from voxelsight_models.training.compute import Compute, best_compute
from voxelsight_models.training.optimiser_step import TIMED_STEPS, Stepper, Training

VOXELS = 4500


def _rate(training: Training, compute: Compute, compiled: bool) -> float:
    """Trains for all of its steps, and gives the images a second after the first few."""
    stepper, warm = Stepper(training, compute, 0), min(10, training.steps // 4)
    stepper.calls = TIMED_STEPS.stop  # or on a slow card it would compile of its own accord
    if compiled:
        stepper.compile()
    seconds(lambda: [stepper(step) for step in range(warm)], 1, warm=0)
    taken = seconds(lambda: [stepper(step) for step in range(warm, training.steps)], 1, warm=0)
    rate = training.batch * (training.steps - warm) / taken
    stepper.close()
    training.model.eval().requires_grad_(False)
    return rate


def _measure(
    compute: Compute, compiled: bool, options: dict[str, Any], images: torch.Tensor
) -> list[tuple[float, float]]:
    """Each stage's rate, and its loss on held-out images afterwards."""
    held, train = images[:64], images[64:]
    torch.manual_seed(0)
    model = compute.place(Autoencoder(options["generator"]))
    first = generator_training(model, train, compute)
    if not compute.fast:  # the baseline caches nothing
        semantic, losses = semantic_network(model.options.semantic, compute).semantic, first.losses
        first = replace(
            first, losses=lambda batch, _: losses(batch, semantic(compute.pictures(batch)))
        )
    rate = _rate(first, compute, compiled)
    with compute.autocast():
        terms = ImageLoss(model, compute)(
            model.generator(encode(model, held, compute)), compute.pictures(held), []
        )
    results = [(rate, float(terms["pixel"] + terms["perceptual"]))]

    coarse = compute.map(lambda pictures: pictures.flatten(1), images[:1264], 16).cpu()
    responses = (
        (coarse - coarse.mean(0))
        @ torch.randn(768, VOXELS, generator=torch.Generator().manual_seed(0))
        / 8
    )
    decoder = compute.place(Decoder(VOXELS, torch.arange(1500), model.encoder, options["decoder"]))
    second = decoder_training(
        decoder,
        model,
        (responses[64:], images[64:1264]),
        (responses[:64], held),
        options["decoder"],
        compute,
    )
    rate = _rate(second, compute, compiled)
    assert second.validate
    with compute.autocast():
        return [*results, (rate, float(second.validate()))]


def _compare(preset: Preset, overrides: dict[str, int], count: int, ways: Sequence[bool]) -> None:
    compute, options = best_compute(), resolve_options(preset, overrides)
    for name in options["generator"].weights() & {"vgg19", "alexnet"}:
        add_seeded(name)
    drawn, _ = draw_stimuli(count, options["generator"].size, np.random.default_rng(0))
    images = torch.from_numpy(drawn)
    target = " The target is 5x." if compute.cuda else ""
    with pytorchs_defaults():
        baseline = _measure(Compute(compute.device, fast=False), False, options, images)
    for compiled in ways:
        found = _measure(compute, compiled, options, images)
        for stage, (theirs, ours) in enumerate(zip(baseline, found, strict=True), 1):
            work = f"HS-GAN stage {stage}, {preset}{', compiled' * compiled}"
            show(
                work,
                "images/s",
                theirs[0],
                ours[0],
                f"Held-out loss {theirs[1]:.4f} and {ours[1]:.4f}.{target}",
            )


def training(folder: Path, ways: Sequence[bool] = (False, True)) -> None:
    """`ways` says whether to compile, for each measurement on a GPU."""
    if best_compute().cuda:
        _compare("paper", {"generator.steps": 400, "decoder.steps": 300}, 2112, ways)
    else:
        _compare("quick", {"steps": 100}, 2112, [False])
        _compare("paper", {"steps": 8}, 192, [False])
