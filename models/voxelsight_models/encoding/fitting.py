"""Fitting either kind of encoding network to a subject's training trials."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from voxelsight.schemas.options import EncoderOptions
from voxelsight.schemas.steps import Monitor
from voxelsight_models.encoding import etecrm
from voxelsight_models.encoding.features import FrozenFeatures
from voxelsight_models.encoding.ridge import Projection, WindowedRidge
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.footprint import Budget
from voxelsight_models.training.loop import Curves, train
from voxelsight_models.training_data import Pairs, TrainingData

SMALLER = "Lower `encoder.input_size` or `encoder.batch`, or choose fewer `regions`."


@dataclass(frozen=True)
class Predictions:
    """A network's predictions for some stimuli, beside what was measured."""

    predicted: Tensor  # (stimuli, covered)
    pairs: Pairs  # one for each stimulus, with all voxels


@dataclass(frozen=True)
class FittedNetwork:
    """A fitted network. The tensors grow with the voxels, so they are on the host."""

    network: FrozenFeatures | etecrm.Etecrm
    # For some of the covered voxels and a projection of those, weights (outputs, components).
    readout: Callable[[Tensor, Projection], Tensor]
    centre: Tensor  # (outputs,), at which its predictions are zero
    covered: Tensor  # the voxels that it predicts
    fitted: Predictions  # for stimuli that it was fitted to
    held_out: Predictions  # for stimuli that it was not
    curves: Curves = field(default_factory=dict)


def fit_ridge(
    data: TrainingData, options: EncoderOptions, compute: Compute, monitor: Monitor
) -> FittedNetwork:
    """Ridge on frozen features. Held-out predictions come from cross-validation."""
    pairs = data.pairs.averaged()
    images = data.images(pairs, options.input_size)
    network = compute.place(FrozenFeatures(options, compute))
    features = network.fit(images)
    ridge = WindowedRidge(features, pairs.responses, monitor)
    return FittedNetwork(
        network,
        ridge.weights,
        centre=features.mean(0).cpu(),
        covered=torch.arange(data.voxels),
        fitted=Predictions(ridge.fitted, pairs),
        held_out=Predictions(ridge.held_out, pairs[: len(ridge.held_out)]),
    )


def _early_areas(data: TrainingData) -> dict[str, list[int]]:
    """The columns of V1, V2 and V3, or else all as one area."""
    areas: dict[str, list[int]] = {}
    for name in etecrm.AREAS:  # regions may overlap, and a voxel is predicted once
        if own := set(data.areas.get(name, [])).difference(*areas.values()):
            areas[name] = sorted(own)
    return areas or {"all": list(range(data.voxels))}


def fit_etecrm(
    data: TrainingData, options: EncoderOptions, compute: Compute, monitor: Monitor, seed: int
) -> FittedNetwork:
    """The paper's networks. Held-out predictions are those for the validation stimuli."""
    areas, resolution = _early_areas(data), options.input_size
    covered = torch.tensor([column for columns in areas.values() for column in columns])
    sizes = {name: len(columns) for name, columns in areas.items()}
    budget = Budget("Training this encoder", SMALLER, compute)
    budget.check_weights(lambda: etecrm.Etecrm(sizes, resolution, compute))
    torch.manual_seed(seed)
    network = compute.place(etecrm.Etecrm(sizes, resolution, compute))

    pairs, held_pairs = data.train.averaged(), data.validation.averaged()
    images, held_images = data.images(pairs, resolution), data.images(held_pairs, resolution)
    training = etecrm.etecrm_training(
        network,
        (pairs.responses[:, covered], images),
        (held_pairs.responses[:, covered], held_images),
        options,
        compute,
    )
    curves = train(budget.check_batches(training), compute, monitor, seed)
    return FittedNetwork(
        network,
        readout=lambda voxels, project: project(torch.eye(len(covered))[:, voxels]),
        centre=torch.zeros(len(covered)),
        covered=covered,
        fitted=Predictions(compute.map(network, images, resolution).cpu(), pairs),
        held_out=Predictions(compute.map(network, held_images, resolution).cpu(), held_pairs),
        curves=curves,
    )
