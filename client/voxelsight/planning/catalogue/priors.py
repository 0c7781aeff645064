"""Every prior that GAN-BVRM can search."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class PriorEntry:
    """A prior, as far as planning must know it."""

    module: str  # its `open_prior` takes a bank's options and inputs, and gives a `Prior`
    label: str  # what reports call it
    weights: tuple[str, ...] = ()
    takes: Literal["images", "generator"] | None = None  # the input of `build-bank` that it needs
    has_classes: bool = False  # it can be kept to some of ImageNet's classes


PRIORS = {
    "biggan": PriorEntry(
        "voxelsight_models.priors.biggan", "BigGAN-deep-128", ("biggan",), has_classes=True
    ),
    "images": PriorEntry("voxelsight_models.priors.library", "a set of images", takes="images"),
    "generator": PriorEntry(
        "voxelsight_models.priors.generator", "the HS-GAN generator", takes="generator"
    ),
}
