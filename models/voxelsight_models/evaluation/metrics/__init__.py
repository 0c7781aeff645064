"""Metrics, in families that share one pass over each picture, and what they are built from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F

from voxelsight_models.pictures import resize
from voxelsight_models.pretrained import weights
from voxelsight_models.pretrained.backbones import Normalise
from voxelsight_models.training.compute import Compute

Features = list[Tensor]  # each (pictures, ...)
Embed = Callable[[Tensor], Features]  # of pictures (pictures, 3, size, size) in [0, 1]


@dataclass(frozen=True)
class Metric:
    """One measure of how alike pictures and stimuli are."""

    name: str
    label: str
    settings: str
    measure: Callable[[Tensor, Tensor], Tensor]  # of the pictures' and the stimuli's features
    feature: int = 0  # which of its family's features it reads
    # A paired measure gives (pairs,) for matching rows, and a two-way one (pictures, stimuli).
    kind: Literal["paired", "two-way"] = "paired"
    lower_is_better: bool = False


@dataclass(frozen=True)
class Family:
    """Metrics that read the features of one network, or the pixels."""

    network: str | None  # the weights that it needs
    load: Callable[[Compute], Embed]
    metrics: list[Metric]
    batch: int = 32  # pictures that it takes at once


def unit(features: Tensor) -> Tensor:
    """(pictures, values), from (pictures, ...): rows whose dot products are correlations."""
    flat = features.flatten(1)
    return F.normalize(flat - flat.mean(1, True))


def correlation(first: Tensor, second: Tensor) -> Tensor:
    """(pairs,), of matching rows of `unit` features (pairs, values)."""
    return (first * second).sum(1)


def two_way(name: str, label: str, settings: str, feature: int = 0) -> Metric:
    """Identification by the correlation of `unit` features."""
    return Metric(name, label, settings, lambda a, b: a @ b.T, feature, "two-way")


def distance(
    name: str, label: str, resolution: int, features: str = "the pooled features"
) -> Metric:
    """One minus the correlation of `unit` features."""
    settings = f"correlation distance of {features} at {resolution} px"
    return Metric(name, label, settings, lambda a, b: 1 - correlation(a, b), lower_is_better=True)


def pooled(
    network: str,
    resolution: int,
    metric: Metric,
    head: str | None = None,
    colours: tuple[tuple[float, ...], ...] = (),
) -> Family:
    """`metric` of a network's last vector, without the classifier called `head`."""

    def load(compute: Compute) -> Embed:
        trunk = weights.load(network)
        if head:
            setattr(trunk, head, nn.Identity())
        whole = compute.freeze(nn.Sequential(Normalise(*colours), trunk))
        return lambda pictures: [unit(whole(resize(pictures, resolution)))]

    return Family(network, load, [metric])
