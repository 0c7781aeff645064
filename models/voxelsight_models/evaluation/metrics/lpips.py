"""LPIPS (Zhang et al. 2018)."""

from torch import Tensor

from voxelsight_models.evaluation.metrics import Embed, Family, Metric
from voxelsight_models.pictures import resize
from voxelsight_models.pretrained.backbones import Lpips
from voxelsight_models.training.compute import Compute

SETTINGS = "AlexNet, version 0.1, at 128 px"


def _load(compute: Compute) -> Embed:
    network = compute.freeze(Lpips())
    return lambda pictures: [network(resize(pictures, 128))]


def _nearness(first: Tensor, second: Tensor) -> Tensor:
    """Minus the squared distance, without the term that is the same along each row."""
    return 2 * first @ second.T - second.square().sum(1)


FAMILY = Family(
    "alexnet",
    _load,
    [
        Metric(
            "lpips", "LPIPS", SETTINGS, lambda a, b: (a - b).square().sum(1), lower_is_better=True
        ),
        Metric("lpips_two_way", "Two-way by LPIPS", SETTINGS, _nearness, kind="two-way"),
    ],
)
