"""The hybrid: HS-GAN's answer, refined toward what the encoder lets us expect of the picture.

Matching predicted to measured responses directly also matches the encoder's errors. Instead, the
encoder predicts responses to thousands of images, noise like its held-out errors is added, and a
small network learns from those pairs to give the expected features and layout for a response. What
the encoder cannot tell apart is averaged away there, and so is never painted in.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxelsight.schemas.options import HybridOptions, Schedule
from voxelsight.schemas.steps import Monitor
from voxelsight_models.encoding.encoder import Encoder
from voxelsight_models.methods.hsgan.stored import StoredGenerator
from voxelsight_models.methods.refinement import refine
from voxelsight_models.pictures import resize
from voxelsight_models.pretrained.backbones import resnet
from voxelsight_models.regression import principal_axes
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.loop import Curves, train
from voxelsight_models.training.optimiser_step import Losses, Training

CELLS = 6  # of the feature maps
LAYOUT = 16  # side of the coarse picture
COMPONENTS = 512
SAMPLE = 4000  # images
HIDDEN = 1024
SCHEDULE = Schedule(steps=1200, batch=256, learning_rate=2e-3)
MAX_REPEATS = 64
CONTRAST = 0.95  # the layout is stretched to this share of real pictures' spread
DECODER_SHARE = 0.15


def features_of(pictures: Tensor, options: HybridOptions, compute: Compute) -> Tensor:
    feature_maps = resnet(options.backbone, compute)(resize(pictures, options.input_size))[1:]
    pooled = [
        F.adaptive_avg_pool2d(feature_map, CELLS).flatten(2).mT for feature_map in feature_maps
    ]
    return (torch.cat(pooled, 2).float() + 0.01).sqrt().flatten(1)


def layout_of(pictures: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(pictures, LAYOUT).flatten(1)


class FeatureDecoder(nn.Module):
    """From a response's components to the features and the layout that it leads us to expect."""

    def __init__(self, known: dict[str, Tensor]) -> None:
        """`known` holds the means, spreads and axes that `fit_expectation` measures."""
        super().__init__()
        self.known = nn.ParameterDict(
            {name: nn.Parameter(v, requires_grad=False) for name, v in known.items()}
        )
        inputs, outputs = len(known["signal"]), len(known["axes"]) + 3 * LAYOUT**2
        self.direct = nn.Linear(inputs, outputs)
        self.bent = nn.Sequential(
            nn.Linear(inputs, HIDDEN), nn.GELU(), nn.Dropout(0.3), nn.Linear(HIDDEN, outputs)
        )

    def forward(self, measured: Tensor, precision: Tensor) -> list[Tensor]:
        """Standardised features (n, components) and layout (n, values)."""
        signal = self.known["signal"]  # each component's variance over pictures
        trusted = (
            (measured - self.known["response_mean"]) * signal.sqrt() / (signal + 1 / precision)
        )
        both: Tensor = self.direct(trusted) + self.bent(trusted)
        return list(both.float().split([len(self.known["axes"]), 3 * LAYOUT**2], 1))


