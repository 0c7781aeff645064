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
from voxelsight_models.methods.features import (
    FeatureDecoder,
    features_of,
    learn_from,
)
from voxelsight_models.methods.hsgan.method import HsGan
from voxelsight_models.methods.hybrid.format1 import NetworkDecoder
from voxelsight_models.methods.method import Method
from voxelsight_models.methods.refinement import batch_size, draw_in_batches, refine
from voxelsight_models.model import common_scaling
from voxelsight_models.reconstruction import Reconstruction, Targets
from voxelsight_models.report.wording import NETWORKS, Description
from voxelsight_models.storage import load_tensors, save_model
from voxelsight_models.training_data import TrainingData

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
        """Fit the feature decoder, on predictions for the extra and training images."""
        scaling = common_scaling(self.hsgan, self.encoder)
        sets, duplicates = data.pool.extra_images(monitor)
        sets.append((data.pool.dataset.images, np.array(data.pool.training_stimuli, int)))
        self.feature_decoder, self.trained_on, _ = learn_from(
            sets, self.encoder, self.options, self.seed, monitor
        )
        return HybridSummary(
            space=scaling.space,
            session_scaled=scaling.session_scaled,
            images=len(self.trained_on),
            copies_left_out=duplicates,
        )

    def draw(self, targets: Targets, monitor: Monitor) -> Reconstruction:
        """Refine HS-GAN's picture of each target, a few targets at a time."""
        refined = partial(self._refine, monitor=monitor)
        rows, size = (targets.responses, targets.repeats), batch_size(self.options, self.compute)
        return Reconstruction(draw_in_batches(refined, rows, size, monitor))

    def _refine(self, responses: Tensor, repeats: Tensor, monitor: Monitor) -> Tensor:
        """Pictures (targets, 3, size, size), of scaled responses (targets, voxels)."""
        options, generator, decoder = self.options, self.hsgan.generator, self.feature_decoder
        latents = self.hsgan.decode(responses)
        still = latents.new_zeros(len(latents), len(generator.basis))

        def render(moves: Tensor) -> Tensor:
            return self.encoder.appearance(generator.render(latents + moves @ generator.basis))

        expected = decoder.expected(*self.encoder.noise.measure(responses, repeats))
        layout = torch.lerp(expected.layout, decoder.standard_layout(render(still)), HSGAN_SHARE)

        def misfit(pictures: Tensor, shifted: Tensor) -> Tensor:
            features = decoder.standard_features(features_of(shifted, options, self.compute))
            layout_error = (decoder.standard_layout(pictures) - layout).square().mean(1)
            cosine = (F.normalize(features) * expected.direction).sum(1)
            return options.layout_weight * layout_error - cosine

        steps, step_size = options.steps, options.step_size
        return render(refine(render, misfit, still, steps, step_size, options.penalty, monitor))

    def reconstruct_from_true_latents(self, images: Array) -> Tensor:
        return self.hsgan.reconstruct_from_true_latents(images)

    def write(self, folder: Path) -> None:
        save_model(folder, self.feature_decoder.known)

    def read(self, folder: Path) -> None:
        tensors = load_tensors(folder, self.compute.device)
        known = {name.removeprefix("known."): tensor for name, tensor in tensors.items()}
        is_network = "direct.weight" in known
        self.feature_decoder = NetworkDecoder(known) if is_network else FeatureDecoder(known)

    @staticmethod
    def describe(options: HybridOptions, summary: HybridSummary) -> Description:
        return Description(
            f"The hybrid refined the decoded latents by {options.steps} gradient steps toward the "
            f"{NETWORKS[options.backbone]} features and coarse layout expected of each response, "
            f"as learnt from the encoder's predictions for {summary.images:,} images."
        )
