"""What the ridge encoder sees of a picture."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxelsight.schemas.options import EncoderOptions
from voxelsight_models.pretrained.backbones import MAP_CHANNELS, resnet
from voxelsight_models.training.compute import Compute

CELLS = 8
CHANNELS = 256
MAP_WEIGHTS = (0.5, 0.7, 1.0, 1.0)


class FrozenFeatures(nn.Module):
    """A ResNet's feature maps on one grid, reduced to their principal channels."""

    mean: Tensor
    basis: Tensor

    def __init__(self, options: EncoderOptions, compute: Compute) -> None:
        super().__init__()
        self.options, self.compute = options, compute
        # A bound method is no child module, so the ResNet's weights are not stored with ours.
        self.feature_maps = resnet(options.backbone, compute).forward
        channels = sum(MAP_CHANNELS[options.backbone])
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("basis", torch.zeros(channels, CHANNELS))

    def _pooled(self, feature_maps: list[Tensor]) -> Tensor:
        """(n, cells, channels), compressed by a square root."""
        pooled = [F.adaptive_avg_pool2d(own, CELLS) for own in feature_maps]
        return (torch.cat([own.flatten(2).mT for own in pooled], 2).float() + 0.01).sqrt()

    def fit(self, images: Tensor) -> Tensor:
        """Find the principal channels of (images, height, width, 3) uint8, and give features."""
        sample, resolution = images[:: max(1, len(images) // 1000)], self.options.input_size
        values = self.compute.map(
            lambda pictures: self._pooled(self.feature_maps(pictures)), sample, resolution
        ).flatten(0, 1)
        spreads = values.std(0).split(MAP_CHANNELS[self.options.backbone])
        scales = [
            weight / (spread + 0.1 * spread.mean() + 1e-6) / len(spread) ** 0.5
            for weight, spread in zip(MAP_WEIGHTS, spreads, strict=True)
        ]
        scale, self.mean = torch.cat(scales), values.mean(0)
        values.sub_(self.mean).mul_(scale)
        axes = torch.linalg.eigh(values.T @ values)[1][:, -CHANNELS:]
        self.basis = scale[:, None] * axes
        if len(sample) == len(images):
            return (values @ axes).view(len(images), -1)
        return self.compute.map(self, images, resolution)

    def of_maps(self, feature_maps: list[Tensor]) -> Tensor:
        """(n, cells * channels), of what the ResNet gives for pictures of `input_size`."""
        return ((self._pooled(feature_maps) - self.mean) @ self.basis).flatten(1)

    def forward(self, pictures: Tensor) -> Tensor:
        """(n, cells * channels)."""
        return self.of_maps(self.feature_maps(pictures))
