"""Frozen ImageNet networks as feature extractors. All take (n, 3, height, width) in [0, 1]."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from voxelsight_models.pictures import resize
from voxelsight_models.pretrained import weights
from voxelsight_models.pretrained.checkpoints import read_checkpoint
from voxelsight_models.training.compute import Compute

MAP_CHANNELS = {"resnet18": (64, 64, 128, 256), "resnet50": (64, 256, 512, 1024)}
SEMANTIC_WIDTH = {"resnet18": 512, "resnet50": 2048, "vgg19": 4096, "none": 0}


class Normalise(nn.Module):
    """Pictures in the units that a network was trained on; by default ImageNet's."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        mean: tuple[float, ...] = (0.485, 0.456, 0.406),
        std: tuple[float, ...] = (0.229, 0.224, 0.225),
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)

    def forward(self, pictures: Tensor) -> Tensor:
        """(n, 3, height, width), in the network's own precision."""
        return ((pictures - self.mean) / self.std).to(self.mean.dtype)


def _fold_batch_norms(module: nn.Module) -> None:
    children = list(module.named_children())
    for (name, child), (next_name, following) in pairwise(children):
        if isinstance(child, nn.Conv2d) and isinstance(following, nn.BatchNorm2d):
            setattr(module, name, fuse_conv_bn_eval(child, following))
            setattr(module, next_name, nn.Identity())
    for _, child in children:
        _fold_batch_norms(child)


class ResNet(nn.Module):
    """A frozen ResNet. `fold` merges its batch norms into their convolutions, for speed."""

    def __init__(self, name: str, fold: bool) -> None:
        super().__init__()
        self.normalise = Normalise()
        self.net: Any = weights.load(name)
        if fold:
            _fold_batch_norms(self.net)

    def forward(self, pictures: Tensor) -> list[Tensor]:
        """The feature maps conv1 and layer1 to layer3, a half to a sixteenth as wide."""
        conv1 = self.net.act1(self.net.bn1(self.net.conv1(self.normalise(pictures))))
        layer1 = self.net.layer1(self.net.maxpool(conv1))
        layer2 = self.net.layer2(layer1)
        return [conv1, layer1, layer2, self.net.layer3(layer2)]

    @contextmanager
    def damped_branches(self, share: float) -> Iterator[None]:
        """Within it, only `share` of a gradient passes back through each residual branch.

        The features are the same. Gradients that take the skips depend less on this one network
        (Wu et al. 2020, "Skip connections matter").
        """

        def damp(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            branch = inputs[0].view_as(inputs[0])
            if branch.requires_grad and torch.is_grad_enabled():
                branch.register_hook(lambda gradient: share * gradient)
            return branch

        with ExitStack() as hooks:
            for block in (*self.net.layer1, *self.net.layer2, *self.net.layer3):
                hooks.enter_context(block.conv1.register_forward_pre_hook(damp))
            yield

    def semantic(self, pictures: Tensor) -> Tensor:
        """(n, channels): layer4, averaged over the picture."""
        layer4: Tensor = self.net.layer4(self(pictures)[-1])
        return layer4.float().mean((2, 3))

    def classify(self, pictures: Tensor) -> Tensor:
        """Probabilities (n, 1000) of ImageNet's classes."""
        logits: Tensor = self.net(self.normalise(resize(pictures, 224)))
        return logits.float().softmax(1)


class Vgg19(nn.Module):
    """HS-GAN's published semantic encoder."""

    def __init__(self) -> None:
        super().__init__()
        net = weights.load("vgg19")
        self.layers = nn.Sequential(Normalise(), net.features, nn.Flatten(), net.classifier[0])

    def semantic(self, pictures: Tensor) -> Tensor:
        """The first fully connected layer."""
        values: Tensor = self.layers(resize(pictures, 224))
        return values.float()


@lru_cache(4)
def resnet(name: str, compute: Compute) -> ResNet:
    """The frozen ResNet `name`, which is loaded once for each device."""
    return compute.freeze(ResNet(name, fold=compute.fast))


def semantic_network(name: str, compute: Compute) -> ResNet | Vgg19:
    """The frozen network whose `semantic` features HS-GAN encodes."""
    return compute.freeze(Vgg19()) if name == "vgg19" else resnet(name, compute)


def feature_distance(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """The mean cosine distance between layer1 to layer3 of two sets of feature maps. Not LPIPS."""
    parts = []
    for a, b in zip(first[1:], second[1:], strict=True):
        a, b = a.permute(0, 2, 3, 1), b.permute(0, 2, 3, 1)  # sums run along memory
        lengths = (a * a).sum(-1).float() * (b * b).sum(-1).float()
        parts.append(1 - ((a * b).sum(-1) * (lengths + 1e-6).rsqrt()).mean())
    return torch.stack(parts).mean()


class Lpips(nn.Module):
    """LPIPS on AlexNet, as features whose squared distance it is."""

    def __init__(self) -> None:
        import lpips  # late, since it imports torchvision, which takes seconds

        super().__init__()
        file = Path(lpips.__file__).parent / "weights/v0.1/alex.pth"
        heads = read_checkpoint(file)
        self.scale = lpips.ScalingLayer()
        self.trunk = weights.load("alexnet").features[:12]
        self.heads = nn.ParameterList(heads[f"lin{i}.model.1.weight"].sqrt() for i in range(5))
        self.requires_grad_(False)

    def forward(self, pictures: Tensor) -> Tensor:
        """(n, features), of pictures (n, 3, height, width) of at least 31 px."""
        x = self.scale(2 * pictures - 1).to(self.heads[0].dtype)
        parts: list[Tensor] = []
        for layer in self.trunk:
            x = layer(x)
            if isinstance(layer, nn.ReLU):
                length = x.float().square().sum(1, keepdim=True).add(1e-12).sqrt()
                parts.append((x / length * self.heads[len(parts)]).flatten(1) / x.shape[-1])
        return torch.cat(parts, 1)
