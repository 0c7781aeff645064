"""Ridge regression from voxels straight to pixels."""

import torch
from torch import Tensor

from voxelsight.schemas.options import PictureOptions
from voxelsight.schemas.steps import Artifact, Monitor, StepContext, Summary
from voxelsight_data.dataset import Array
from voxelsight_models.pictures import resize, to_uint8
from voxelsight_models.reconstruction import Reconstruction, Targets
from voxelsight_models.regression import fit_linear, principal_axes
from voxelsight_models.report.wording import Description
from voxelsight_models.scaling import Scaling
from voxelsight_models.steps.inputs import training_data_of
from voxelsight_models.storage import load_tensors, save_model
from voxelsight_models.training.compute import exact_compute, in_even_batches
from voxelsight_models.training.footprint import Budget

COMPONENTS = 512  # of the pixels; a weight for each voxel and pixel would take gigabytes


def fit(context: StepContext[PictureOptions]) -> Summary:
    subject, compute = training_data_of(context), exact_compute()
    context.monitor.progress(0, "fitting ridge to pixels")
    pairs = subject.both.averaged()
    side = min(context.options.size, subject.dataset.images.shape[1])
    what = f"Fitting ridge to {len(pairs.stimuli):,} images at {side} px"
    Budget(what, "Lower `ridge.size`.", compute).require(len(pairs.stimuli) * side**2 * 3 * 4)
    pixels = compute.map(lambda pictures: pictures.flatten(1), subject.images(pairs, side), side)
    mean = pixels.mean(0)
    axes, _ = principal_axes(pixels.sub_(mean), COMPONENTS)
    weight, bias = fit_linear(pairs.responses.to(compute.device), pixels @ axes.T)
    save_model(
        context.out,
        {"weight": weight, "axes": axes, "mean": (mean + bias @ axes).view(3, side, side)},
    )
    return subject.save(context.out)


def describe(options: PictureOptions, summary: Summary) -> Description:
    return Description(
        f"As a baseline, ridge regression mapped {summary['voxels']:,} voxels to pixels, with its "
        "penalty chosen by leave-one-out error."
    )


class PixelRidge:
    def __init__(self, model: Artifact) -> None:
        self.scaling, self.tensors = Scaling.load(model.path), load_tensors(model.path)
        self.size = PictureOptions(**model.options).size

    def _pictures(self, responses: Tensor) -> Tensor:
        weight, axes, mean = (self.tensors[name] for name in ("weight", "axes", "mean"))
        return to_uint8(resize(mean + (responses @ weight @ axes).view(-1, *mean.shape), self.size))

    def __call__(self, targets: Targets, monitor: Monitor) -> Reconstruction:
        return Reconstruction(torch.cat([*in_even_batches(self._pictures, 8, targets.responses)]))

    def ceiling(self, images: Array) -> None:
        return None
