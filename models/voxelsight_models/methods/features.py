"""The features and the coarse layout to expect of a picture, given a response.

Matching predicted to measured responses directly also matches the encoder's errors. Instead, let P
be the encoder's predictions for many images, and N the covariance of a response r's noise. Then any
property f of the images has the expected value

    mean(f) + cov(f, P) (cov(P) + N)^-1 (r - mean(P)).

What the encoder cannot tell apart averages away there, and so is never painted in.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from voxelsight.schemas.options import MatchingOptions
from voxelsight.schemas.steps import Monitor
from voxelsight_data.dataset import Array
from voxelsight_models.encoding.model import EncodingModel
from voxelsight_models.image_pool import ImageRows, at_most, thumbnails_of
from voxelsight_models.pictures import resize, to_uint8
from voxelsight_models.pretrained.backbones import resnet
from voxelsight_models.regression import principal_axes
from voxelsight_models.training.compute import Compute, gather

CELLS = 6  # across a feature map
LAYOUT = 16  # pixels across the coarse picture
MAX_AXES = 512  # of the predicted responses
EXAMPLES = 3000  # fewer images are made up to so many with mirrored and cropped views
MAX_IMAGES = 4000
COLUMNS = 4096  # of the features, which are in full precision at once
MAX_VIEWS = 12  # of one image
SMALLEST_CROP = 0.6  # of an image's width
NOISE_SHARE = 0.5  # of N. Part of a residual is image content that the encoder misses, not noise
EVENNESS = 0.35  # weak directions of the expected features are raised by this power of their size
CONTRAST = 0.8  # the layout is stretched to this share of real pictures' spread


def _pooled(feature_maps: list[Tensor]) -> Tensor:
    pooled = [F.adaptive_avg_pool2d(own, CELLS).flatten(2).mT for own in feature_maps[1:]]
    return (torch.cat(pooled, 2).float() + 0.01).sqrt().flatten(1)


def features_of(pictures: Tensor, options: MatchingOptions, compute: Compute) -> Tensor:
    """(n, cells * channels): the backbone's layer1 to layer3 on one grid, compressed by a root."""
    return _pooled(resnet(options.backbone, compute)(resize(pictures, options.input_size)))


def layout_of(pictures: Tensor) -> Tensor:
    """(n, 3 * LAYOUT**2): the pictures at a very low resolution."""
    return F.adaptive_avg_pool2d(pictures, LAYOUT).flatten(1)


@dataclass(frozen=True)
class Expected:
    """What some targets' pictures should match, as standard scores."""

    direction: Tensor  # (targets, features), of unit length
    layout: Tensor  # (targets, values)


@dataclass(frozen=True)
class FeatureDecoder:
    """From a response's components to the features and the layout that it leads us to expect.

    `known` holds the mean and the spread of the features and of the layout, `response_mean`, the
    predictions' principal `axes` with their `variance`, and each axis's covariance with the
    standardised `features` (axes, features) and `layouts` (axes, values). The rows of `unexplained`
    (values, values) are independent patterns of the layout that no prediction tells of.
    """

    known: dict[str, Tensor]

    def scores(self, measured: Tensor) -> Tensor:
        """(targets, axes), of responses (targets, components)."""
        return (measured - self.known["response_mean"]) @ self.known["axes"].T

    def noise(self, precision: Tensor) -> Tensor:
        """The covariance (axes, axes) of a response's noise, of its precision (components,)."""
        return self.known["axes"] / precision @ self.known["axes"].T

    def expected(self, measured: Tensor, precision: Tensor) -> Expected:
        """Of responses (targets, components), and their precisions."""
        known = self.known
        scores = self.scores(measured)
        features, layouts = torch.empty_like(scores), torch.empty_like(scores)
        for own in precision.unique(dim=0):  # targets with as many repeats share one solve
            noise = self.noise(own)
            inverse = (known["variance"].diag() + NOISE_SHARE * noise).inverse()
            readout = inverse @ known["layouts"]
            spread = (readout * ((known["variance"].diag() + noise) @ readout)).sum(0).mean().sqrt()
            rows = (precision == own).all(1)
            features[rows] = (scores @ inverse)[rows]
            layouts[rows] = features[rows] * (CONTRAST / spread).clamp(1, 3)
        return Expected(F.normalize(features @ known["features"]), layouts @ known["layouts"])

    def standard_features(self, features: Tensor) -> Tensor:
        """What `features_of` gives, as standard scores."""
        return (features - self.known["feature_mean"]) / self.known["feature_spread"]

    def standard_layout(self, pictures: Tensor) -> Tensor:
        """The pictures' layout (n, values), as standard scores."""
        return (layout_of(pictures) - self.known["layout_mean"]) / self.known["layout_spread"]

    def layout_pictures(self, layout: Tensor) -> Tensor:
        """(n, 3, LAYOUT, LAYOUT), of standard scores (n, values). They may leave [0, 1]."""
        values = self.known["layout_mean"] + layout * self.known["layout_spread"]
        return values.view(-1, 3, LAYOUT, LAYOUT)


