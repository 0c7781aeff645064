"""BigGAN-deep-128 at truncation 1, as a fast forward pass on the package's weights."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxelsight_models.pretrained import weights
from voxelsight_models.priors import PriorSources
from voxelsight_models.priors.layers import Affine, FusedConv
from voxelsight_models.training import fallbacks
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.memory import is_out_of_memory

NOISE = 128
CLASSES = 1000
RESOLUTION = 128
CHECKED, TOLERANCE = 4, 1e-2  # pictures compared with the package's, and their relative error
SMALL_BLOCKS = 6  # those that take at most 16 x 16 pixels
CPU_PICTURES, QUERIES = 2, 512  # what a CPU's cache holds


def _package() -> Any:
    from pytorch_pretrained_biggan import BigGAN, BigGANConfig

    return BigGAN(BigGANConfig())


ADDRESS = "https://s3.amazonaws.com/models.huggingface.co/biggan/biggan-deep-128-pytorch_model.bin"
WEIGHTS = {"biggan": weights.Publication(ADDRESS, _package)}


def _weight(layer: Any) -> Tensor:
    """A layer's weight with its spectral norm applied."""
    weight: Tensor = layer.weight_orig
    return weight / float(layer.weight_u @ weight.flatten(1) @ layer.weight_v)


class Norms(nn.Module):
    """Every batch norm's scale and shift, which are linear in the condition, in one product."""

    weight: Tensor
    bias: Tensor

    def __init__(self, norms: list[Any]) -> None:
        super().__init__()
        slopes, constants = [], []
        for norm in norms:
            gain, mean = (norm.running_vars[-1] + norm.eps).rsqrt(), norm.running_means[-1]
            if norm.conditional:
                scale, offset, base, shift = _weight(norm.scale).T, _weight(norm.offset).T, gain, 0
            else:
                scale = offset = torch.zeros(2 * NOISE, len(gain))
                base, shift = norm.weight * gain, norm.bias
            slopes += [scale * gain, offset - scale * gain * mean]
            constants += [base, shift - base * mean]
        self.sizes = [len(constant) for constant in constants]
        self.register_buffer("weight", torch.cat(slopes, 1))
        self.register_buffer("bias", torch.cat(constants))

    def forward(self, condition: Tensor) -> list[Affine]:
        """Each norm's scale and shift (n, channels), of conditions (n, 256)."""
        parts = torch.addmm(self.bias, condition, self.weight).split(self.sizes, 1)
        return list(zip(parts[::2], parts[1::2], strict=True))


class ResidualBlock(nn.Module):
    """One of BigGAN-deep's bottleneck blocks: four convolutions and a skip."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        layers = [block.conv_0, block.conv_1, block.conv_2, block.conv_3]
        self.convs = nn.ModuleList(
            FusedConv(_weight(layer), layer.bias.data, double=block.up_sample and i == 1)
            for i, layer in enumerate(layers)
        )

    def forward(self, x: Tensor, norms: Sequence[Affine], last: Affine | None) -> Tensor:
        """With its four `norms`, and the network's `last` if it is the final block."""
        y = self.convs[0](x, before=norms[0], after=norms[1])
        y = self.convs[2](self.convs[1](y, after=norms[2]), after=norms[3])
        result: Tensor = self.convs[3](y, skip=x, after=last)
        return result


def _by_place(feature_map: Tensor) -> Tensor:
    """(n, 1, places, channels), as attention with one head takes it."""
    return feature_map.flatten(2).mT[:, None]


