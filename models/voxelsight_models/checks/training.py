"""Each way to train HS-GAN's generator, against the way that it replaces."""

import copy
from itertools import count

import torch

from voxelsight.planning.presets import resolve_options
from voxelsight.schemas.options import GeneratorOptions
from voxelsight_models.checks.comparing import Skipped, drawn_images
from voxelsight_models.checks.timing import per_second
from voxelsight_models.methods.hsgan.networks import Autoencoder
from voxelsight_models.methods.hsgan.stages import generator_training
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.fallbacks import Disagreement
from voxelsight_models.training.gradients import Outcome
from voxelsight_models.training.optimiser_step import COMPILER, GRAPH, Stepper

IMAGES = 64
# Early in training, bf16 alone moves gradients by 0.2 to 0.4. Lost or doubled ones are off by 1.
PRECISION_TOLERANCE = 0.6
WARM_UP_STEPS = 20  # in which fp16's scaler finds its scale


def _stepper(compute: Compute, model: Autoencoder | None = None) -> Stepper:
    """Of the `quick` preset's generator, or of a copy of `model`."""
    torch.manual_seed(0)
    model = (
        copy.deepcopy(model)
        if model
        else Autoencoder(resolve_options("quick", {}).of(GeneratorOptions))
    )
    images = drawn_images(IMAGES, model.options.size)
    return Stepper(generator_training(compute.place(model), images, compute), compute, 0)


def _warm_up(stepper: Stepper) -> None:
    for step in range(WARM_UP_STEPS):
        stepper(step)


def _speed(stepper: Stepper) -> str:
    steps = count(WARM_UP_STEPS)
    return per_second(lambda: stepper(next(steps)), stepper.training.batch, stepper.compute)


def check_mixed_precision(compute: Compute) -> str:
    """The device's precision with cached features, against plain fp32 with none."""
    fast = _stepper(compute)
    fast.untried = []
    _warm_up(fast)
    assert isinstance(fast.training.model, Autoencoder)
    plain = _stepper(Compute(compute.device, fast=False), fast.training.model)
    found = Outcome.of(fast.plain, fast.plain, fast.batch(0))
    expected = Outcome.of(plain.plain, plain.plain, plain.batch(0))
    gaps = found.check_against(expected, PRECISION_TOLERANCE)
    return f"{gaps}; {_speed(fast)} images/s against {_speed(plain)}"


def _check_path(path: str, compute: Compute) -> str:
    if not compute.cuda:
        raise Skipped("only a GPU uses it")
    stepper = _stepper(compute)
    try:
        if path == COMPILER:
            stepper.compile()
        _warm_up(stepper)
        if stepper.path != path:
            raise Disagreement(f"training did not take {path}")
        return f"{stepper.agreement}; {_speed(stepper)} images/s"
    finally:
        stepper.close()


def check_graph(compute: Compute) -> str:
    """A training step from a CUDA graph, against the plain one."""
    return _check_path(GRAPH, compute)


def check_compiler(compute: Compute) -> str:
    """A compiled training step, against the plain one."""
    return _check_path(COMPILER, compute)
