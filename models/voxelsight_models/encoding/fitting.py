"""Fitting an encoder to a subject: predict, calibrate, choose voxels, build the evaluator."""

import math
from dataclasses import dataclass, field

import torch
from scipy.stats import norm
from torch import Tensor

from voxelsight.schemas.errors import VoxelsightError
from voxelsight.schemas.options import EncoderOptions
from voxelsight.schemas.steps import Monitor, Summary
from voxelsight_models.encoding import etecrm, ridge
from voxelsight_models.encoding.appearance import Appearance
from voxelsight_models.encoding.encoder import Encoder
from voxelsight_models.encoding.noise import mse_evaluator, whitened_evaluator
from voxelsight_models.regression import correlate
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.footprint import Budget
from voxelsight_models.training.loop import Curves, train
from voxelsight_models.training_data import Pairs, TrainingData

AUTO_THRESHOLD = {"mse": 0.27, "whitened": 0.1}


@dataclass(frozen=True)
class Fit:
    """A fitted network. The tensors grow with the voxels, so they are on the host."""

    network: ridge.FrozenFeatures | etecrm.Etecrm
    readout: list[Tensor]  # (the network's outputs, covered), in pieces of voxels
    covered: Tensor  # the voxels that it predicts
    fitted: tuple[Tensor, Pairs]  # predictions (stimuli, covered) for stimuli that it was fitted to
    held_out: tuple[Tensor, Pairs]  # and for stimuli that it was not
    curves: Curves = field(default_factory=dict)


def fit_ridge(
    subject: TrainingData, options: EncoderOptions, compute: Compute, monitor: Monitor
) -> Fit:
    pairs = subject.both.averaged()
    images = subject.images(pairs, options.input_size)
    network = compute.place(ridge.FrozenFeatures(options, compute))
    network.fit(images)
    features = compute.map(network, images, options.input_size)
    size = ridge.voxels_at_once(len(features), subject.voxels, compute)
    readout, fitted, held_out = ridge.fit_in_pieces(features, pairs.responses, size, monitor)
    covered = torch.arange(subject.voxels)
    return Fit(network, readout, covered, (fitted, pairs), (held_out, pairs.first(len(held_out))))


def fit_etecrm(
    subject: TrainingData, options: EncoderOptions, compute: Compute, monitor: Monitor, seed: int
) -> Fit:
    areas: dict[str, list[int]] = {}
    for name in etecrm.AREAS:  # regions may overlap, and a voxel is predicted once
        if own := set(subject.areas.get(name, [])).difference(*areas.values()):
            areas[name] = sorted(own)
    areas = areas or {"all": list(range(subject.voxels))}
    covered = torch.tensor([column for columns in areas.values() for column in columns])
    sizes = {name: len(columns) for name, columns in areas.items()}
    smaller = "Lower `encoder.input_size` or `encoder.batch`, or choose fewer `regions`."
    budget = Budget("Training this encoder", smaller, compute)
    budget.check_weights(lambda: etecrm.Etecrm(sizes, options.input_size, compute))
    torch.manual_seed(seed)
    network = compute.place(etecrm.Etecrm(sizes, options.input_size, compute))
    sides = subject.train.averaged(), subject.validation.averaged()
    data = [
        (pairs.responses[:, covered], subject.images(pairs, options.input_size)) for pairs in sides
    ]
    training = etecrm.etecrm_training(network, data[0], data[1], options, compute)
    curves = train(budget.check_batches(training), compute, monitor, seed)
    fitted, held_out = (
        compute.map(network, images, options.input_size).cpu() for _, images in data
    )
    readout = [torch.eye(len(covered))]
    return Fit(network, readout, covered, (fitted, sides[0]), (held_out, sides[1]), curves)