class Attention(nn.Module):
    """BigGAN's self-attention, with keys and values pooled by two."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.query = FusedConv(_weight(layer.snconv1x1_theta))
        self.key = FusedConv(_weight(layer.snconv1x1_phi))
        self.value = FusedConv(_weight(layer.snconv1x1_g))
        self.out = FusedConv(_weight(layer.snconv1x1_o_conv) * layer.gamma)

    def forward(self, x: Tensor) -> Tensor:
        """(n, channels, height, width), of the same."""
        maps = self.query(x), F.max_pool2d(self.key(x), 2), F.max_pool2d(self.value(x), 2)
        query, key, value = map(_by_place, maps)
        if x.is_cuda:
            attended = F.scaled_dot_product_attention(query, key, value, scale=1.0)
        else:  # the CPU's fused attention takes four times as long
            rows = query.split(QUERIES, 2)
            attended = torch.cat([(part @ key.mT).softmax(-1) @ value for part in rows], 2)
        result: Tensor = self.out(attended[:, 0].mT.unflatten(2, x.shape[2:]), skip=x)
        return result


class FastBigGan(nn.Module):
    """Codes (n, 129), noise then the class's number, to pictures (n, 3, 128, 128) in [0, 1]."""

    embeddings: Tensor

    def __init__(
        self, package: Any, device: torch.device, dtype: torch.dtype, exact_blocks: int = 0
    ) -> None:
        """The first `exact_blocks` stay in fp32, and the rest compute in `dtype`."""
        super().__init__()
        generator = package.generator
        blocks = [layer for layer in generator.layers if hasattr(layer, "conv_0")]
        self.attend_before = package.config.attention_layer_position
        self.register_buffer("embeddings", package.embeddings.weight.T.contiguous())
        self.norms = Norms(
            [getattr(b, f"bn_{i}") for b in blocks for i in range(4)] + [generator.bn]
        )
        self.start = nn.Linear(2 * NOISE, generator.gen_z.out_features)
        self.start.load_state_dict(
            {"weight": _weight(generator.gen_z), "bias": generator.gen_z.bias}
        )
        self.blocks = nn.ModuleList(ResidualBlock(block) for block in blocks)
        self.attention = Attention(generator.layers[self.attend_before])
        # Only 3 of the last convolution's 128 outputs are used. Taking its 27 products first, and
        # then adding neighbours, reads the widest tensor once instead of nine times.
        products = _weight(generator.conv_to_rgb)[:3].permute(0, 2, 3, 1).reshape(27, -1, 1, 1)
        gather = F.pad(
            torch.eye(27).view(3, 3, 3, 27).permute(0, 3, 1, 2), (0, 0, 0, 0, 0, 5, 0, 13)
        )
        self.to_rgb = nn.Sequential(
            FusedConv(F.pad(products, (0, 0, 0, 0, 0, 0, 0, 5))),
            FusedConv(gather, F.pad(generator.conv_to_rgb.bias[:3], (0, 13))),
        )
        self.dtype, self.exact_blocks = dtype, exact_blocks
        for part in (self.blocks[exact_blocks:], self.to_rgb):
            part.to(dtype)
        self.attention.to(dtype if exact_blocks <= self.attend_before else torch.float32)
        Compute(device).place(self).requires_grad_(False)

    def _finish(self, x: Tensor, norms: list[Affine]) -> Tensor:
        for i, block in list(enumerate(self.blocks))[SMALL_BLOCKS:]:
            if i == self.exact_blocks:
                x = x.to(self.dtype)
            if i == self.attend_before:
                x = self.attention(x)
            x = block(x, norms[4 * i : 4 * i + 4], norms[-1] if i == len(self.blocks) - 1 else None)
        logits: Tensor = self.to_rgb(x)[:, :3]
        return (2 * logits.float()).sigmoid()  # (tanh + 1) / 2

    def forward(self, codes: Tensor) -> Tensor:
        """Pictures (n, 3, 128, 128), of codes (n, 129)."""
        noise, classes = codes[:, :NOISE].float(), codes[:, NOISE].long()
        condition = torch.cat([noise, self.embeddings[classes]], 1)
        norms = self.norms(condition)
        x = self.start(condition).unflatten(1, (4, 4, -1)).permute(0, 3, 1, 2)
        x = x if self.exact_blocks else x.to(self.dtype)
        for i, block in enumerate(self.blocks[:SMALL_BLOCKS]):
            x = block(x, norms[4 * i : 4 * i + 4], None)
        # The first blocks are mostly weights, which a large batch reads once. The rest are mostly
        # activations, and a CPU's cache holds those of only a few pictures.
        step = len(x) if x.is_cuda else CPU_PICTURES
        parts = [slice(start, start + step) for start in range(0, len(x), step)]
        return torch.cat([self._finish(x[at], [(a[at], b[at]) for a, b in norms]) for at in parts])


def sample_codes(count: int, classes: Sequence[int], generator: torch.Generator) -> Tensor:
    """(count, 129) in fp16: truncated noise, then one of `classes`."""
    noise = nn.init.trunc_normal_(torch.empty(count, NOISE), generator=generator)  # within 2 sigma
    chosen = torch.tensor(classes)[torch.randint(len(classes), (count, 1), generator=generator)]
    return torch.cat([noise, chosen], 1).half()  # whole numbers up to 2,048 are exact


def package_pass(package: Any, codes: Tensor) -> Tensor:
    """The package's own pictures, in [-1, 1]."""
    classes = F.one_hot(codes[:, NOISE].long(), CLASSES).float()
    pictures: Tensor = package(codes[:, :NOISE].float(), classes, 1.0)
    return pictures


def relative_error(fast: Tensor, expected: Tensor) -> float:
    """Of our pictures in [0, 1], against the package's in [-1, 1]."""
    return float((2 * fast.cpu() - 1 - expected.cpu()).norm() / expected.norm())


@dataclass(frozen=True)
class Variant:
    """One way to run `FastBigGan`."""

    name: str
    dtype: torch.dtype
    exact_blocks: int = 0
    triton: bool = False


