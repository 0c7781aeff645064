"""HS-GAN's second stage as a step, and reconstructing with it."""

from functools import partial

import torch
from torch import Tensor

from voxelsight.schemas.options import DecoderOptions, Schedule
from voxelsight.schemas.regions import HIGHER
from voxelsight.schemas.steps import Artifact, Monitor, StepContext, Summary
from voxelsight_data.dataset import Array
from voxelsight_models.methods.hsgan.networks import Decoder
from voxelsight_models.methods.hsgan.stages import decoder_training, encode, fit_ridge_decoder
from voxelsight_models.methods.hsgan.stored import StoredDecoder, load_decoder, load_generator
from voxelsight_models.pictures import to_uint8
from voxelsight_models.reconstruction import Reconstruction, Targets
from voxelsight_models.report.wording import Description, length, unlike_the_paper
from voxelsight_models.scaling import Scaling
from voxelsight_models.steps.inputs import refuse_seen, thumbnails_of_tests, training_data_of
from voxelsight_models.training.compute import best_compute, in_even_batches
from voxelsight_models.training.footprint import Budget
from voxelsight_models.training.loop import Curves, train

RESTORED_SPREAD = 0.8  # of the true latents'; regression shrinks toward the mean, which looks grey
SMALLER = "Lower `decoder.hidden`, `decoder.blocks` or `decoder.batch`."


def train_decoder(context: StepContext[DecoderOptions]) -> Summary:
    options, subject, compute = context.options, training_data_of(context), best_compute()
    refuse_seen(context.one("generator"), thumbnails_of_tests(context))
    model = load_generator(context.one("generator").path, compute).model
    higher = sorted({column for area in HIGHER for column in subject.areas.get(area, [])})
    columns = torch.tensor(higher or range(subject.voxels))
    build = partial(Decoder, subject.voxels, columns, model.encoder, options)
    budget = Budget("Training this decoder", SMALLER, compute)
    if options.model == "neural":
        budget.check_weights(build)
    torch.manual_seed(context.seed)
    network = compute.place(build())
    context.monitor.progress(0, "computing frozen features")
    averaged = subject.train.averaged()
    latents = encode(model, subject.images(averaged, model.options.size), compute)
    curves: Curves = {}
    if options.model == "ridge":
        fit_ridge_decoder(network, averaged.responses.to(compute.device), latents)
    else:
        sides = [
            (pairs.responses, subject.images(pairs, model.options.size))
            for pairs in (subject.train, subject.validation)
        ]
        training = decoder_training(network, model, sides[0], sides[1], options, compute)
        curves = train(budget.check_batches(training), compute, context.monitor, context.seed)
    centre, gain = latents.mean(0), options.gain
    if gain == "auto":
        decoded = network.requires_grad_(False)(subject.validation.responses.to(compute.device))
        gain = float(
            (
                RESTORED_SPREAD
                * (latents - centre).std()
                / (decoded - centre).std().clamp_min(1e-6)
            ).clamp(1, 3)
        )
    StoredDecoder(network, centre, gain).save(context.out, subject.voxels, options)
    return subject.save(context.out) | {
        "gain": gain,
        "higher_voxels": len(higher),
        "curves": curves,
    }


def describe(options: DecoderOptions, summary: Summary) -> Description:
    mapped = (
        f"mapped {summary['voxels']:,} voxels to its latents, which were stretched from their "
        f"mean by {summary['gain']:.2f}."
    )
    if options.model == "ridge":
        departures = unlike_the_paper("decoder", options, "blocks", *Schedule.model_fields)
        return Description(f"Ridge regression {mapped}", departures)
    return Description(
        f"A residual network {options.hidden:,} wide, trained for {length(options)}, {mapped}",
        [
            *unlike_the_paper("decoder", options, "blocks"),
            "The decoder's schedule is a cosine, its weight decay is decoupled, and validation "
            "stimuli are kept out of its training.",
        ],
    )


class HsGan:
    def __init__(self, model: Artifact) -> None:
        self.scaling, self.compute = Scaling.load(model.path), best_compute()
        self.generator = load_generator(model.dependency("generator").path, self.compute)
        self.decoder = load_decoder(model.path, model.dependency("generator").path, self.compute)

    def _render(self, latents: Tensor) -> Tensor:
        return to_uint8(self.generator.model.generator(latents))

    def __call__(self, targets: Targets, monitor: Monitor) -> Reconstruction:
        batches = in_even_batches(
            lambda responses: self._render(self.decoder(responses)), 8, targets.responses
        )
        return Reconstruction(torch.cat([*batches]))

    def ceiling(self, images: Array) -> Tensor:
        return torch.cat(
            [*map(self._render, encode(self.generator.model, images, self.compute).split(16))]
        )
