"""The HS-GAN generator as a prior, with a Gaussian over its latents."""

import torch
from torch import Tensor

from voxelsight_models.hsgan.stored import StoredGenerator


class GeneratorPrior:
    def __init__(self, generator: StoredGenerator) -> None:
        self.generator = generator
        self.side, self.free = generator.model.options.size, len(generator.basis)

    def sample(self, rows: range, generator: torch.Generator) -> Tensor:
        return torch.randn(len(rows), self.free, generator=generator).half()

    def render(self, codes: Tensor) -> Tensor:
        return self.generator.render(self.generator.mean + codes.float() @ self.generator.basis)
