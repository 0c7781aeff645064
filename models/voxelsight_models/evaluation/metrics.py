"""Every metric, in families that share one pass over each picture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxelsight_models import weights
from voxelsight_models.backbones import Lpips, Normalise
from voxelsight_models.compute import Compute, resize
from voxelsight_models.evaluation import judge, pixels

Features = list[Tensor]
Embed = Callable[[Tensor], Features]
MINDEYE_SIDE = 425
CLIP_COLOURS = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
ALEXNET_LAYERS = (
    "conv1", "relu1", "pool1", "conv2", "relu2", "pool2",
    "conv3", "relu3", "conv4", "relu4", "conv5", "relu5", "pool5",
)  # fmt: skip


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    settings: str
    measure: Callable[[Tensor, Tensor], Tensor]  # of the pictures' and the stimuli's features
    feature: int = 0
    # A paired measure takes matching rows. A two-way one gives a similarity for every pair.
    kind: Literal["paired", "two-way"] = "paired"


@dataclass(frozen=True)
class Family:
    network: str | None  # the weights that it needs
    load: Callable[[Compute], Embed]
    metrics: list[Metric]
    batch: int = 32


def _unit(features: Tensor) -> Tensor:
    """Rows whose dot products are correlations."""
    flat = features.flatten(1)
    return F.normalize(flat - flat.mean(1, True))


def _all_pairs(first: Tensor, second: Tensor) -> Tensor:
    return first @ second.T


def _correlation(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(1)


def _two_way(name: str, label: str, settings: str, feature: int = 0) -> Metric:
    return Metric(name, label, settings, _all_pairs, feature, "two-way")


def _at_mindeye_size(
    measure: Callable[[Tensor, Tensor], Tensor],
) -> Callable[[Tensor, Tensor], Tensor]:
    def resized(first: Tensor, second: Tensor) -> Tensor:
        parts = zip(first.split(4), second.split(4), strict=True)
        return torch.cat(
            [measure(resize(a, MINDEYE_SIDE), resize(b, MINDEYE_SIDE)) for a, b in parts]
        )

    return resized


def pixel_family(size: int, stimulus_side: int) -> Family:
    small = min(size, stimulus_side)
    window = "grey, Gaussian window of 11 px with sigma 1.5"
    metrics = [
        Metric(
            "pixel_correlation", "Pixel correlation", f"RGB at {small} px", pixels.pixel_correlation
        ),
        Metric("mse", "MSE", f"RGB in [0, 1] at {small} px; lower is better", pixels.mse),
        Metric("ssim", "SSIM", f"{window}, at {size} px", pixels.ssim, 1),
        Metric(
            "ssim_two_way",
            "Two-way by SSIM",
            f"{window}, at {size} px",
            pixels.ssim_matrix,
            1,
            "two-way",
        ),
        Metric(
            "histogram_similarity",
            "Histogram similarity",
            f"{pixels.HISTOGRAM_BINS} grey bins at {size} px, without those empty in both",
            pixels.histogram_similarity,
            1,
        ),
        Metric(
            "mutual_information",
            "Mutual information",
            f"nats, {pixels.INFORMATION_BINS} grey bins at {size} px",
            pixels.mutual_information,
            1,
        ),
        Metric(
            "pixcorr_425",
            "PixCorr (MindEye2)",
            f"RGB at 425 px, from stimuli of {stimulus_side} px",
            _at_mindeye_size(pixels.pixel_correlation),
            2,
        ),
        Metric(
            "ssim_425",
            "SSIM (MindEye2)",
            f"{window}, at 425 px, from stimuli of {stimulus_side} px",
            _at_mindeye_size(pixels.ssim),
            2,
        ),
    ]
    return Family(
        None, lambda _: lambda p: [resize(p, small), resize(p, size), p], metrics, batch=256
    )


def _judge(compute: Compute) -> Embed:
    return lambda pictures: [_unit(t) for t in judge.judge(compute)(resize(pictures, judge.SIDE))]


def _lpips(compute: Compute) -> Embed:
    network = compute.freeze(Lpips())
    return lambda pictures: [network(resize(pictures, 128))]


def _alexnet(compute: Compute) -> Embed:
    layers = compute.freeze(nn.Sequential(Normalise(), *weights.load("alexnet").features))

    def embed(pictures: Tensor) -> Features:
        x, found = layers[0](resize(pictures, 256)), []
        for layer in layers[1:]:
            x = layer(x)
            found.append(_unit(x))
        return found

    return embed


def _pooled(
    name: str, side: int, head: str | None, colours: tuple[tuple[float, ...], ...] = ()
) -> Callable[[Compute], Embed]:
    """A network's last vector, without the classifier called `head`."""

    def load(compute: Compute) -> Embed:
        network = weights.load(name)
        if head:
            setattr(network, head, nn.Identity())
        whole = compute.freeze(nn.Sequential(Normalise(*colours), network))
        return lambda pictures: [_unit(whole(resize(pictures, side)))]

    return load


def _distance(name: str, label: str, side: int) -> Metric:
    settings = f"correlation distance of the pooled features at {side} px; lower is better"
    return Metric(name, label, settings, lambda a, b: 1 - _correlation(a, b))


TOKENS = "correlation of DINOv2 ViT-S/14's normalised patch tokens at 112 px"
JUDGE = Family(
    "dinov2",
    _judge,
    [
        _two_way("judged_two_way", "Judged two-way", f"{TOKENS}, block 6"),
        _two_way("judged_two_way_last", "Judged two-way, last block", f"{TOKENS}, block 12", 1),
    ],
)
OPT_IN = {
    "lpips": Family(
        "alexnet",
        _lpips,
        [
            Metric(
                "lpips",
                "LPIPS",
                "AlexNet, version 0.1, at 128 px; lower is better",
                lambda a, b: (a - b).square().sum(1),
            ),
            Metric(
                "lpips_two_way",
                "Two-way by LPIPS",
                "AlexNet, version 0.1, at 128 px",
                lambda a, b: 2 * a @ b.T - b.square().sum(1),
                kind="two-way",
            ),
        ],
    ),
    "alexnet": Family(
        "alexnet",
        _alexnet,
        [
            _two_way("alexnet2", "AlexNet(2)", "two-way by correlation of features.4 at 256 px", 4),
            _two_way(
                "alexnet5", "AlexNet(5)", "two-way by correlation of features.11 at 256 px", 11
            ),
            *(
                Metric(
                    f"alexnet_{layer}", f"AlexNet {layer}", "correlation at 256 px", _correlation, i
                )
                for i, layer in enumerate(ALEXNET_LAYERS)
            ),
        ],
    ),
    "inception": Family(
        "inception",
        _pooled("inception", 342, "fc"),
        [
            _two_way(
                "inception",
                "Inception",
                "two-way by correlation of Inception v3's pooled features at 342 px",
            )
        ],
    ),
    "clip": Family(
        "clip",
        _pooled("clip", 224, None, CLIP_COLOURS),
        [
            _two_way(
                "clip", "CLIP", "two-way by correlation of ViT-L/14's image embedding at 224 px"
            )
        ],
    ),
    "efficientnet": Family(
        "efficientnet",
        _pooled("efficientnet", 255, "classifier"),
        [_distance("efficientnet", "EfficientNet-B1", 255)],
    ),
    "swav": Family("swav", _pooled("swav", 224, None), [_distance("swav", "SwAV", 224)]),
}
