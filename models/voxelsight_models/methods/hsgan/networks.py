"""HS-GAN's networks. Equation and figure numbers are the paper's.

A latent joins the hierarchical vectors from the shallowest level up, then the semantic one.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxelsight.schemas.options import DecoderOptions, GeneratorOptions
from voxelsight_models.pretrained.backbones import MAP_CHANNELS, SEMANTIC_WIDTH


def levels_of(options: GeneratorOptions) -> list[int]:
    return sorted(set(options.levels))


class LevelEncoder(nn.Module):
    """Figure 3a: one frozen tap to one vector."""

    def __init__(self, channels: int, level: int, options: GeneratorOptions) -> None:
        super().__init__()
        width = options.width * min(level, 3)
        self.cells = options.cells
        self.convolve = nn.Sequential(
            nn.Conv2d(channels, width, 3, 2 if level < 3 else 1, 1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
        )
        self.project = nn.Linear(width * options.cells**2, options.latent)

    def forward(self, feature_map: Tensor) -> Tensor:
        pooled = F.adaptive_avg_pool2d(self.convolve(feature_map), self.cells)
        vector: Tensor = self.project(pooled.flatten(1))
        return vector


class ImageEncoder(nn.Module):
    """Frozen taps and semantic features to a latent whose values have unit variance."""

    def __init__(self, options: GeneratorOptions) -> None:
        super().__init__()
        self.levels = levels_of(options)
        channels = MAP_CHANNELS[options.backbone]
        self.blocks = nn.ModuleList(LevelEncoder(channels[n - 1], n, options) for n in self.levels)
        self.hierarchical = options.latent * len(self.levels)
        self.width = self.hierarchical + SEMANTIC_WIDTH[options.semantic]
        self.standardise = nn.BatchNorm1d(self.width, eps=1e-3, affine=False)

    def forward(self, feature_maps: list[Tensor], semantic: Tensor) -> Tensor:
        vectors = [
            block(feature_maps[n - 1]).float()
            for n, block in zip(self.levels, self.blocks, strict=True)
        ]
        latents: Tensor = self.standardise(torch.cat([*vectors, semantic], 1))
        return latents


class SelfAttention(nn.Module):
    """Equation 1, with d_k = 1. Keys and values are pooled to an 8 x 8 grid."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(channels, 16), nn.Linear(channels, 16)
        self.value = nn.Linear(channels, channels)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        places = x.flatten(2).mT  # (n, places, channels)
        pooled = F.avg_pool2d(x, max(1, x.shape[-1] // 8)).flatten(2).mT
        weights = (self.query(places) @ self.key(pooled).mT).softmax(-1, dtype=x.dtype)
        attended: Tensor = weights @ (self.value(pooled) * self.gate)
        return x + attended.mT.unflatten(2, x.shape[2:])


class Generator(nn.Module):
    """Figure 4: the deepest vectors start a map, and each doubling is joined by the next level."""

    def __init__(self, options: GeneratorOptions) -> None:
        super().__init__()
        width, self.size = options.width, options.size
        levels = levels_of(options)
        # Level 4 is next to the semantic vector in a latent, so one slice holds both.
        self.slices = {
            n: slice(i * options.latent, (i + 1) * options.latent) for i, n in enumerate(levels)
        }
        deepest = options.latent * len(set(levels) - {4})
        top = options.latent * (4 in levels) + SEMANTIC_WIDTH[options.semantic]
        if top:
            self.slices[4] = slice(deepest, deepest + top)
        joined = {4: 4 * width, 3: width, 2: max(4, width // 4), 1: 4}
        made = {4: 4 * width, 3: 2 * width, 2: width, 1: max(16, width // 2)}
        self.maps, self.doublings = nn.ModuleDict(), nn.ModuleDict()
        channels = 0
        for level in (4, 3, 2, 1):
            if part := self.slices.get(level):
                side = self.size >> level
                self.maps[str(level)] = nn.Linear(part.stop - part.start, joined[level] * side**2)
                channels += joined[level]
            if channels:
                self.doublings[str(level)] = nn.Sequential(
                    nn.ConvTranspose2d(channels, made[level], 4, 2, 1, bias=False),
                    nn.BatchNorm2d(made[level]),
                    nn.ReLU(inplace=True),
                    SelfAttention(made[level])
                    if options.attention and level > 2
                    else nn.Identity(),
                )
                channels = made[level]
        self.to_rgb = nn.Conv2d(channels, 3, 3, padding=1)

    def forward(self, latents: Tensor) -> Tensor:
        """Pictures (n, 3, size, size) in [0, 1]."""
        maps: list[Tensor] = []
        for name, double in self.doublings.items():
            if name in self.maps:
                side = self.size >> int(name)
                values = self.maps[name](latents[:, self.slices[int(name)]])
                maps.append(values.unflatten(1, (side, side, -1)).permute(0, 3, 1, 2))
            maps = [double(torch.cat(maps, 1))]
        logits: Tensor = self.to_rgb(maps[0])
        return logits.float().sigmoid()


class PatchDiscriminator(nn.Sequential):
    """A logit for each 16-pixel patch."""

    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Conv2d(3, width, 4, 2, 1),  # sees 4 pixels
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(width, 2 * width, 3, 2, 1),  # 8
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(2 * width, 1, 3, 1, 1),  # 16
        )


class Autoencoder(nn.Module):
    """All that stage 1 trains."""

    def __init__(self, options: GeneratorOptions) -> None:
        super().__init__()
        self.options = options
        self.encoder = ImageEncoder(options)
        self.generator = Generator(options)
        self.discriminator = PatchDiscriminator(options.width)


class ResidualMlp(nn.Module):
    """Figure 5."""

    def __init__(self, voxels: int, outputs: int, options: DecoderOptions) -> None:
        super().__init__()

        def layer(inputs: int) -> nn.Module:
            linear = nn.Linear(inputs, options.hidden)
            return nn.Sequential(
                linear, nn.LayerNorm(options.hidden), nn.GELU(), nn.Dropout(options.dropout)
            )

        self.first = layer(voxels)
        self.blocks = nn.ModuleList(layer(options.hidden) for _ in range(options.blocks))
        self.last = nn.Linear(options.hidden, outputs)

    def forward(self, responses: Tensor) -> Tensor:
        x = self.first(responses)
        for block in self.blocks:
            x = x + block(x)
        vectors: Tensor = self.last(x)
        return vectors


class Decoder(nn.Module):
    """All voxels give the hierarchical vectors, and the higher areas' give the semantic one."""

    higher: Tensor

    def __init__(
        self, voxels: int, higher: Tensor, encoder: ImageEncoder, options: DecoderOptions
    ) -> None:
        super().__init__()
        self.register_buffer("higher", higher)
        semantic = encoder.width - encoder.hierarchical
        shapes = {
            "hierarchical": (voxels, encoder.hierarchical),
            "semantic": (len(higher), semantic),
        }
        self.branches = nn.ModuleDict()
        for name, (inputs, outputs) in shapes.items():
            if outputs and options.model == "ridge":
                self.branches[name] = nn.Linear(inputs, outputs)
            elif outputs:
                self.branches[name] = ResidualMlp(inputs, outputs, options)

    def inputs(self, branch: str, responses: Tensor) -> Tensor:
        return responses[:, self.higher] if branch == "semantic" else responses

    def forward(self, responses: Tensor) -> Tensor:
        parts = [branch(self.inputs(name, responses)) for name, branch in self.branches.items()]
        return torch.cat(parts, 1).float()
