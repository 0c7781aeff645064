"""The feature decoder: the features and the coarse layout to expect of a picture, given a response.

Matching predicted to measured responses directly also matches the encoder's errors. Instead, the
encoder predicts responses to thousands of images, noise like its held-out errors is added, and a
small network learns from those pairs to give the expected features and layout for a response. What
the encoder cannot tell apart is averaged away there, and so is never painted in.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxelsight.schemas.options import HybridOptions, Schedule
from voxelsight.schemas.steps import Monitor
from voxelsight_models.encoding.model import EncodingModel
from voxelsight_models.pictures import resize
from voxelsight_models.pretrained.backbones import resnet
from voxelsight_models.regression import principal_axes
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.loop import Curves, train
from voxelsight_models.training.optimiser_step import Losses, Training

CELLS = 6  # across a feature map
LAYOUT = 16  # pixels across the coarse picture
COMPONENTS = 512  # of the features
MAX_SAMPLE = 4000  # images that those are found from
HIDDEN = 1024
SCHEDULE = Schedule(steps=1200, batch=256, learning_rate=2e-3)
MAX_REPEATS = 64  # training adds the noise of a mean over 1 to so many trials
CONTRAST = 0.95  # the layout is stretched to this share of real pictures' spread


def features_of(pictures: Tensor, options: HybridOptions, compute: Compute) -> Tensor:
    """(n, cells * channels): the backbone's layer1 to layer3 on one grid, compressed by a root."""
    feature_maps = resnet(options.backbone, compute)(resize(pictures, options.input_size))[1:]
    pooled = [F.adaptive_avg_pool2d(own, CELLS).flatten(2).mT for own in feature_maps]
    return (torch.cat(pooled, 2).float() + 0.01).sqrt().flatten(1)


def layout_of(pictures: Tensor) -> Tensor:
    """(n, 3 * LAYOUT**2): the pictures at a very low resolution."""
    return F.adaptive_avg_pool2d(pictures, LAYOUT).flatten(1)


class FeatureDecoder(nn.Module):
    """From a response's components to the features and the layout that it leads us to expect."""

    def __init__(self, known: dict[str, Tensor]) -> None:
        """`known` holds the means, spreads and axes that `fit_feature_decoder` measures."""
        super().__init__()
        self.known = nn.ParameterDict(
            {name: nn.Parameter(value, requires_grad=False) for name, value in known.items()}
        )
        self.sizes = [len(known["axes"]), 3 * LAYOUT**2]
        inputs, outputs = len(known["signal"]), sum(self.sizes)
        self.direct = nn.Linear(inputs, outputs)
        self.bent = nn.Sequential(
            nn.Linear(inputs, HIDDEN), nn.GELU(), nn.Dropout(0.3), nn.Linear(HIDDEN, outputs)
        )

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "FeatureDecoder":
        """The decoder whose `state_dict` that is."""
        known = {
            name.removeprefix("known."): value
            for name, value in tensors.items()
            if name.startswith("known.")
        }
        decoder = cls(known)
        decoder.load_state_dict(tensors)
        return decoder.eval().requires_grad_(False)

    def forward(self, measured: Tensor, precision: Tensor) -> tuple[Tensor, Tensor]:
        """Principal features (n, components) and layout (n, values), both standardised."""
        signal = self.known["signal"]  # each component's variance over pictures
        centred = measured - self.known["response_mean"]
        trusted = centred * signal.sqrt() / (signal + 1 / precision)
        features, layout = (self.direct(trusted) + self.bent(trusted)).float().split(self.sizes, 1)
        return features, layout

    def targets(self, measured: Tensor, precision: Tensor) -> tuple[Tensor, Tensor]:
        """What a picture should match: its standard features' direction, and its layout."""
        features, layout = self(measured, precision)
        return F.normalize(features @ self.known["axes"]), self.known["stretch"] * layout

    def standard_features(self, features: Tensor) -> Tensor:
        """What `features_of` gives, as standard scores."""
        return (features - self.known["feature_mean"]) / self.known["feature_spread"]

    def standard_layout(self, layout: Tensor) -> Tensor:
        """What `layout_of` gives, as standard scores."""
        return (layout - self.known["layout_mean"]) / self.known["layout_spread"]


