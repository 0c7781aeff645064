"""From a fitted network to an encoding model: choose voxels, scale them, and model their noise."""

import math
from dataclasses import dataclass

from scipy.stats import norm
from torch import Tensor
from torch.nn import functional as F

from voxelsight.schemas.errors import VoxelsightError
from voxelsight.schemas.options import EncoderOptions
from voxelsight_models.encoding.fitting import FittedNetwork
from voxelsight_models.encoding.noise import NoiseModel, uniform_noise, whitened_noise
from voxelsight_models.regression import correlate

AUTO_THRESHOLD = {"mse": 0.27, "whitened": 0.1}
FEW_STIMULI = 100


@dataclass(frozen=True)
class Calibrated:
    """components = the network's outputs @ weight + bias."""

    weight: Tensor  # (outputs, components)
    bias: Tensor  # (components,)
    noise: NoiseModel
    threshold: float  # the r above which voxels were kept
    held_out_r: Tensor  # (covered,)


def beats_chance(predicted: Tensor, responses: Tensor) -> bool:
    """Whether predictions (stimuli, voxels) match at p < 0.01, together or in one voxel."""
    stimuli, voxels = responses.shape
    predicted = F.normalize(predicted - predicted.mean(0), dim=0)
    responses = F.normalize(responses - responses.mean(0), dim=0)
    matches = predicted @ responses.T
    # Cross-validation uses each pair of stimuli twice, which can double the variance under chance.
    together = matches.trace() / (2 * matches.square().sum() / (stimuli - 1)).sqrt()
    best = (predicted * responses).sum(0).max() * math.sqrt(stimuli / 2)
    return bool(together > norm.isf(0.005) or best > norm.isf(0.005 / voxels))


def _explains_too_little(cause: str, r: Tensor, stimuli: int) -> VoxelsightError:
    few = "That is few stimuli, which may be the only cause. " if stimuli < FEW_STIMULI else ""
    return VoxelsightError(
        f"The encoder explains too little: {cause} (best r {float(r.max()):.2f}, over "
        f"{stimuli:,} stimuli).\n{few}"
        "Check with `voxelsight inspect` that each trial is paired with its image. "
        "The methods ridge and hsgan need no encoder."
    )


def calibrate(fit: FittedNetwork, options: EncoderOptions) -> Calibrated:
    """Keep the voxels whose r is above the threshold, with a scale and a bias for each."""
    chosen = fit.held_out if options.select_on == "held-out" else fit.fitted
    predicted, responses = chosen.predicted, chosen.pairs.responses[:, fit.covered]
    r = correlate(predicted, responses)
    threshold = options.threshold
    if threshold == "auto":
        threshold = AUTO_THRESHOLD[options.evaluator]
    kept = (r > threshold).nonzero()[:, 0]
    if not len(kept):
        raise _explains_too_little(f"no voxel has r above {threshold:g}", r, len(predicted))
    held_out = fit.held_out.predicted, fit.held_out.pairs.responses[:, fit.covered]
    if not beats_chance(*held_out):
        cause = "its held-out predictions are no better than chance"
        raise _explains_too_little(cause, r, len(predicted))
    held_out_r = correlate(*held_out)
    del held_out

    predicted, responses = predicted[:, kept], responses[:, kept]
    scale = r[kept] * responses.std(0) / predicted.std(0).clamp_min(1e-12)  # least squares
    bias = responses.mean(0) - scale * predicted.mean(0)
    if options.evaluator == "mse":
        noise = uniform_noise(fit.covered[kept])
    else:
        residuals = responses.sub_(predicted.mul_(scale)).sub_(bias)  # in place: they are large
        del predicted
        fitted = fit.fitted.predicted[:, kept].mul_(scale)
        noise = whitened_noise(
            fit.covered[kept], fitted, residuals, chosen.pairs.repeats, options.model_error
        )
        del fitted, residuals, responses
    weight = fit.readout(kept, lambda weights: noise.project(weights * scale))
    bias = noise.project(bias) - fit.centre @ weight
    return Calibrated(weight, bias, noise, threshold, held_out_r)
