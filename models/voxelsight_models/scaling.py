"""The scaling that a model keeps, which puts any trial in the units of its training."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from voxelsight.schemas.errors import InputError
from voxelsight_data.dataset import Array, Dataset


class Scaling(BaseModel):
    """The voxels that a model expects, and their mean and spread in its training trials."""

    space: str
    ids: list[int]
    session_scaled: bool
    mean: list[float]
    std: list[float]
    trained_on: list[str]  # pixel hashes of the training and validation stimuli

    @classmethod
    def fit(
        cls, dataset: Dataset, rows: Sequence[int], columns: Array, trained_on: list[str]
    ) -> "Scaling":
        """From the training trials `rows`, for those of the voxels `columns` that vary in them."""
        values = dataset.responses[np.ix_(np.array(rows), columns)]
        varying = values.max(0) > values.min(0)
        if not varying.any():
            raise InputError("Every selected voxel is constant in the training trials.")
        return cls(
            space=dataset.voxels.space,
            ids=np.array(dataset.voxels.ids)[columns[varying]].tolist(),
            session_scaled=dataset.voxels.session_scaled,
            mean=values.mean(0, dtype=np.float64)[varying].tolist(),
            std=torch.from_numpy(values).std(0, correction=0).numpy()[varying].tolist(),
            trained_on=trained_on,
        )

    def save(self, folder: Path) -> None:
        (folder / "scaling.json").write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "Scaling":
        return cls.model_validate_json((folder / "scaling.json").read_bytes())

    def columns(self, dataset: Dataset) -> Array:
        """Where the model's voxels are in `dataset`."""
        voxels = dataset.voxels
        if voxels.space != self.space:
            raise InputError(
                f"The model's voxels come from {self.space}, but these come from {voxels.space}.\n"
                "Give the trials in the form that the model was trained on, with the same mask."
            )
        column = {voxel: place for place, voxel in enumerate(voxels.ids)}
        if missing := sum(voxel not in column for voxel in self.ids):
            raise InputError(
                f"These trials lack {missing:,} of the model's {len(self.ids):,} voxels: they are "
                "outside the mask, or hold NaN.\nUse the mask that the model was trained with."
            )
        return np.array([column[voxel] for voxel in self.ids])

    def apply(self, dataset: Dataset, rows: Sequence[int]) -> Tensor:
        """Scaled responses (rows, voxels)."""
        values = torch.from_numpy(dataset.responses[np.ix_(np.array(rows), self.columns(dataset))])
        if dataset.voxels.session_scaled and not self.session_scaled:
            return values  # they are z-scores already, and the model's means are in raw units
        if self.session_scaled and not dataset.voxels.session_scaled:
            raise InputError(
                "The model was trained on responses z-scored within sessions, but these trials "
                "name no session.\nAdd a session column, and give each session's trials together."
            )
        return values.sub_(torch.tensor(self.mean)).div_(torch.tensor(self.std))
