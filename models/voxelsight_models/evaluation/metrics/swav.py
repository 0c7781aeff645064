"""The distance in SwAV's ResNet-50, as in MindEye2."""

from typing import Any

from torch import nn

from voxelsight_models.evaluation.metrics import (
    distance,
    pooled,
)
from voxelsight_models.pretrained import weights

ADDRESS = "https://dl.fbaipublicfiles.com/deepcluster/swav_800ep_pretrain.pth.tar"


def _build() -> Any:
    import torchvision

    network = torchvision.models.resnet50()
    network.fc = nn.Identity()
    return network


def _trunk(state: weights.State, _: Any) -> weights.State:
    state = {key.removeprefix("module."): value for key, value in state.items()}
    return {k: v for k, v in state.items() if not k.startswith(("projection_head", "prototypes"))}


WEIGHTS = {"swav": weights.Publication(ADDRESS, _build, _trunk)}
FAMILY = pooled("swav", 224, distance("swav", "SwAV", 224))
