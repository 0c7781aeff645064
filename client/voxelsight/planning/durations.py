"""Roughly how long each step of an experiment takes, on two 2 GHz cores without bf16.

The constants are seconds, set from one run of every method with `quick` on a real recording.
"""

from collections.abc import Callable
from dataclasses import dataclass

from voxelsight.planning.experiments import Plan
from voxelsight.schemas import options as o

BACKBONES = {"resnet18": 0.0068, "resnet50": 0.017}  # a pass over one picture of 96 px
GRADIENT = 2.7  # passes that a pass and its gradient cost
DUPLICATE_SEARCH = 0.008  # for each extra image
VIEWS, MOST_IMAGES = 3000, 4000  # that a feature decoder learns from
CONTROL_PICTURES = 40


@dataclass(frozen=True)
class Sizes:
    """How much data a step meets."""

    stimuli: int = 0  # for training
    targets: int = 0
    voxels: int = 0
    extra_images: int = 0


def _options[OptionsT: o.Options](plan: Plan, kind: type[OptionsT]) -> OptionsT:
    """Those of the step, or of one before it; or the defaults, if that model is made already."""
    every = (own.options for own in reversed(plan.with_sources()))
    return next((options for options in every if isinstance(options, kind)), kind())


def _steps(schedule: o.Schedule, samples: int) -> float:
    return schedule.steps or schedule.epochs * max(1, samples / schedule.batch)


def _pass(backbone: str, resolution: int) -> float:
    return BACKBONES[backbone] * (resolution / 96) ** 2


def _render(plan: Plan) -> float:
    """One picture from the generator."""
    generator = _options(plan, o.GeneratorOptions)
    return 0.0015 * (generator.size / 64) ** 2 * (generator.width / 32) ** 2


def _through_generator(plan: Plan) -> float:
    """One picture of a training step, with the perceptual loss."""
    generator = _options(plan, o.GeneratorOptions)
    return GRADIENT * (_render(plan) + _pass(generator.backbone, generator.size))


def _train_generator(plan: Plan, sizes: Sizes) -> float:
    options, images = _options(plan, o.GeneratorOptions), sizes.extra_images or sizes.stimuli
    training = 1.8 * _steps(options, images) * options.batch * _through_generator(plan)
    features = 3 * images * _pass(options.backbone, options.size)
    return training + features + sizes.extra_images * DUPLICATE_SEARCH


def _train_decoder(plan: Plan, sizes: Sizes) -> float:
    options = _options(plan, o.DecoderOptions)
    pictures = _steps(options, sizes.stimuli) * options.batch if options.model == "neural" else 0
    return 1.2 * (sizes.stimuli + pictures) * _through_generator(plan)


def _encode(plan: Plan) -> float:
    encoder = _options(plan, o.EncoderOptions)
    return _pass(encoder.backbone if encoder.model == "ridge" else "resnet18", encoder.input_size)


def _fit_encoder(plan: Plan, sizes: Sizes) -> float:
    options, thousands = _options(plan, o.EncoderOptions), sizes.stimuli / 1000
    if options.model == "etecrm":
        return _steps(options, sizes.stimuli) * options.batch * GRADIENT * _encode(plan)
    fitting = thousands * min(thousands, 4) * (8 + sizes.voxels / 500)
    return sizes.stimuli * _encode(plan) + fitting


def _build_bank(plan: Plan, sizes: Sizes) -> float:
    options = _options(plan, o.BankOptions)
    if options.prior == "images":
        return sizes.extra_images * (_encode(plan) + DUPLICATE_SEARCH)
    drawing = _render(plan) if options.prior == "generator" else 0.2
    return options.candidates * (drawing + _encode(plan))


def _fit_feature_decoder(plan: Plan, sizes: Sizes) -> float:
    views = min(max(VIEWS, sizes.stimuli + sizes.extra_images), MOST_IMAGES)
    return views * _encode(plan) + sizes.extra_images * DUPLICATE_SEARCH


def _reconstruct(plan: Plan, sizes: Sizes) -> float:
    (model,) = plan.inputs["model"]
    each = 0.04
    if isinstance(model, Plan) and isinstance(options := model.options, o.MatchingOptions):
        rendering = _render(model) if isinstance(options, o.HybridOptions) else 0
        each = options.steps * GRADIENT * (_pass(options.backbone, options.input_size) + rendering)
    return (sizes.targets + CONTROL_PICTURES) * each


def _report(plan: Plan, sizes: Sizes) -> float:
    return 0.065 * sizes.targets * (1 + len(plan.inputs["reconstructions"]))


DURATIONS: dict[str, Callable[[Plan, Sizes], float]] = {
    "train-generator": _train_generator,
    "train-decoder": _train_decoder,
    "fit-encoder": _fit_encoder,
    "build-bank": _build_bank,
    "make-hybrid": _fit_feature_decoder,
    "fit-inversion": _fit_feature_decoder,
    "reconstruct": _reconstruct,
    "report": _report,
}


def duration(plan: Plan, sizes: Sizes) -> float:
    """Its seconds. Any step takes a few, and most take no more."""
    return 3 + (DURATIONS[plan.kind](plan, sizes) if plan.kind in DURATIONS else 0)
