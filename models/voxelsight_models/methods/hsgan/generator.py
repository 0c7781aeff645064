"""HS-GAN's first stage: an autoencoder of images, which needs no responses."""

import copy
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import GeneratorOptions
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries.models import GeneratorSummary
from voxelsight_data.dataset import Array
from voxelsight_data.duplicates import find_duplicates
from voxelsight_data.thumbnails import RESOLUTION, make_thumbnails
from voxelsight_models.image_pool import ImagePool, ImageRows, at_most, thumbnails_of
from voxelsight_models.library.estimator import Estimator
from voxelsight_models.methods.hsgan.networks import Autoencoder, Generator
from voxelsight_models.methods.hsgan.stages import encode, generator_training
from voxelsight_models.regression import principal_axes
from voxelsight_models.report.wording import NETWORKS, Description, length, unlike_the_paper
from voxelsight_models.storage import load_tensors, save_model
from voxelsight_models.training.compute import gather
from voxelsight_models.training.footprint import Budget
from voxelsight_models.training.loop import Curves, train
from voxelsight_models.training_data import TrainingData

COMPONENTS = 512  # of the Gaussian over the latents
MAX_SAMPLE = 10_000  # images that the Gaussian is measured on
PAPERS_IMAGES = 40_000
SMALLER = "Lower `generator.batch`, `generator.width`, `generator.latent` or `generator.size`."


def _training_stimuli(pool: ImagePool) -> tuple[ImageRows, list[str]]:
    """As `ImagePool.extra_images`, for a generator that has none."""
    if len(pool.datasets) != 1:
        raise InputError(
            "A generator needs `images`, or one `dataset` whose training stimuli it can use."
        )
    usable = set(pool.selected["train"]) - pool.duplicates_of_tests.keys()
    # In the order of their hashes, so that the order in which a subject saw them does not matter.
    rows = np.array(sorted(usable, key=pool.dataset.trials.hashes.__getitem__), int)
    return [(pool.dataset.images, rows)], list(pool.duplicates_of_tests.values())


class HsGanGenerator(Estimator[GeneratorOptions, GeneratorSummary]):
    """Images to latents and back. It learns from the extra images, or else the training stimuli."""

    kind = "train-generator"
    network: Autoencoder
    mean: Tensor  # (values,); with `basis`, a Gaussian over the latents
    basis: Tensor  # (components, values)
    seen: Array  # thumbnails of its training images

    def learn(self, data: TrainingData, monitor: Monitor) -> GeneratorSummary:
        """Train the autoencoder (equations 5 and 6), then fit a Gaussian to its latents."""
        options, pool = self.options, data.pool
        has_extra = bool(pool.image_sets) and options.extra_images != 0
        sets, duplicates = pool.extra_images(monitor) if has_extra else _training_stimuli(pool)
        sets = at_most(sets, options.extra_images if has_extra else None)
        # Of the images as they were searched, so that it is never refused for its own dataset.
        self.seen = thumbnails_of(sets)
        images = gather(sets, options.size, self.compute)
        del sets  # their mapped pages would count as memory for the whole of training
        if len(images) < 2:
            remedy = "Give extra images, or test on pictures that training does not show."
            if has_extra:
                remedy = "Give extra images that are not the stimuli, or none at all."
            raise InputError(
                f"The generator has {len(images)} images to train on, once {len(duplicates):,} "
                f"copies of stimuli are left out.\n{remedy}"
            )
        curves = self._train(images, monitor)
        latents = encode(self.network, images[:: 1 + len(images) // MAX_SAMPLE], self.compute)
        self.mean = latents.mean(0)
        axes, spread = principal_axes(latents - self.mean, COMPONENTS)
        self.basis = spread[:, None] * axes
        return GeneratorSummary(
            images=len(images),
            curves=curves,
            trained_on="extra images" if has_extra else "training stimuli",
            copies_left_out=duplicates,
        )

    def _train(self, images: Tensor, monitor: Monitor) -> Curves:
        budget = Budget("Training this generator", SMALLER, self.compute)
        budget.check_weights(lambda: Autoencoder(self.options))
        torch.manual_seed(self.seed)
        self.network = self.compute.place(Autoencoder(self.options))
        vars(self).pop("_in_fast_precision", None)
        monitor.progress(0, "computing frozen features")
        training = budget.check_batches(generator_training(self.network, images, self.compute))
        curves = train(training, self.compute, monitor, self.seed)
        self.network.requires_grad_(False).zero_grad()
        return curves

    @cached_property
    def _in_fast_precision(self) -> Generator:
        return self.compute.freeze(copy.deepcopy(self.network.generator))

    def render(self, latents: Tensor) -> Tensor:
        """Pictures (n, 3, size, size) in the device's fast precision, of latents (n, values)."""
        return self._in_fast_precision(latents.to(self.compute.dtype))

    def count_seen(self, thumbnails: Array) -> int:
        """How many of these images it was trained on, or on a duplicate of."""
        own = self.seen
        if own.shape[1] != RESOLUTION:  # release 0.1 kept smaller ones, so blur both alike
            thumbnails = make_thumbnails(make_thumbnails(thumbnails, own.shape[1]))
            own = make_thumbnails(own)
        return len({seen for _, seen in find_duplicates(own, thumbnails)})

    def refuse_seen(self, thumbnails: Array) -> None:
        if seen := self.count_seen(thumbnails):
            raise InputError(
                f"The generator {self.label} was trained on {seen:,} of these test images, or on "
                "copies of them.\nTrain one for this dataset, which leaves them out."
            )

    def write(self, folder: Path) -> None:
        tensors = {"mean": self.mean, "basis": self.basis, "prints": torch.from_numpy(self.seen)}
        save_model(folder, self.network.state_dict() | tensors, options=self.options.model_dump())

    def read(self, folder: Path) -> None:
        tensors, device = load_tensors(folder), self.compute.device
        self.mean, self.basis = tensors.pop("mean").to(device), tensors.pop("basis").to(device)
        self.seen = tensors.pop("prints").numpy()
        with torch.device("meta"):
            network = Autoencoder(self.options)
        network.load_state_dict(tensors, assign=True)
        self.network = self.compute.place(network).eval().requires_grad_(False)

    @staticmethod
    def describe(options: GeneratorOptions, summary: GeneratorSummary) -> Description:
        backbone = NETWORKS[options.backbone]
        perceptual = "LPIPS" if options.perceptual == "lpips" else f"{backbone} feature"
        departures = [
            *unlike_the_paper("generator", options, "width"),
            "The HS-GAN paper gives no channel counts; ours follow from generator.width.",
            "Self-attention follows the first two doublings only, with keys pooled to 8 x 8.",
            "Latents are standardised. Losses are means, not sums. The learning rate warms up "
            "for at most 50 steps, and Adam's betas are 0.8 and 0.99.",
        ]
        if summary.images != PAPERS_IMAGES:
            departures.append(
                f"The generator saw {summary.images:,} images, not {PAPERS_IMAGES:,} from ImageNet."
            )
        return Description(
            f"The HS-GAN generator (Meng & Yang, 2024) was trained at {options.size} px on "
            f"{summary.images:,} {summary.trained_on}, for {length(options)} with batches of "
            f"{options.batch} and a learning rate of {options.learning_rate:g}, with "
            f"{len(set(options.levels))} levels of {backbone} features, "
            f"{NETWORKS.get(options.semantic, 'no')} semantic features, and pixel, {perceptual} "
            f"and adversarial losses weighted {options.pixel_weight:g}, "
            f"{options.perceptual_weight:g} and {options.adversarial_weight:g}.",
            departures,
        )
