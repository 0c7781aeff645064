"""HS-GAN as a method: its second stage decodes responses into the frozen generator's latents."""

from pathlib import Path

import torch
from torch import Tensor

from voxelsight.schemas.options import DecoderOptions, Schedule
from voxelsight.schemas.regions import HIGHER
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries.models import DecoderSummary
from voxelsight_data.dataset import Array
from voxelsight_models.methods.hsgan.generator import HsGanGenerator
from voxelsight_models.methods.hsgan.networks import Decoder
from voxelsight_models.methods.hsgan.stages import decoder_training, encode, fit_ridge_decoder
from voxelsight_models.methods.method import Method
from voxelsight_models.pictures import to_uint8
from voxelsight_models.reconstruction import Reconstruction, Targets
from voxelsight_models.report.wording import Description, length, unlike_the_paper
from voxelsight_models.storage import load_tensors, save_model
from voxelsight_models.training.compute import in_even_batches
from voxelsight_models.training.footprint import Budget
from voxelsight_models.training.loop import Curves, train
from voxelsight_models.training_data import TrainingData

RESTORED_SPREAD = 0.8  # of the true latents'; regression shrinks toward the mean, which looks grey
SMALLER = "Lower `decoder.hidden`, `decoder.blocks` or `decoder.batch`."


class HsGan(Method[DecoderOptions, DecoderSummary]):
    """HS-GAN (Meng and Yang 2024): responses to latents, and latents to a picture.

    Its options are those of `decoder` and `generator`. Give `generator=` a fitted one to share it.
    """

    kind = "train-decoder"
    decoder: Decoder
    centre: Tensor  # (values,), the mean latent of the training stimuli

    @property
    def generator(self) -> HsGanGenerator:
        return self.dependency("generator", HsGanGenerator)

    def learn(self, data: TrainingData, monitor: Monitor) -> DecoderSummary:
        """Train the decoder through the frozen generator (equation 10)."""
        fitted, autoencoder = self.adopt(data), self.generator.network
        self.generator.refuse_seen(data.pool.test_thumbnails)
        higher = sorted({column for area in HIGHER for column in data.areas.get(area, [])})
        semantic_columns = torch.tensor(higher or range(data.voxels))

        def build() -> Decoder:
            return Decoder(data.voxels, semantic_columns, autoencoder.encoder, self.options)

        budget = Budget("Training this decoder", SMALLER, self.compute)
        if self.options.model == "neural":
            budget.check_weights(build)
        torch.manual_seed(self.seed)
        self.decoder = self.compute.place(build())

        monitor.progress(0, "computing frozen features")
        pairs = data.train.averaged()
        latents = encode(autoencoder, data.images(pairs, autoencoder.options.size), self.compute)
        curves: Curves = {}
        if self.options.model == "ridge":
            fit_ridge_decoder(self.decoder, pairs.responses.to(self.compute.device), latents)
        else:
            curves = self._train(data, budget, monitor)
        self.decoder.eval().requires_grad_(False).zero_grad()
        self.centre = latents.mean(0)
        gain = self._gain(latents, data.validation.responses)
        return DecoderSummary(**dict(fitted), gain=gain, higher_voxels=len(higher), curves=curves)

    def _train(self, data: TrainingData, budget: Budget, monitor: Monitor) -> Curves:
        size = self.generator.options.size
        training = decoder_training(
            self.decoder,
            self.generator.network,
            (data.train.responses, data.images(data.train, size)),
            (data.validation.responses, data.images(data.validation, size)),
            self.options,
            self.compute,
        )
        return train(budget.check_batches(training), self.compute, monitor, self.seed)

    def _gain(self, true_latents: Tensor, held_out: Tensor) -> float:
        """The stretch that undoes most of the shrinkage of `held_out` responses' latents."""
        if self.options.gain != "auto":
            return self.options.gain
        decoded = self.decoder(held_out.to(self.compute.device))
        wanted = RESTORED_SPREAD * (true_latents - self.centre).std()
        return float((wanted / (decoded - self.centre).std().clamp_min(1e-6)).clamp(1, 3))

    def decode(self, responses: Tensor) -> Tensor:
        """Latents (trials, values), of scaled responses (trials, voxels)."""
        latents = self.decoder(responses.to(self.compute.device))
        return self.centre + self.summary.gain * (latents - self.centre)

    def _render(self, latents: Tensor) -> Tensor:
        return to_uint8(self.generator.network.generator(latents))

    def draw(self, targets: Targets, monitor: Monitor) -> Reconstruction:
        """Decode each target's latent, and render it."""

        def pictures(responses: Tensor) -> Tensor:
            return self._render(self.decode(responses))

        return Reconstruction(torch.cat([*in_even_batches(pictures, 8, targets.responses)]))

    def reconstruct_from_true_latents(self, images: Array) -> Tensor:
        latents = encode(self.generator.network, images, self.compute)
        return torch.cat([self._render(batch) for batch in latents.split(16)])

    def write(self, folder: Path) -> None:
        save_model(
            folder,
            self.decoder.state_dict() | {"centre": self.centre},
            options=self.options.model_dump(),
            voxels=self.summary.voxels,
            gain=self.summary.gain,
        )

    def read(self, folder: Path) -> None:
        tensors, image_encoder = load_tensors(folder), self.generator.network.encoder
        self.centre = tensors.pop("centre").to(self.compute.device)
        with torch.device("meta"):
            decoder = Decoder(self.summary.voxels, tensors["higher"], image_encoder, self.options)
        decoder.load_state_dict(tensors, assign=True)
        self.decoder = self.compute.place(decoder).eval().requires_grad_(False)

    @staticmethod
    def describe(options: DecoderOptions, summary: DecoderSummary) -> Description:
        mapped = (
            f"mapped {summary.voxels:,} voxels to its latents, which were stretched from their "
            f"mean by {summary.gain:.2f}."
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
