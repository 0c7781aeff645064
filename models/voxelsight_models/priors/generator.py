"""The HS-GAN generator as a prior, with a Gaussian over its latents."""

import torch
from torch import Tensor

from voxelsight_models.methods.hsgan.generator import HsGanGenerator
from voxelsight_models.priors import PriorSources


class GeneratorPrior:
    """A code is a latent's standard scores on the principal axes of real images' latents."""

    def __init__(self, generator: HsGanGenerator) -> None:
        self.generator = generator
        self.resolution, self.free = generator.options.size, len(generator.basis)

    def sample(self, rows: range, generator: torch.Generator) -> Tensor:
        return torch.randn(len(rows), self.free, generator=generator).half()

    def render(self, codes: Tensor) -> Tensor:
        return self.generator.render(self.generator.mean + codes.float() @ self.generator.basis)


def open_prior(sources: PriorSources) -> GeneratorPrior:
    """The bank's HS-GAN generator."""
    assert sources.generator
    return GeneratorPrior(sources.generator)
