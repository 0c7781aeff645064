"""HS-GAN's networks. Equation and figure numbers are the paper's.

A latent joins the hierarchical vectors from the shallowest level up, then the semantic one.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxelsight.schemas.options import DecoderOptions, GeneratorOptions
from voxelsight_models.pretrained.backbones import MAP_CHANNELS, SEMANTIC_WIDTH


def levels_of(options: GeneratorOptions) -> list[int]:
    """The hierarchical levels in use, from the shallowest."""
    return sorted(set(options.levels))


class LevelEncoder(nn.Module):
    """Figure 3a: one frozen feature map to one vector."""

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
        """(n, latent), of (n, channels, height, width)."""
        pooled = F.adaptive_avg_pool2d(self.convolve(feature_map), self.cells)
        vector: Tensor = self.project(pooled.flatten(1))
        return vector


class ImageEncoder(nn.Module):
    """Frozen feature maps and semantic features to a latent whose values have unit variance."""

    def __init__(self, options: GeneratorOptions) -> None:
        super().__init__()
        self.levels = levels_of(options)
        channels = MAP_CHANNELS[options.backbone]
        self.blocks = nn.ModuleList(LevelEncoder(channels[n - 1], n, options) for n in self.levels)
        self.hierarchical = options.latent * len(self.levels)
        self.width = self.hierarchical + SEMANTIC_WIDTH[options.semantic]
        self.standardise = nn.BatchNorm1d(self.width, eps=1e-3, affine=False)

    def forward(self, feature_maps: list[Tensor], semantic: Tensor) -> Tensor:
        """Latents (n, values), of the backbone's four maps and semantic features (n, features)."""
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
        """(n, channels, height, width), of the same."""
        places = x.flatten(2).mT  # (n, places, channels)
        pooled = F.avg_pool2d(x, max(1, x.shape[-1] // 8)).flatten(2).mT
        weights = (self.query(places) @ self.key(pooled).mT).softmax(-1, dtype=x.dtype)
        attended: Tensor = weights @ (self.value(pooled) * self.gate)
        return x + attended.mT.unflatten(2, x.shape[2:])


def _vector_widths(options: GeneratorOptions) -> dict[int, int]:
    """How many of a latent's values each level of the generator reads, in the latent's order.

    The semantic vector goes in with level 4's, which it follows in the latent.
    """
    widths = dict.fromkeys(levels_of(options), options.latent)
    if options.semantic != "none":
        widths[4] = widths.get(4, 0) + SEMANTIC_WIDTH[options.semantic]
    return widths


class Generator(nn.Module):
    """Figure 4: the deepest vectors start a map, and each doubling is joined by the next level."""

    def __init__(self, options: GeneratorOptions) -> None:
        super().__init__()
        width, self.size, self.widths = options.width, options.size, _vector_widths(options)
        joined = {4: 4 * width, 3: width, 2: max(4, width // 4), 1: 4}  # channels of a level's map
        doubled = {4: 4 * width, 3: 2 * width, 2: width, 1: max(16, width // 2)}  # and after it
        self.maps, self.doublings = nn.ModuleDict(), nn.ModuleDict()
        channels = 0
        for level in range(max(self.widths), 0, -1):
            if level in self.widths:
                cells = (self.size // 2**level) ** 2
                self.maps[str(level)] = nn.Linear(self.widths[level], joined[level] * cells)
                channels += joined[level]
            attends = options.attention and level > 2
            self.doublings[str(level)] = nn.Sequential(
                nn.ConvTranspose2d(channels, doubled[level], 4, 2, 1, bias=False),
                nn.BatchNorm2d(doubled[level]),
                nn.ReLU(inplace=True),
                SelfAttention(doubled[level]) if attends else nn.Identity(),
            )
            channels = doubled[level]
        self.to_rgb = nn.Conv2d(channels, 3, 3, padding=1)

    def _map(self, level: int, vector: Tensor) -> Tensor:
        """(n, channels, size / 2^level, size / 2^level), of that level's vector (n, values)."""
        across = self.size // 2**level
        return self.maps[str(level)](vector).unflatten(1, (across, across, -1)).permute(0, 3, 1, 2)

    def forward(self, latents: Tensor) -> Tensor:
        """Pictures (n, 3, size, size) in [0, 1], of latents (n, values)."""
        vectors = dict(zip(self.widths, latents.split([*self.widths.values()], 1), strict=True))
        deepest = max(vectors)
        x = self._map(deepest, vectors[deepest])
        for level in range(deepest, 0, -1):
            if level in vectors and level != deepest:
                x = torch.cat([x, self._map(level, vectors[level])], 1)
            x = self.doublings[str(level)](x)  # (n, channels, 2 * height, 2 * width)
        return self.to_rgb(x).float().sigmoid()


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
        """(trials, outputs), of (trials, voxels)."""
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
        """The columns of `responses` (trials, voxels) that a branch reads."""
        return responses[:, self.higher] if branch == "semantic" else responses

    def forward(self, responses: Tensor) -> Tensor:
        """Latents (trials, values), of scaled responses (trials, voxels)."""
        parts = [branch(self.inputs(name, responses)) for name, branch in self.branches.items()]
        return torch.cat(parts, 1).float()
