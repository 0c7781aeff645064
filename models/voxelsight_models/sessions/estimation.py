"""A session's gain and offset, from its responses alone."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import LowRankMultivariateNormal

from voxelsight_models.sessions.variation import Variation

# The explanations of a session's mean that are tried, as variances.
OFFSETS = [0.0, 1 / 32, 1 / 8, 1 / 4, 1 / 2, 1.0, 2.0]  # as shares of the variance off the axes
# 0 is even over all directions, and 1 is shaped like the trials. Head motion is steeper still.
OFFSET_SHAPES = [0.0, 0.5, 1.0, 1.25, 1.5]
PLAIN_OFFSET = 0.25  # in the directions off the axes, more than content leaves there
LEVELS = [0.0, 0.1, 10.0, 1e4]
# Content is on so many leading axes, with this share of the variance that images drive. It may
# be extreme in a few directions, but over many it is at most as unusual as one image.
CONTENTS = {2: [1.0, 4.0, 16.0], 8: [0.25, 1.0, 4.0], 32: [0.06, 0.25, 1.0], 256: [0.06, 0.25, 1.0]}
TRAIT_CONTENTS = [0.2, 1.0, 5.0]  # or it follows the main traits, with this variance in each
EVIDENCE = 3.0  # the log likelihood that an offset, its shape, a level or content must each add
# Images that share a trait move the mean by a few standard deviations in all, in some direction.
# An offset no longer than that cannot be told from them, and being spread out, it does no harm.
SHORTEST_OFFSET = 3.0
MAX_OWN_GAIN = 4.0  # of a voxel over the median one, lest one that is nearly silent be blown up
CONTENT_SPREAD = 0.15  # of the log standard deviations of voxels, from one set of images to another


def _common_gain(deviations: Tensor, variation: Variation) -> float:
    """The gain of standardised trials less their mean (trials, voxels); 1 unless it is clear.

    Like images narrow only the leading axes, and averaged repeats mostly the other directions.
    A gain scales both, so it is the part of the change on which the two agree.
    """
    freedom = len(deviations) - 1
    coordinates, remainder = variation.split(deviations)
    if not (freedom and len(variation.axes) and deviations.any()):
        return 1.0
    widest = max(1, len(variation.axes) // 8)
    leading = (coordinates.square().sum(0) / variation.variances)[:widest].mean() / freedom
    others = remainder.square().sum() / (variation.rest * variation.other_directions * freedom)
    gain = sorted([float(leading), 1.0, float(others)])[1] ** 0.5
    return gain if abs(math.log(gain)) > 0.1 + 0.8 / freedom**0.5 else 1.0


def estimate_gain(deviations: Tensor, variation: Variation) -> Tensor:
    """Each voxel's gain (voxels,), from standardised trials less their mean (trials, voxels).

    Voxels share one gain, unless their spreads differ by well more than chance and content allow.
    """
    gain = torch.full_like(deviations[0], _common_gain(deviations, variation))
    spread = deviations.square().mean(0).sqrt()
    varying = spread > 1e-3 * spread.median()
    if varying.sum() < 2:
        return gain
    own = (spread[varying] / spread[varying].median()).clamp(1 / MAX_OWN_GAIN, MAX_OWN_GAIN).log()
    freedom = len(deviations) - 1
    # The variance of a log standard deviation, generously: responses have heavy tails.
    expected = CONTENT_SPREAD**2 + 1 / freedom + 4 / freedom**2
    if own.var() > 1.5 * expected:
        gain[varying] *= ((own - own.mean()) * (1 - expected / own.var())).exp()
    return gain


def _contents(variation: Variation) -> tuple[Tensor, Tensor]:
    """The covariances of what a session's images may share. The first is of nothing.

    Each is a diagonal (explanations, axes) and factors (explanations, axes, traits).
    """
    driven, place = variation.driven, torch.arange(len(variation.axes))
    none, no_traits = 0 * driven, 0 * variation.slopes
    contents = [(none, no_traits)]
    for count, shares in CONTENTS.items():
        contents += [(share * driven * (place < count), no_traits) for share in shares]
    contents += [(size * 0.05 * driven, size**0.5 * variation.slopes) for size in TRAIT_CONTENTS]
    diagonals, factors = zip(*contents, strict=True)
    return torch.stack(diagonals).double(), torch.stack(factors).double()


def estimate_offset(mean: Tensor, trials: int, variation: Variation) -> Tensor:
    """The part (voxels,) of a session's standardised mean that its images do not explain.

    mean = offset + content + sampling error, each Gaussian. Content lies on the axes that images
    drive, while an offset reaches every direction. The likeliest variances are found on a grid,
    and the result is the offset's expectation under them: exactly 0 if none is needed.
    """
    if not len(variation.axes):
        return torch.zeros_like(mean)
    coordinates, remainder = (part.double() for part in variation.split(mean))
    variances, rest = variation.variances.double(), variation.rest.double()
    contents, traits = _contents(variation)
    observed = float(remainder.square().sum() / (rest * variation.other_directions))
    grid: list[Sequence[float]] = [
        [share * observed for share in OFFSETS],
        OFFSET_SHAPES,
        LEVELS,
        range(len(contents)),
    ]
    size, shape, level, content = torch.cartesian_prod(*(torch.tensor(g).double() for g in grid)).T

    offset = size[:, None] * rest * (variances / rest) ** shape[:, None]  # (explanations, axes)
    diagonal = offset + contents[content.long()] + variances / trials
    levels = level.sqrt()[:, None, None] * variation.levels  # (explanations, axes, patterns)
    factors = torch.cat([levels, traits[content.long()]], 2)
    elsewhere = rest * (size + 1 / trials)
    likelihood = LowRankMultivariateNormal(0 * coordinates, factors, diagonal).log_prob(coordinates)
    likelihood -= variation.other_directions * (elsewhere.log() + observed * rest / elsewhere) / 2
    likelihood -= EVIDENCE * (size.sign() + shape.sign() + level.sign() + content.sign())
    squared_length = (offset / variances).sum(1) + size * variation.other_directions
    likelihood[(size > 0) & (squared_length < SHORTEST_OFFSET**2)] = -math.inf

    # Content would pass for a steep offset, so that must plainly show off the axes too.
    plain = size >= max(PLAIN_OFFSET, 2 * SHORTEST_OFFSET**2 / variation.other_directions)
    likelihood[~plain & (shape > 1)] = -math.inf

    best = likelihood.argmax()
    covariance = factors[best] @ factors[best].T + diagonal[best].diag()
    of_offset = levels[best] @ levels[best].T + offset[best].diag()
    on_axes = of_offset @ torch.linalg.solve(covariance, coordinates)
    off_axes = remainder * rest * size[best] / elsewhere[best]
    return on_axes.float() @ variation.axes + off_axes.float()
