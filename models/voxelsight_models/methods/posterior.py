"""What one response leaves open about its picture, under the feature decoder's Gaussian model.

The noise counts in full here, and nothing is stretched, so that the spread is an honest one.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from voxelsight_models.methods.features import LAYOUT, Expected, FeatureDecoder

TOLERATED = 1.5  # times the usual squared distance from the mean, beyond which a trial is suspect
NEIGHBOURHOOD = 3  # cells of the layout across which agreement is measured


def locally(values: Tensor) -> Tensor:
    """(n, LAYOUT, LAYOUT): the mean of (n, 3 * LAYOUT**2) over colours and neighbouring cells."""
    maps = values.view(-1, 3, LAYOUT, LAYOUT).mean(1)
    return F.avg_pool2d(maps, NEIGHBOURHOOD, 1, NEIGHBOURHOOD // 2, count_include_pad=False)


class Posterior:
    """Of responses (targets, components), with their precisions.

    It is over weights w (axes,), the noiseless scores divided by their variance. A picture's
    features are then w @ `features`, and its layout is w @ `layouts` plus what is unexplained.
    """

    def __init__(self, decoder: FeatureDecoder, measured: Tensor, precision: Tensor) -> None:
        self.known, scores = decoder.known, decoder.scores(measured)
        variance = self.known["variance"].double()
        spread = variance.sqrt()
        # Targets with as many repeats are of one kind, and share a covariance.
        kinds, self.kind = precision.unique(dim=0, return_inverse=True)
        self.mean, patterns = torch.empty_like(scores), []
        for kind, own in enumerate(kinds):
            inverse = (variance.diag() + decoder.noise(own)).inverse()
            self.mean[self.kind == kind] = scores[self.kind == kind] @ inverse.float()
            # The covariance of w is 1 / variance - inverse. It is factored in the prior's units.
            explained, vectors = torch.linalg.eigh(spread[:, None] * inverse * spread)
            patterns.append((vectors * (1 - explained).clamp_min(0).sqrt()).T / spread)
        self.patterns = torch.stack(patterns).float()  # (kinds, axes, axes), independent rows
        # A wild trial, such as one with an artefact, must not pass for a clear one. As under a
        # Student distribution, its spread widens with its distance.
        distance = (self.mean * scores).mean(1)
        self.widening = (distance / TOLERATED).clamp_min(1)  # (targets,), of the variance

    def samples(self, count: int, seeds: list[int]) -> Expected:
        """`count` for each target in turn, from that target's seed."""
        known, directions, layouts = self.known, [], []
        axes, values = known["layouts"].shape
        for target, seed in enumerate(seeds):
            normal = np.random.default_rng(seed).standard_normal((count, axes + values), np.float32)
            amounts = torch.from_numpy(normal).to(self.mean.device) * self.widening[target].sqrt()
            weights = self.mean[target] + amounts[:, :axes] @ self.patterns[self.kind[target]]
            directions.append(F.normalize(weights @ known["features"]))
            layouts.append(weights @ known["layouts"] + amounts[:, axes:] @ known["unexplained"])
        return Expected(torch.cat(directions), torch.cat(layouts))

    def agreement(self) -> Tensor:
        """(targets, LAYOUT, LAYOUT), from 0 to 1: how far any two samples' layouts agree there.

        It is their correlation about the mean training image, over endless samples.
        """
        layouts, unexplained = self.known["layouts"], self.known["unexplained"]
        shared = locally((self.mean @ layouts).square())
        variance = (self.patterns @ layouts).square().sum(1) + unexplained.square().sum(0)
        own = self.widening[:, None, None] * locally(variance)[self.kind]
        return shared / (shared + own).clamp_min(1e-6)
