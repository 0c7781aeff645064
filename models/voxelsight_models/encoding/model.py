"""The encoding model: from an image to the responses that it should evoke."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import EncoderOptions, Schedule
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries.models import EncoderSummary, RegionAccuracy
from voxelsight_data.dataset import Array
from voxelsight_models.encoding.appearance import Appearance
from voxelsight_models.encoding.calibration import calibrate
from voxelsight_models.encoding.etecrm import Etecrm
from voxelsight_models.encoding.features import FrozenFeatures
from voxelsight_models.encoding.fitting import fit_etecrm, fit_ridge
from voxelsight_models.encoding.noise import NoiseModel, distances
from voxelsight_models.library.arguments import FilePath
from voxelsight_models.library.estimator import Estimator
from voxelsight_models.library.images import Images
from voxelsight_models.library.isolation import isolated
from voxelsight_models.pictures import resize
from voxelsight_models.pretrained.backbones import resnet
from voxelsight_models.reconstruction import Details, TestTrials
from voxelsight_models.report.wording import NETWORKS, Description, length, unlike_the_paper
from voxelsight_models.storage import load_facts, load_tensors, save_model
from voxelsight_models.training_data import TrainingData

COMPARISONS = {"whitened": "a noise-whitened Gaussian likelihood", "mse": "mean squared error"}


def _accuracy_by_region(r: Tensor, rois: dict[str, list[int]]) -> dict[str, RegionAccuracy]:
    """`r` is (voxels,), and NaN for those that are not modelled."""
    found = {}
    for name, columns in rois.items():
        if modelled := int(r[columns].isfinite().sum()):
            quantiles = r[columns].nanquantile(torch.linspace(0, 1, 21)).tolist()
            found[name] = RegionAccuracy(voxels=modelled, r=[round(q, 3) for q in quantiles])
    return found


class EncodingModel(Estimator[EncoderOptions, EncoderSummary]):
    """Predicts each voxel's response to an image, and knows how far such predictions err.

    Methods compare responses in the components of its noise model, which calling it gives.
    """

    kind = "fit-encoder"
    appearance: Appearance
    network: FrozenFeatures | Etecrm
    weight: Tensor  # (the network's outputs, components): readout, calibration and whitening
    bias: Tensor  # (components,)
    noise: NoiseModel

    def learn(self, data: TrainingData, monitor: Monitor) -> EncoderSummary:
        """Fit the network, keep the voxels that it predicts, and model their residuals."""
        fitted, options, device = self.adopt(data), self.options, self.compute.device
        monitor.progress(0, "computing frozen features")
        if options.model == "ridge":
            fit = fit_ridge(data, options, self.compute, monitor)
        else:
            fit = fit_etecrm(data, options, self.compute, monitor, self.seed)
        calibrated = calibrate(fit, options)
        self.network = fit.network.eval().requires_grad_(False)
        self.weight, self.bias = calibrated.weight.to(device), calibrated.bias.to(device)
        self.noise = calibrated.noise.to(device)
        self.appearance = Appearance.find(data.images(data.train.averaged(), 64).numpy(), options)

        r = torch.full((data.voxels,), torch.nan).index_put_((fit.covered,), calibrated.held_out_r)
        return EncoderSummary(
            **dict(fitted),
            median_r=float(calibrated.held_out_r.median()),
            threshold=calibrated.threshold,
            voxels_kept=len(self.noise.voxels),
            voxels_modelled=len(fit.covered),
            grey=self.appearance.grey,
            aperture=self.appearance.aperture,
            regions=_accuracy_by_region(r, data.rois),
            curves=fit.curves,
        )

    def __call__(self, pictures: Tensor) -> Tensor:
        """(n, components), of pictures (n, 3, height, width) that have the stimuli's appearance."""
        return self.network(resize(pictures, self.options.input_size)) @ self.weight + self.bias

    def with_feature_maps(
        self, pictures: Tensor, backbone: str, resolution: int
    ) -> tuple[Tensor, list[Tensor]]:
        """What calling it gives, and a ResNet's feature maps, from one pass if it reads those."""
        feature_maps = resnet(backbone, self.compute)(resize(pictures, resolution))
        is_same = (backbone, resolution) == (self.options.backbone, self.options.input_size)
        if is_same and isinstance(self.network, FrozenFeatures):
            return self.network.of_maps(feature_maps) @ self.weight + self.bias, feature_maps
        return self(pictures), feature_maps

    def predict(self, images: Images | FilePath) -> Array:
        """Responses (images, voxels) in the units of training, to (images, height, width[, 3]).

        A voxel that the model cannot predict (r below `threshold`) gets its training mean, and one
        that training left out gets NaN.
        """
        self._require_fitted()
        if self.noise.basis.numel() and not self.noise.patterns.numel():
            raise InputError(f"{self.label} was stored without its voxels' patterns. Fit it again.")
        with isolated():
            components = self.compute.map(self, self._as_stimuli(images), self.options.input_size)
        scaled = components.new_zeros(len(components), len(self.scaling.ids))
        scaled[:, self.noise.voxels] = self.noise.unproject(components)
        return self.scaling.invert(scaled.cpu().numpy())

    def diagnose(self, test: TestTrials) -> Details:
        """Whether it alone picks each target's own image from among the test stimuli."""
        shown, own = np.unique(test.stimuli, return_inverse=True)
        if not test.controls or len(shown) < 2:
            return {}
        predicted = self.compute.map(self, test.dataset.images[shown], self.options.input_size)
        measured, precision = self.noise.measure(test.targets.responses, test.targets.repeats)
        picked = distances(measured, precision, predicted).argmin(1).cpu().numpy()
        unknown = len(picked) - len(own)
        return {"identified": (picked[: len(own)] == own).tolist() + [False] * unknown}

    def write(self, folder: Path) -> None:
        tensors = {"weight": self.weight, "bias": self.bias, **vars(self.noise)}
        save_model(
            folder,
            tensors | self.network.state_dict(prefix="network."),
            options=self.options.model_dump(),
            appearance=asdict(self.appearance),
            areas=self.network.sizes if isinstance(self.network, Etecrm) else None,
        )

    def read(self, folder: Path) -> None:
        facts, options, compute = load_facts(folder), self.options, self.compute
        tensors = load_tensors(folder, compute.device)
        if facts["areas"]:
            self.network = Etecrm(facts["areas"], options.input_size, compute)
        else:
            self.network = FrozenFeatures(options, compute)
        names = self.network.state_dict()
        self.network.load_state_dict({name: tensors.pop(f"network.{name}") for name in names})
        compute.place(self.network).eval().requires_grad_(False)
        self.weight, self.bias = tensors.pop("weight"), tensors.pop("bias")
        self.noise = NoiseModel(**tensors)
        self.appearance = Appearance(**facts["appearance"])

    @staticmethod
    def describe(options: EncoderOptions, summary: EncoderSummary) -> Description:
        ours = "grey", "aperture"
        if options.model == "ridge":
            model = f"ridge regression on {NETWORKS[options.backbone]} features"
            departures = unlike_the_paper("encoder", options, *ours, *Schedule.model_fields)
        else:
            model = f"a convolutional network (ETECRM) trained for {length(options)}"
            departures = [
                *unlike_the_paper("encoder", options, *ours),
                "An ETECRM encoder's checkpoint is chosen on validation stimuli, not on the test "
                "set, and its weight decay is decoupled.",
            ]
        return Description(
            f"Responses were predicted from images by {model} (median held-out r "
            f"{summary.median_r:.2f}), and compared by {COMPARISONS[options.evaluator]} over the "
            f"{summary.voxels_kept:,} voxels whose {options.select_on} r exceeded "
            f"{summary.threshold:g}.",
            departures,
        )
