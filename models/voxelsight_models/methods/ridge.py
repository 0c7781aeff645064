"""Ridge regression from voxels straight to pixels: the baseline that other methods must beat."""

import torch
from torch import Tensor

from voxelsight.schemas.options import PictureOptions
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries.models import FitSummary
from voxelsight_models.methods.method import Method
from voxelsight_models.pictures import resize, to_uint8
from voxelsight_models.reconstruction import Reconstruction, Targets
from voxelsight_models.regression import fit_linear, principal_axes
from voxelsight_models.report.wording import Description
from voxelsight_models.training.compute import in_even_batches
from voxelsight_models.training.footprint import Budget
from voxelsight_models.training_data import TrainingData

COMPONENTS = 512  # of the pixels; a weight for each voxel and pixel would take gigabytes


class Ridge(Method[PictureOptions, FitSummary]):
    """picture = mean + responses @ weight @ axes, where the axes are the images' principal ones.

    `weight` is (voxels, components), `axes` (components, pixels) and `mean` (3, height, width).
    """

    kind = "fit-ridge"

    def learn(self, data: TrainingData, monitor: Monitor) -> FitSummary:
        """One penalty for all pixels, chosen by leave-one-out error."""
        compute, pairs = self.compute.exact, data.pairs.averaged()
        monitor.progress(0, "fitting ridge to pixels")
        stimuli = len(pairs.stimuli)
        resolution = min(self.options.size, data.pool.dataset.images.shape[1])
        what = f"Fitting ridge to {stimuli:,} images at {resolution} px"
        Budget(what, "Lower `ridge.size`.", compute).require(stimuli * resolution**2 * 3 * 4)

        images = data.images(pairs, resolution)
        pixels = compute.map(lambda pictures: pictures.flatten(1), images, resolution)
        mean = pixels.mean(0)  # (pixels,)
        axes, _ = principal_axes(pixels.sub_(mean), COMPONENTS)
        weight, bias = fit_linear(pairs.responses.to(compute.device), pixels @ axes.T)
        mean = (mean + bias @ axes).view(3, resolution, resolution)
        found = {"weight": weight, "axes": axes, "mean": mean}
        self.weights = {name: tensor.cpu().contiguous() for name, tensor in found.items()}
        return self.adopt(data)

    def draw(self, targets: Targets, monitor: Monitor) -> Reconstruction:
        return Reconstruction(torch.cat([*in_even_batches(self._pictures, 8, targets.responses)]))

    def _pictures(self, responses: Tensor) -> Tensor:
        mean = self.weights["mean"]
        pixels = responses @ self.weights["weight"] @ self.weights["axes"]
        return to_uint8(resize(mean + pixels.view(-1, *mean.shape), self.options.size))

    @staticmethod
    def describe(options: PictureOptions, summary: FitSummary) -> Description:
        return Description(
            f"As a baseline, ridge regression mapped {summary.voxels:,} voxels to pixels, with its "
            "penalty chosen by leave-one-out error."
        )
