"""Inversion: pixels optimised toward the features and the layout to expect of a response.

It needs no generator and no extra images.
"""

import zlib
from collections.abc import Callable
from functools import cache, partial
from numbers import Integral
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import InversionOptions
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries.models import InversionSummary
from voxelsight_data.dataset import Array
from voxelsight_models.encoding.model import EncodingModel
from voxelsight_models.methods.features import (
    LAYOUT,
    FeatureDecoder,
    features_of,
    learn_from,
)
from voxelsight_models.methods.method import SAMPLES, Method, Responses
from voxelsight_models.methods.posterior import Posterior
from voxelsight_models.methods.refinement import batch_size, draw_in_batches, refine
from voxelsight_models.pretrained.backbones import resnet
from voxelsight_models.progress import progress_bar
from voxelsight_models.reconstruction import Reconstruction, Targets
from voxelsight_models.report.wording import NETWORKS, Description
from voxelsight_models.storage import load_tensors, save_model
from voxelsight_models.training.compute import in_even_batches
from voxelsight_models.training_data import TrainingData

GRIDS = ((2 / 3, 0.5), (1 / 3, 1), (1 / 6, 1), (1 / 12, 1))  # cells for each input pixel, weight
COLOUR = 0.25  # the weight of colour differences, beside that of brightness
BRANCH_GRADIENT = 0.6  # a network's residual branches draw strokes that only it can see
TYPICAL_SCORE = 0.8  # about the root mean square of a picture's standardised features
SMALLEST_BATCH = 2  # one picture alone takes other kernels, which round differently
TUNED_AT = 96  # pixels across, where `smoothness` applies as it stands


@cache
def _spreading(cells: int, resolution: int, device: torch.device) -> Tensor:
    """(cells, resolution): linear interpolation along one axis, as a matrix."""
    return F.interpolate(torch.eye(cells, device=device)[None], resolution, mode="linear")[0]


def paint(moves: Tensor, cells: list[int], resolution: int) -> Tensor:
    """(n, 3, resolution, resolution): the sum of grids (3, cells, cells), which `moves` joins.

    A grid's channels are brightness, red against blue, and green against both.
    """
    total = moves.new_zeros(())
    grids = moves.split([3 * across**2 for across in cells], 1)
    for grid, across, (_, weight) in zip(grids, cells, GRIDS, strict=True):
        spreading = _spreading(across, resolution, moves.device)
        total = total + spreading.T @ (weight * grid).view(-1, 3, across, across) @ spreading
    opponents = F.normalize(moves.new_tensor([[1, 1, 1], [1, 0, -1], [1, -2, 1]])) * 3**0.5
    to_rgb = opponents.T * moves.new_tensor([1, COLOUR, COLOUR])
    return (to_rgb @ total.flatten(2)).view_as(total)


def roughness(pictures: Tensor) -> Tensor:
    """(n,): the mean absolute difference of neighbouring pixels, as it would be at 96 px."""
    down, across = pictures.diff(dim=2).abs(), pictures.diff(dim=3).abs()
    return (down.mean((1, 2, 3)) + across.mean((1, 2, 3))) / 2 * pictures.shape[-1] / TUNED_AT