@dataclass(frozen=True)
class _Examples:
    """What the decoder learns from, with a row for each image."""

    responses: Tensor  # (images, components), as the encoder predicts them
    features: Tensor  # (images, components), on their principal axes
    layouts: Tensor  # (images, values)
    known: dict[str, Tensor]  # the features' mean, spread and axes


@torch.no_grad()
def _examples(
    images: Tensor, encoder: EncodingModel, options: HybridOptions, monitor: Monitor
) -> _Examples:
    """Features are too wide to keep for every image, so the axes come from a sample's."""
    compute = encoder.compute
    is_sample = torch.arange(len(images)) % (1 + len(images) // MAX_SAMPLE) == 0
    responses, layouts = list[Tensor](), list[Tensor]()

    def features(chosen: Tensor) -> Iterator[Tensor]:
        for rows in filter(len, chosen.nonzero()[:, 0].split(compute.batch(images.shape[1]))):
            monitor.progress(sum(map(len, layouts)) / len(images), "predicting responses")
            shown = encoder.appearance(compute.pictures(images[rows]))
            responses.append(encoder(shown))
            layouts.append(layout_of(shown))
            yield features_of(shown, options, compute)

    sample = torch.cat([part.half() for part in features(is_sample)]).float()
    mean, spread = sample.mean(0), sample.std(0)
    spread += 0.2 * spread.mean()
    axes, sizes = principal_axes(sample.sub_(mean).div_(spread), COMPONENTS)
    scores = [sample @ axes.T]
    del sample
    scores += [(part - mean) / spread @ axes.T for part in features(~is_sample)]
    return _Examples(
        torch.cat(responses),
        torch.cat(scores) / sizes.square().mean().sqrt(),
        torch.cat(layouts),
        {"feature_mean": mean, "feature_spread": spread, "axes": axes},
    )


def fit_feature_decoder(
    images: Tensor, encoder: EncodingModel, options: HybridOptions, monitor: Monitor, seed: int
) -> tuple[FeatureDecoder, Curves]:
    """On `images` (images, resolution, resolution, 3) uint8, which hold no test stimulus."""
    examples = _examples(images, encoder, options, monitor)
    known = examples.known | {
        "layout_mean": examples.layouts.mean(0),
        "response_mean": examples.responses.mean(0),
        "signal": examples.responses.var(0),
        "layout_spread": examples.layouts.var(0).mean().sqrt(),
        "stretch": torch.ones(()),
    }
    torch.manual_seed(seed)
    decoder = FeatureDecoder(known).to(encoder.compute.device)

    def decode_noisy(responses: Tensor) -> tuple[Tensor, Tensor]:
        repeats = (math.log(MAX_REPEATS) * torch.rand_like(responses[:, 0]).square()).exp()
        precision = encoder.noise.precision(repeats)
        return decoder(responses + torch.randn_like(responses) * precision.rsqrt(), precision)

    def losses(responses: Tensor, true_features: Tensor, true_layout: Tensor) -> Losses:
        features, layout = decode_noisy(responses)
        terms = {
            "features": F.mse_loss(features, true_features),
            "layout": F.mse_loss(layout, true_layout),
        }
        return {"loss": terms["features"] + terms["layout"], **terms}

    data = [examples.responses, examples.features, decoder.standard_layout(examples.layouts)]
    training = Training("expectation", decoder, losses, data, SCHEDULE, weight_decay=0.1)
    curves = train(training, encoder.compute, monitor, seed)
    decoder.requires_grad_(False)
    _, layouts = decode_noisy(examples.responses)
    decoder.known["stretch"].copy_((CONTRAST / layouts.std()).clamp(1, 3))
    return decoder, curves
