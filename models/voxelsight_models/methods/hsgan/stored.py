"""Trained HS-GAN models, as they are kept and loaded."""

import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import torch
from torch import Tensor

from voxelsight.schemas.options import DecoderOptions, GeneratorOptions
from voxelsight_data.dataset import Array
from voxelsight_data.duplicates import find_duplicates
from voxelsight_data.thumbnails import RESOLUTION, make_thumbnails
from voxelsight_models.methods.hsgan.networks import Autoencoder, Decoder, Generator
from voxelsight_models.storage import load_facts, load_tensors, save_model
from voxelsight_models.training.compute import Compute


@dataclass(frozen=True)
class StoredGenerator:
    model: Autoencoder
    mean: Tensor  # with `basis` (components, values), a Gaussian over the latents
    basis: Tensor
    thumbnails: Tensor  # of its training images
    compute: Compute

    @cached_property
    def _cast(self) -> Generator:
        return self.compute.freeze(copy.deepcopy(self.model.generator))

    def render(self, latents: Tensor) -> Tensor:
        """In the device's fast precision. `model.generator` is the exact one."""
        pictures: Tensor = self._cast(latents.to(self.compute.dtype))
        return pictures

    def count_seen(self, thumbnails: Array) -> int:
        """How many of these images it was trained on, or on a duplicate of."""
        own = self.thumbnails.numpy()
        if own.shape[1] != RESOLUTION:  # release 0.1 kept smaller ones, so blur both alike
            thumbnails = make_thumbnails(make_thumbnails(thumbnails, own.shape[1]))
            own = make_thumbnails(own)
        return len({seen for _, seen in find_duplicates(own, thumbnails)})

    def save(self, folder: Path) -> None:
        tensors = self.model.state_dict() | {
            "mean": self.mean,
            "basis": self.basis,
            "prints": self.thumbnails,
        }
        save_model(folder, tensors, options=self.model.options.model_dump())


@lru_cache(2)
def load_generator(folder: Path, compute: Compute) -> StoredGenerator:
    tensors = load_tensors(folder)
    mean, basis = (tensors.pop(name).to(compute.device) for name in ("mean", "basis"))
    thumbnails = tensors.pop("prints")
    with torch.device("meta"):
        model = Autoencoder(GeneratorOptions(**load_facts(folder)["options"]))
    model.load_state_dict(tensors, assign=True)
    return StoredGenerator(
        compute.place(model).eval().requires_grad_(False), mean, basis, thumbnails, compute
    )


@dataclass(frozen=True)
class StoredDecoder:
    network: Decoder
    centre: Tensor  # the mean latent of the training stimuli
    gain: float

    def __call__(self, responses: Tensor) -> Tensor:
        latents: Tensor = self.network(responses.to(self.centre.device))
        return self.centre + self.gain * (latents - self.centre)

    def save(self, folder: Path, voxels: int, options: DecoderOptions) -> None:
        tensors = self.network.state_dict() | {"centre": self.centre}
        save_model(folder, tensors, options=options.model_dump(), voxels=voxels, gain=self.gain)


@lru_cache(2)
def load_decoder(folder: Path, generator: Path, compute: Compute) -> StoredDecoder:
    facts, tensors = load_facts(folder), load_tensors(folder)
    centre, encoder = tensors.pop("centre"), load_generator(generator, compute).model.encoder
    with torch.device("meta"):
        network = Decoder(
            facts["voxels"], tensors["higher"], encoder, DecoderOptions(**facts["options"])
        )
    network.load_state_dict(tensors, assign=True)
    return StoredDecoder(
        compute.place(network).eval().requires_grad_(False),
        centre.to(compute.device),
        facts["gain"],
    )
