"""The paper's encoder: a small convolutional network for each of V1, V2 and V3."""

import torch
from torch import Tensor, nn

from voxelsight.schemas.options import EncoderOptions
from voxelsight_models.regression import correlate
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.optimiser_step import Losses, Training

AREAS = ("V1", "V2", "V3")
CHANNELS = 128


class AreaNetwork(nn.Module):
    """Three convolutions, and a readout whose weights are squared so that none is negative."""

    def __init__(self, area: str, voxels: int, resolution: int) -> None:
        super().__init__()
        kernel = 5 if area == "V3" else 3
        self.features = nn.Sequential(
            nn.Conv2d(3, CHANNELS, 3, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(CHANNELS, CHANNELS, kernel, 2, kernel // 2),
            nn.ReLU(inplace=True),
            nn.Conv2d(CHANNELS, CHANNELS, kernel, 2, kernel // 2),
            nn.ReLU(inplace=True),
            nn.Flatten(),
        )
        self.readout = nn.Linear(CHANNELS * (resolution // 8) ** 2, voxels, bias=False)

    def forward(self, pictures: Tensor) -> Tensor:
        """(n, the area's voxels), of pictures (n, 3, height, width) in [-0.5, 0.5]."""
        features: Tensor = self.features(pictures)
        # Correlation lives in small differences between large sums, which bf16 would round away.
        with torch.autocast(features.device.type, enabled=False):
            return features.float() @ self.readout.weight.square().T


class Etecrm(nn.Module):
    """The end-to-end convolutional regression model: one network for each area."""

    def __init__(self, areas: dict[str, int], resolution: int, compute: Compute) -> None:
        """`areas` gives the number of voxels in each; predictions come in that order."""
        super().__init__()
        self.sizes, self.compute = areas, compute
        self.areas = nn.ModuleDict(
            {name: AreaNetwork(name, n, resolution) for name, n in areas.items()}
        )

    def forward(self, pictures: Tensor) -> Tensor:
        """(n, voxels), of pictures (n, 3, height, width), each stretched to its full range."""
        low, high = pictures.amin((1, 2, 3), True), pictures.amax((1, 2, 3), True)
        scaled = (pictures - low) / (high - low + 1e-6) - 0.5
        with self.compute.autocast():
            return torch.cat([area(scaled) for area in self.areas.values()], 1)


def etecrm_training(
    model: Etecrm,
    train: tuple[Tensor, Tensor],
    validation: tuple[Tensor, Tensor],
    options: EncoderOptions,
    compute: Compute,
) -> Training:
    """On pairs of responses (trials, voxels) and uint8 images."""

    def losses(responses: Tensor, images: Tensor) -> Losses:
        predicted = model(compute.pictures(images))
        # The noise stops the network from shrinking its output to escape the penalty on its mean.
        r = correlate(predicted + torch.randn_like(predicted), responses)
        return {"loss": -r.pow(3).mean() + 1e-4 * predicted.mean()}

    def validate() -> Tensor:
        predicted = compute.map(model, validation[1], options.input_size)
        return -correlate(predicted, validation[0].to(compute.device)).mean()

    data = [compute.hold(part) for part in train]
    return Training(
        "encoder",
        model,
        losses,
        data,
        options,
        1e-6,
        anneal=False,
        validate=validate,
        keep_best=True,
    )