@torch.no_grad()
def _describe(
    images: Tensor, encoder: Encoder, options: HybridOptions, compute: Compute, monitor: Monitor
) -> tuple[list[Tensor], dict[str, Tensor]]:
    """Each image's predicted response, principal features and layout, and how those were found.

    Features are too wide to keep for every image, so only a sample's are, to find the axes from.
    """
    is_sample = torch.arange(len(images)) % (1 + len(images) // SAMPLE) == 0
    predicted, layouts = list[Tensor](), list[Tensor]()

    def features(chosen: Tensor) -> Iterator[Tensor]:
        for rows in filter(len, chosen.nonzero()[:, 0].split(compute.batch(images.shape[1]))):
            monitor.progress(sum(map(len, layouts)) / len(images), "predicting responses")
            shown = encoder.appearance(compute.pictures(images[rows]))
            predicted.append(encoder(shown))
            layouts.append(layout_of(shown))
            yield features_of(shown, options, compute)

    sample = torch.cat([part.half() for part in features(is_sample)]).float()
    mean, spread = sample.mean(0), sample.std(0)
    spread += 0.2 * spread.mean()
    axes, sizes = principal_axes(sample.sub_(mean).div_(spread), COMPONENTS)
    scores = [sample @ axes.T]
    del sample
    scores += [(part - mean) / spread @ axes.T for part in features(~is_sample)]
    targets = torch.cat(scores) / sizes.square().mean().sqrt()
    known = {"feature_mean": mean, "feature_spread": spread, "axes": axes}
    return [torch.cat(predicted), targets, torch.cat(layouts)], known


def fit_expectation(
    images: Tensor,
    encoder: Encoder,
    options: HybridOptions,
    compute: Compute,
    monitor: Monitor,
    seed: int,
) -> tuple[FeatureDecoder, Curves]:
    """On `images` (images, side, side, 3) uint8, which hold no test stimulus."""
    (predicted, targets, layouts), known = _describe(images, encoder, options, compute, monitor)
    known |= {
        "layout_mean": layouts.mean(0),
        "response_mean": predicted.mean(0),
        "signal": predicted.var(0),
        "layout_spread": layouts.var(0).mean().sqrt(),
    }
    layouts = (layouts - known["layout_mean"]) / known["layout_spread"]
    torch.manual_seed(seed)
    model = FeatureDecoder(known | {"stretch": torch.ones(())}).to(compute.device)

    def expect(responses: Tensor) -> list[Tensor]:
        precision = encoder.evaluator.precision(
            (math.log(MAX_REPEATS) * torch.rand_like(responses[:, 0]).square()).exp()
        )
        expected: list[Tensor] = model(
            responses + torch.randn_like(responses) * precision.rsqrt(), precision
        )
        return expected

    def losses(responses: Tensor, *wanted: Tensor) -> Losses:
        features, layout = map(F.mse_loss, expect(responses), wanted)
        return {"loss": features + layout, "features": features, "layout": layout}

    training = Training(
        "expectation", model, losses, [predicted, targets, layouts], SCHEDULE, weight_decay=0.1
    )
    curves = train(training, compute, monitor, seed)
    model.requires_grad_(False)
    model.known["stretch"].copy_((CONTRAST / expect(predicted)[1].std()).clamp(1, 3))
    return model, curves


def refine_latents(
    latents: Tensor,
    measured: Tensor,
    precision: Tensor,
    generator: StoredGenerator,
    encoder: Encoder,
    expectation: FeatureDecoder,
    options: HybridOptions,
    monitor: Monitor,
) -> Tensor:
    """Pictures (trials, 3, size, size), starting from the decoder's `latents`."""
    known = expectation.known

    def render(moves: Tensor) -> Tensor:
        return encoder.appearance(generator.render(latents + moves @ generator.basis))

    def standard_layout(pictures: Tensor) -> Tensor:
        layout: Tensor = (layout_of(pictures) - known["layout_mean"]) / known["layout_spread"]
        return layout

    still = latents.new_zeros(len(latents), len(generator.basis))
    features, layout = expectation(measured, precision)
    direction = F.normalize(features @ known["axes"])
    # The decoder learnt from measured responses, so its layout errs differently from ours.
    layout = torch.lerp(known["stretch"] * layout, standard_layout(render(still)), DECODER_SHARE)

    def misfit(pictures: Tensor, shifted: Tensor) -> Tensor:
        seen = (features_of(shifted, options, generator.compute) - known["feature_mean"]) / known[
            "feature_spread"
        ]
        off = (standard_layout(pictures) - layout).square().mean(1)
        return options.layout_weight * off - (F.normalize(seen) * direction).sum(1)

    return render(
        refine(render, misfit, still, options.steps, options.step_size, options.penalty, monitor)
    )
