"""Identification on two of AlexNet's layers, and the correlation on each."""

from torch import Tensor, nn

from voxelsight_models.evaluation.metrics import (
    Embed,
    Family,
    Features,
    Metric,
    correlation,
    two_way,
    unit,
)
from voxelsight_models.pictures import resize
from voxelsight_models.pretrained import weights
from voxelsight_models.pretrained.backbones import Normalise
from voxelsight_models.training.compute import Compute

LAYERS = (
    "conv1", "relu1", "pool1", "conv2", "relu2", "pool2",
    "conv3", "relu3", "conv4", "relu4", "conv5", "relu5", "pool5",
)  # fmt: skip


def _load(compute: Compute) -> Embed:
    layers = compute.freeze(nn.Sequential(Normalise(), *weights.load("alexnet").features))

    def embed(pictures: Tensor) -> Features:
        x, found = layers[0](resize(pictures, 256)), []
        for layer in layers[1:]:
            x = layer(x)
            found.append(unit(x))
        return found

    return embed


FAMILY = Family(
    "alexnet",
    _load,
    [
        two_way("alexnet2", "AlexNet(2)", "two-way by correlation of features.4 at 256 px", 4),
        two_way("alexnet5", "AlexNet(5)", "two-way by correlation of features.11 at 256 px", 11),
        *(
            Metric(f"alexnet_{layer}", f"AlexNet {layer}", "correlation at 256 px", correlation, i)
            for i, layer in enumerate(LAYERS)
        ),
    ],
)