def _view(pictures: Tensor, number: int, generator: torch.Generator) -> Tensor:
    """The pictures mirrored for view 1. Later ones are random crops, mirrored every other time."""
    if number % 2:
        pictures = pictures.flip(3)
    if number == 1:
        return pictures
    scale = torch.empty(len(pictures), 1, 1).uniform_(SMALLEST_CROP, 1, generator=generator)
    offset = (2 * torch.rand(len(pictures), 2, 1, generator=generator) - 1) * (1 - scale)
    transform = torch.cat([scale * torch.eye(2), offset], 2).to(pictures.device)
    grid = F.affine_grid(transform, list(pictures.shape), align_corners=False)
    return F.grid_sample(pictures, grid, padding_mode="border", align_corners=False)


def with_views(images: Tensor, compute: Compute, seed: int) -> Tensor:
    """`images` (images, height, width, 3) uint8, and then as many views of them as help.

    What all the images share, such as a frame or a fixation mark, stays in its place.
    """
    is_fixed = (images.amax(0) == images.amin(0)).all(2, keepdim=True)
    generator, every = torch.Generator().manual_seed(seed), [images]
    for number in range(1, min(MAX_VIEWS, round(EXAMPLES / len(images)))):
        for pictures in compute.batches(images, images.shape[1]):
            view = to_uint8(_view(pictures, number, generator))
            every.append(torch.where(is_fixed, images[0], view))
    return torch.cat(every)


def _evened(covariance: Tensor, total: Tensor) -> Tensor:
    """`covariance` (axes, features), with its weak directions raised toward its strong ones.

    A few directions, such as busy against plain, would otherwise take over every picture. `total`
    is the variance (axes,) of measured responses.
    """
    scaled = covariance / total.sqrt()[:, None]
    values, vectors = torch.linalg.eigh(scaled @ scaled.T)
    gains = ((values.clamp_min(0) / values[-1]).sqrt() + 0.02) ** -EVENNESS
    return total.sqrt()[:, None] * (vectors * gains) @ vectors.T @ scaled


def _look_at(
    images: Tensor, encoder: EncodingModel, options: MatchingOptions, monitor: Monitor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each image's predicted responses, its features in half precision, and its layout."""
    responses: list[Tensor] = []
    features, layouts = [], []
    for pictures in encoder.compute.batches(images, images.shape[1]):
        monitor.progress(sum(map(len, responses)) / len(images), "predicting responses")
        shown = encoder.appearance(pictures)
        predicted, maps = encoder.with_feature_maps(shown, options.backbone, options.input_size)
        responses.append(predicted)
        features.append(_pooled(maps).half())
        layouts.append(layout_of(shown))
    return torch.cat(responses), torch.cat(features), torch.cat(layouts)


@torch.no_grad()
def fit_feature_decoder(
    images: Tensor, encoder: EncodingModel, options: MatchingOptions, monitor: Monitor
) -> FeatureDecoder:
    """On `images` (images, resolution, resolution, 3) uint8, which hold no test stimulus."""
    responses, features, layout = _look_at(images, encoder, options, monitor)
    centred = responses - responses.mean(0)
    axes, spread = principal_axes(centred, MAX_AXES)
    scores = centred @ axes.T  # (images, axes)

    def covariance_with(values: Tensor) -> Tensor:
        return scores.T @ (values - values.mean(0)) / len(images)

    parts = features.split(COLUMNS, 1)
    feature_spread = torch.cat([part.float().std(0, correction=0) for part in parts])
    feature_spread += feature_spread.mean()  # or features that hardly vary would count most
    covariance = torch.cat([covariance_with(part.float()) for part in parts], 1) / feature_spread
    layout_spread = layout.var(0).mean().sqrt()
    standard = (layout - layout.mean(0)) / layout_spread
    layouts = covariance_with(standard)
    unexplained = standard - scores / spread.square() @ layouts
    values, vectors = torch.linalg.eigh(unexplained.T @ unexplained / len(images))
    return FeatureDecoder(
        {
            "response_mean": responses.mean(0),
            "axes": axes,
            "variance": spread.square(),
            "features": _evened(covariance, spread.square() + 1),
            "layouts": layouts,
            "unexplained": (vectors * values.clamp_min(0).sqrt()).T,
            "feature_mean": torch.cat([part.float().mean(0) for part in parts]),
            "feature_spread": feature_spread,
            "layout_mean": layout.mean(0),
            "layout_spread": layout_spread,
        }
    )


def learn_from(
    sets: ImageRows, encoder: EncodingModel, options: MatchingOptions, seed: int, monitor: Monitor
) -> tuple[FeatureDecoder, Array, int]:
    """A decoder from some of those images, their thumbnails, and how many views it had of them."""
    sets, compute = at_most(sets, MAX_IMAGES), encoder.compute
    resolution = max(options.input_size, encoder.options.input_size)
    views = with_views(gather(sets, resolution, compute), compute, seed)
    return fit_feature_decoder(views, encoder, options, monitor), thumbnails_of(sets), len(views)
