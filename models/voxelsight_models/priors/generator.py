"""The HS-GAN generator as a prior, with a Gaussian over its latents."""

import torch
from torch import Tensor

from voxelsight.schemas.options import BankOptions
from voxelsight_models.methods.hsgan.stored import StoredGenerator, load_generator
from voxelsight_models.priors import Parts
from voxelsight_models.training.compute import best_compute


class GeneratorPrior:
    def __init__(self, generator: StoredGenerator) -> None:
        self.generator = generator
        self.side, self.free = generator.model.options.size, len(generator.basis)

    def sample(self, rows: range, generator: torch.Generator) -> Tensor:
        return torch.randn(len(rows), self.free, generator=generator).half()

    def render(self, codes: Tensor) -> Tensor:
        return self.generator.render(self.generator.mean + codes.float() @ self.generator.basis)


def open_prior(options: BankOptions, parts: Parts) -> GeneratorPrior:
    return GeneratorPrior(load_generator(parts["generator"][0].path, best_compute()))