def beats_chance(predicted: Tensor, responses: Tensor) -> bool:
    """Whether predictions (stimuli, voxels) match at p < 0.01, together or in one voxel."""
    stimuli, voxels = responses.shape
    first, second = (
        torch.nn.functional.normalize(x - x.mean(0), dim=0) for x in (predicted, responses)
    )
    matches = first @ second.T
    # Cross-validation uses each pair of stimuli twice, which can double the variance under chance.
    together = matches.trace() / (2 * matches.square().sum() / (stimuli - 1)).sqrt()
    best = (first * second).sum(0).max() * math.sqrt(stimuli / 2)
    return bool(together > norm.isf(0.005) or best > norm.isf(0.005 / voxels))


def fit_encoder(
    subject: TrainingData, options: EncoderOptions, compute: Compute, monitor: Monitor, seed: int
) -> tuple[Encoder, Summary]:
    if options.model == "ridge":
        fit = fit_ridge(subject, options, compute, monitor)
    else:
        fit = fit_etecrm(subject, options, compute, monitor, seed)

    def measured(pairs: Pairs) -> Tensor:
        return pairs.responses[:, fit.covered]

    predicted, pairs = fit.held_out if options.select_on == "held-out" else fit.fitted
    responses = measured(pairs)
    r, held_out_r = (
        correlate(predicted, responses),
        correlate(fit.held_out[0], measured(fit.held_out[1])),
    )
    threshold = (
        AUTO_THRESHOLD[options.evaluator] if options.threshold == "auto" else options.threshold
    )
    kept = (r > threshold).nonzero()[:, 0]
    if not len(kept) or not beats_chance(fit.held_out[0], measured(fit.held_out[1])):
        cause = (
            "its held-out predictions are no better than chance"
            if len(kept)
            else f"no voxel has r above {threshold:g}"
        )
        raise VoxelsightError(
            f"The encoder explains too little: {cause} (best r {float(r.max()):.2f}, over "
            f"{len(predicted):,} stimuli).\n"
            "Check with `voxelsight inspect` that each trial is paired with its image. "
            "The methods ridge and hsgan need no encoder."
        )
    predicted, responses = predicted[:, kept], responses[:, kept]
    scale = r[kept] * responses.std(0) / predicted.std(0).clamp_min(1e-12)
    bias = responses.mean(0) - scale * predicted.mean(0)
    voxels = fit.covered[kept]
    if options.evaluator == "mse":
        evaluator = mse_evaluator(voxels)
    else:
        residuals = responses - (scale * predicted + bias)
        signal = scale * fit.fitted[0][:, kept]
        evaluator = whitened_evaluator(
            voxels, signal, residuals, pairs.repeats, options.model_error
        )
    appearance = Appearance.find(subject.images(subject.train.averaged(), 64).numpy(), options)
    blocks = zip(*(piece.split(1024) for piece in fit.readout), strict=True)
    weight = torch.cat([evaluator.project(torch.cat(rows, 1)[:, kept] * scale) for rows in blocks])
    encoder = Encoder(
        options,
        appearance,
        fit.network,
        weight.to(compute.device),
        evaluator.project(bias).to(compute.device),
        evaluator.to(compute.device),
    )

    accuracy = torch.full((subject.voxels,), torch.nan).index_put_((fit.covered,), held_out_r)
    regions = {name: accuracy[columns] for name, columns in subject.rois.items()}
    return encoder, {
        "median_r": float(held_out_r.median()),
        "threshold": threshold,
        "voxels_kept": len(kept),
        "voxels_modelled": len(fit.covered),
        "grey": appearance.grey,
        "aperture": appearance.aperture,
        "regions": {name: _spread(r) for name, r in regions.items() if not r.isnan().all()},
        "curves": fit.curves,
    }


def _spread(r: Tensor) -> Summary:
    """A region's held-out accuracies at each twentieth, from its worst voxel to its best."""
    quantiles = r.nanquantile(torch.linspace(0, 1, 21)).tolist()
    return {"voxels": int(r.isfinite().sum()), "r": [round(value, 3) for value in quantiles]}