def variants(compute: Compute) -> list[Variant]:
    """Those that suit the device, fastest first."""
    found = []
    if compute.cuda:
        # On older cards, Triton compiles the kernel to no tensor-core instruction.
        if torch.cuda.get_device_capability(compute.device) >= (8, 0):
            found.append(Variant("BigGAN's Triton kernel", torch.float16, triton=True))
        found.append(Variant("BigGAN in fp16", torch.float16))
    elif compute.dtype == torch.bfloat16:  # whose rounding the early blocks would amplify too much
        found.append(Variant("BigGAN in bf16", torch.bfloat16, exact_blocks=8))
    return [*found, Variant("BigGAN with folded norms", torch.float32)]


class CheckedBigGan:
    """BigGAN by the fastest variant that gives the package's pictures, or else by the package."""

    def __init__(self, package: Any, compute: Compute) -> None:
        self.package, self.compute = package, compute
        self.codes = sample_codes(CHECKED, range(CLASSES), torch.Generator().manual_seed(0))
        self.expected = package_pass(package, self.codes)  # on the CPU, in fp32
        if not self.expected.isfinite().all():
            raise weights.MissingWeights(
                "These BigGAN weights give pictures that are not finite, even in full precision.\n"
                "Replace them with `voxelsight weights add biggan FILE`."
            )
        self.built: dict[Variant, FastBigGan] = {}
        self.failures: dict[Variant, str] = {}
        self.on_device: nn.Module | None = None

    def build(self, variant: Variant) -> tuple[FastBigGan, float]:
        """The variant and its relative error. Raises `Disagreement` if that is too large."""
        network = FastBigGan(self.package, self.compute.device, variant.dtype, variant.exact_blocks)
        for layer in network.modules():
            if isinstance(layer, FusedConv):
                layer.triton = variant.triton
        # A GPU's kernels are chosen and tiled by the batch, so the check has a real one's size.
        copies = max(1, self.compute.batch(RESOLUTION) // CHECKED) if self.compute.cuda else 1
        pictures = network(self.codes.repeat(copies, 1).to(self.compute.device))
        error = relative_error(pictures, self.expected.repeat(copies, 1, 1, 1))
        if not error < TOLERANCE:
            raise fallbacks.Disagreement(f"its pictures differ from the package's by {error:.3g}")
        return network, error

    def _run(self, variant: Variant, codes: Tensor) -> Tensor:
        if variant not in self.built:
            self.built = {variant: self.build(variant)[0]}
        pictures: Tensor = self.built[variant](codes)
        if pictures.isnan().any():  # fp16 can overflow on codes that the check did not draw
            raise fallbacks.Disagreement("it gave pictures that are not finite")
        return pictures

    def __call__(self, codes: Tensor) -> Tensor:
        """Pictures (n, 3, 128, 128) in [0, 1], of codes (n, 129) on the device."""
        for variant in variants(self.compute):
            if variant not in self.failures and fallbacks.may_use(variant.name):
                try:
                    return self._run(variant, codes)
                except Exception as error:  # Triton needs a C compiler, for one
                    if is_out_of_memory(error):  # slower variants take more; smaller batches help
                        raise
                    self.failures[variant], self.built = fallbacks.describe(error), {}
            if variant in self.failures:  # perhaps in an earlier job, and this one must say so too
                fallbacks.fall_back(variant.name, self.failures[variant])
        return self.by_the_package(codes)

    def by_the_package(self, codes: Tensor) -> Tensor:
        """Pictures in [0, 1] by the last resort, the package's own pass."""
        if self.on_device is None:  # a copy, since variants are built from the one on the CPU
            self.on_device = copy.deepcopy(self.package).to(self.compute.device)
        return (package_pass(self.on_device, codes) + 1) / 2


@lru_cache(1)
def load_biggan(compute: Compute) -> CheckedBigGan:
    """BigGAN with its published weights, which is loaded once."""
    return CheckedBigGan(weights.load("biggan"), compute)


class BigGanPrior:
    """BigGAN as a prior, over all of ImageNet's classes or some."""

    resolution = RESOLUTION
    free = NOISE

    def __init__(self, compute: Compute, classes: Sequence[int] | None = None) -> None:
        self.network, self.classes = load_biggan(compute), classes or range(CLASSES)
        self.batch = compute.batch(self.resolution)

    def sample(self, rows: range, generator: torch.Generator) -> Tensor:
        return sample_codes(len(rows), self.classes, generator)

    def render(self, codes: Tensor) -> Tensor:
        return torch.cat([self.network(part) for part in codes.split(self.batch)])


def open_prior(sources: PriorSources) -> BigGanPrior:
    """BigGAN, kept to the bank's classes."""
    return BigGanPrior(sources.compute, sources.options.classes)
