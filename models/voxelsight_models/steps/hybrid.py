"""The hybrid as a step, and reconstructing with it."""

import numpy as np
import torch
from torch import Tensor

from voxelsight.schemas.options import HybridOptions
from voxelsight.schemas.steps import Artifact, Monitor, StepContext, Summary
from voxelsight_data.thumbnails import save_thumbnails
from voxelsight_models.encoding.encoder import load_encoder
from voxelsight_models.methods.hybrid import FeatureDecoder, fit_expectation, refine_latents
from voxelsight_models.pictures import to_uint8
from voxelsight_models.reconstruction import Reconstruction, Targets
from voxelsight_models.report.wording import NETWORKS, Description
from voxelsight_models.steps.decoder import HsGan
from voxelsight_models.steps.inputs import (
    at_most,
    dataset_of,
    expects,
    extra_images,
    same_voxels,
    thumbnails_of,
    training_stimuli,
)
from voxelsight_models.storage import load_tensors, save_model
from voxelsight_models.training.compute import best_compute, gather, in_even_batches

MAX_IMAGES = 20_000


def make(context: StepContext[HybridOptions]) -> Summary:
    compute, dataset, decoder = best_compute(), dataset_of(context), context.one("decoder")
    same_voxels(decoder, context.one("encoder"))
    encoder = load_encoder(context.one("encoder").path, compute)
    sets, copied = extra_images(context)
    sets.append((dataset.images, np.array(training_stimuli(context), int)))
    sets = at_most(sets, MAX_IMAGES)
    images = gather(sets, max(context.options.input_size, encoder.options.input_size))
    expectation, curves = fit_expectation(
        images, encoder, context.options, compute, context.monitor, context.seed
    )
    save_model(context.out, expectation.state_dict())
    save_thumbnails(context.out, thumbnails_of(sets))
    return expects(decoder) | {
        "images": len(images),
        "copies_left_out": copied,
        "curves": curves,
    }


def describe(options: HybridOptions, summary: Summary) -> Description:
    return Description(
        f"The hybrid refined the decoded latents by {options.steps} gradient steps toward the "
        f"{NETWORKS[options.backbone]} features and coarse layout expected of each response, as "
        f"learnt from the encoder's predictions for {summary['images']:,} images."
    )


class Hybrid(HsGan):
    def __init__(self, model: Artifact) -> None:
        super().__init__(model.dependency("decoder"))
        self.options = HybridOptions(**model.options)
        self.encoder = load_encoder(model.dependency("encoder").path, self.compute)
        tensors = load_tensors(model.path)
        self.expectation = FeatureDecoder(
            {
                name.removeprefix("known."): t
                for name, t in tensors.items()
                if name.startswith("known.")
            }
        )
        self.expectation.load_state_dict(tensors)
        self.expectation.to(self.compute.device).eval().requires_grad_(False)

    def __call__(self, targets: Targets, monitor: Monitor) -> Reconstruction:
        def refined(responses: Tensor, repeats: Tensor) -> Tensor:
            measured, precision = self.encoder.evaluator.measure(responses, repeats)
            return refine_latents(
                self.decoder(responses),
                measured,
                precision,
                self.generator,
                self.encoder,
                self.expectation,
                self.options,
                monitor,
            )

        done: list[Tensor] = []
        size = max(
            1, self.compute.batch(self.options.input_size) // (4 if self.compute.cuda else 2)
        )
        for pictures in in_even_batches(refined, size, targets.responses, targets.repeats):
            done.append(to_uint8(pictures))
            monitor.progress(sum(map(len, done)) / len(targets.responses), "refining pictures")
        return Reconstruction(torch.cat(done))