class Inversion(Method[InversionOptions, InversionSummary]):
    """Our own method. From the expected layout, it minimises over a picture's pixels

        layout_weight * |layout - expected layout|^2 + smoothness * roughness
        - features . expected direction / sqrt(|features| * |a photograph's features|).

    Its options are those of `inversion` and `encoder`. Give `encoder=` a fitted one to share it.
    """

    kind = "fit-inversion"
    feature_decoder: FeatureDecoder

    @property
    def encoder(self) -> EncodingModel:
        return self.dependency("encoder", EncodingModel)

    def learn(self, data: TrainingData, monitor: Monitor) -> InversionSummary:
        """Fit the feature decoder, on the encoder's predictions for the training images."""
        rows = np.array(data.pool.training_stimuli, int)
        self.feature_decoder, self.trained_on, views = learn_from(
            [(data.pool.dataset.images, rows)], self.encoder, self.options, self.seed, monitor
        )
        return InversionSummary(
            space=self.scaling.space,
            session_scaled=self.scaling.session_scaled,
            images=len(self.trained_on),
            views=views,
        )

    def draw(self, targets: Targets, monitor: Monitor) -> Reconstruction:
        """Optimise each target's picture, a few targets at a time."""

        def expected(responses: Tensor, repeats: Tensor) -> Tensor:
            found = self.feature_decoder.expected(*self.encoder.noise.measure(responses, repeats))
            return torch.cat([found.direction, found.layout], 1)

        def pictures_of(responses: Tensor, repeats: Tensor) -> Tensor:
            (both,) = in_even_batches(expected, full, responses, repeats)
            return self._invert(both[:, : -3 * LAYOUT**2], both[:, -3 * LAYOUT**2 :], monitor)

        # On a CPU, a new trial or two should not wait for a full batch's padding. Matrix products
        # round differently in a small batch, so `expected` keeps the full one.
        size = full = batch_size(self.options, self.compute)
        if len(targets.repeats) <= SMALLEST_BATCH and not self.compute.cuda:
            size = min(full, SMALLEST_BATCH)
        pictures = draw_in_batches(pictures_of, (targets.responses, targets.repeats), size, monitor)
        return Reconstruction(pictures, agreement=self._posterior(targets).agreement().cpu())

    def draw_samples(self, targets: Targets, count: int, monitor: Monitor) -> Tensor:
        """Each is optimised as a picture is, toward its own draw from the posterior."""
        # Seeded by each response, so that trials asked for one by one share no random numbers.
        seeds = [zlib.crc32(own.tobytes(), self.seed) for own in targets.responses.numpy()]
        drawn = self._posterior(targets).samples(count, seeds)
        rows, invert = (drawn.direction, drawn.layout), partial(self._invert, monitor=monitor)
        pictures = draw_in_batches(invert, rows, batch_size(self.options, self.compute), monitor)
        return pictures.unflatten(0, (-1, count))

    def sample(
        self,
        responses: Responses,
        count: int = SAMPLES,
        *,
        average: ArrayLike | None = None,
        sessions: ArrayLike | None = None,
        progress: bool = True,
    ) -> Array:
        """(trials, count, size, size, 3) uint8: pictures from what each response leaves open.

        The other arguments are those of `reconstruct`.
        """
        if not isinstance(count, Integral) or count < 1:
            raise InputError(f"`count` must be a whole number of at least 1, not {count!r}.")
        with (
            self._asked(responses, average, sessions) as targets,
            progress_bar(progress) as monitor,
        ):
            return self.draw_samples(targets, count, monitor).numpy()

    def agreement(
        self,
        responses: Responses,
        *,
        average: ArrayLike | None = None,
        sessions: ArrayLike | None = None,
    ) -> Array:
        """(trials, 16, 16), from 0 to 1: how far the samples' layouts agree at each place.

        They agree where they depart alike from the mean training image.
        """
        with self._asked(responses, average, sessions) as targets:
            return self._posterior(targets).agreement().cpu().numpy()

    def _posterior(self, targets: Targets) -> Posterior:
        measured, precision = self.encoder.noise.measure(targets.responses, targets.repeats)
        return Posterior(self.feature_decoder, measured, precision)

    def _invert(self, direction: Tensor, wanted_layout: Tensor, monitor: Monitor) -> Tensor:
        """Pictures (n, 3, size, size), of the two parts of an `Expected`."""
        options, decoder = self.options, self.feature_decoder
        layout = decoder.layout_pictures(wanted_layout)
        cells = [round(share * options.input_size) for share, _ in GRIDS]
        typical_length = TYPICAL_SCORE * direction.shape[1] ** 0.5

        def renderer(resolution: int) -> Callable[[Tensor], Tensor]:
            start = F.interpolate(layout, resolution, mode="bicubic").clamp(0.02, 0.98)
            return lambda moves: self.encoder.appearance(
                (start + paint(moves, cells, resolution)).clamp(0, 1)
            )

        def misfit(pictures: Tensor, shifted: Tensor) -> Tensor:
            features = decoder.standard_features(features_of(shifted, options, self.compute))
            length = (features.norm(dim=1) * typical_length).sqrt()
            match = (features * direction).sum(1) / length
            layout_error = (decoder.standard_layout(pictures) - wanted_layout).square().mean(1)
            rough = roughness(pictures)
            return options.layout_weight * layout_error + options.smoothness * rough - match

        still = layout.new_zeros(len(layout), sum(3 * across**2 for across in cells))
        render = renderer(options.input_size)
        with resnet(options.backbone, self.compute).damped_branches(BRANCH_GRADIENT):
            moves = refine(render, misfit, still, options.steps, options.rate, 0, monitor)
        return renderer(options.size)(moves)

    def write(self, folder: Path) -> None:
        save_model(folder, self.feature_decoder.known)

    def read(self, folder: Path) -> None:
        self.feature_decoder = FeatureDecoder(load_tensors(folder, self.compute.device))

    @staticmethod
    def describe(options: InversionOptions, summary: InversionSummary) -> Description:
        return Description(
            f"Inversion optimised each picture's pixels for {options.steps} steps toward the "
            f"{NETWORKS[options.backbone]} features and coarse layout expected of its response, "
            f"under a linear Gaussian model of the encoder's predictions for {summary.views:,} "
            f"views of {summary.images:,} training images."
        )
