"""The hybrid as a method: gradient steps on HS-GAN's latents, toward the decoded features."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from voxelsight.schemas.options import HybridOptions
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries.models import HybridSummary
from voxelsight_data.dataset import Array
from voxelsight_models.encoding.model import EncodingModel
from voxelsight_models.image_pool import at_most, thumbnails_of
from voxelsight_models.methods.hsgan.method import HsGan
from voxelsight_models.methods.hybrid.features import (
    FeatureDecoder,
    features_of,
    fit_feature_decoder,
    layout_of,
)
from voxelsight_models.methods.method import Method
from voxelsight_models.methods.refinement import refine
from voxelsight_models.model import common_scaling
from voxelsight_models.pictures import to_uint8
from voxelsight_models.reconstruction import Reconstruction, Targets
from voxelsight_models.report.wording import NETWORKS, Description
from voxelsight_models.storage import load_tensors, save_model
from voxelsight_models.training.compute import gather, in_even_batches
from voxelsight_models.training_data import TrainingData

MAX_IMAGES = 20_000
HSGAN_SHARE = 0.15  # of the layout; it learnt from measured responses, so it errs differently


class Hybrid(Method[HybridOptions, HybridSummary]):
    """Our own method. From HS-GAN's picture, it minimises over a move of the latents

        layout_weight * |layout - expected layout|^2 - cos(features, expected features)
        + penalty * |move|^2.

    Its options are those of `hybrid`, `decoder`, `generator` and `encoder`. Give `hsgan=`,
    `generator=` or `encoder=` a fitted one to share it.
    """

    kind = "make-hybrid"
    feature_decoder: FeatureDecoder

    @property
    def hsgan(self) -> HsGan:
        return self.dependency("decoder", HsGan)

    @property
    def encoder(self) -> EncodingModel:
        return self.dependency("encoder", EncodingModel)

    def learn(self, data: TrainingData, monitor: Monitor) -> HybridSummary:
        """Train the feature decoder on the encoder's predictions for every image at hand."""
        scaling = common_scaling(self.hsgan, self.encoder)
        sets, duplicates = data.pool.extra_images(monitor)
        sets.append((data.pool.dataset.images, np.array(data.pool.training_stimuli, int)))
        sets = at_most(sets, MAX_IMAGES)
        resolution = max(self.options.input_size, self.encoder.options.input_size)
        images = gather(sets, resolution, self.compute)
        self.feature_decoder, curves = fit_feature_decoder(
            images, self.encoder, self.options, monitor, self.seed
        )
        self.trained_on = thumbnails_of(sets)
        return HybridSummary(
            space=scaling.space,
            session_scaled=scaling.session_scaled,
            images=len(images),
            copies_left_out=duplicates,
            curves=curves,
        )

    def draw(self, targets: Targets, monitor: Monitor) -> Reconstruction:
        """Refine HS-GAN's picture of each target, a few targets at a time."""
        # A backward pass takes several times the memory of a frozen network's forward pass.
        size = self.compute.batch(self.options.input_size) // (4 if self.compute.cuda else 2)
        refined = partial(self._refine, monitor=monitor)
        done: list[Tensor] = []
        for pictures in in_even_batches(refined, size or 1, targets.responses, targets.repeats):
            done.append(to_uint8(pictures))
            monitor.progress(sum(map(len, done)) / len(targets.responses), "refining pictures")
        return Reconstruction(torch.cat(done))

    def _refine(self, responses: Tensor, repeats: Tensor, monitor: Monitor) -> Tensor:
        """Pictures (targets, 3, size, size), of scaled responses (targets, voxels)."""
        options, generator, decoder = self.options, self.hsgan.generator, self.feature_decoder
        latents = self.hsgan.decode(responses)
        still = latents.new_zeros(len(latents), len(generator.basis))

        def render(moves: Tensor) -> Tensor:
            return self.encoder.appearance(generator.render(latents + moves @ generator.basis))

        direction, layout = decoder.targets(*self.encoder.noise.measure(responses, repeats))
        layout = torch.lerp(layout, decoder.standard_layout(layout_of(render(still))), HSGAN_SHARE)

        def misfit(pictures: Tensor, shifted: Tensor) -> Tensor:
            features = decoder.standard_features(features_of(shifted, options, self.compute))
            layout_error = (decoder.standard_layout(layout_of(pictures)) - layout).square().mean(1)
            cosine = (F.normalize(features) * direction).sum(1)
            return options.layout_weight * layout_error - cosine

        steps, step_size = options.steps, options.step_size
        return render(refine(render, misfit, still, steps, step_size, options.penalty, monitor))

    def reconstruct_from_true_latents(self, images: Array) -> Tensor:
        return self.hsgan.reconstruct_from_true_latents(images)

    def write(self, folder: Path) -> None:
        save_model(folder, self.feature_decoder.state_dict())

    def read(self, folder: Path) -> None:
        tensors = load_tensors(folder)
        self.feature_decoder = FeatureDecoder.from_tensors(tensors).to(self.compute.device)

    @staticmethod
    def describe(options: HybridOptions, summary: HybridSummary) -> Description:
        return Description(
            f"The hybrid refined the decoded latents by {options.steps} gradient steps toward the "
            f"{NETWORKS[options.backbone]} features and coarse layout expected of each response, "
            f"as learnt from the encoder's predictions for {summary.images:,} images."
        )
