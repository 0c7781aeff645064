"""One subject's trials in their canonical form, and unpaired images in theirs."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from voxelsight.schemas.regions import names_for
from voxelsight.schemas.selection import Trials

Array = NDArray[Any]


class Voxels(BaseModel):
    """The content of a dataset's `voxels.json`."""

    space: str  # what `ids` count in: a file's columns, or the cells of a grid
    ids: list[int]
    rois: dict[str, list[int]]  # columns of the responses
    session_scaled: bool = False


@dataclass(frozen=True)
class Dataset:
    """One subject's responses, the images that were shown, and what is known of each."""

    responses: Array  # (trials, voxels) float32
    images: Array  # (stimuli, resolution, resolution, 3) uint8
    trials: Trials
    voxels: Voxels

    @classmethod
    def open(cls, folder: Path) -> "Dataset":
        return cls(
            np.load(folder / "responses.npy", mmap_mode="r"),
            np.load(folder / "images.npy", mmap_mode="r"),
            Trials.model_validate_json((folder / "trials.json").read_bytes()),
            Voxels.model_validate_json((folder / "voxels.json").read_bytes()),
        )

    def save(self, folder: Path) -> None:
        np.save(folder / "responses.npy", self.responses)
        np.save(folder / "images.npy", self.images)
        save_tables(folder, self.trials, self.voxels)

    def columns(self, regions: list[str]) -> Array:
        """The columns in any of `regions`, each a region's name or its area's; all for none."""
        if not regions:
            return np.arange(self.responses.shape[1])
        rois = self.voxels.rois
        names = [name for region in regions for name in names_for(region, rois)]
        chosen = {column for name in names for column in rois[name]}
        return np.array(sorted(chosen), dtype=int)


def save_tables(folder: Path, trials: Trials, voxels: Voxels) -> None:
    (folder / "trials.json").write_text(trials.model_dump_json(), encoding="utf-8")
    (folder / "voxels.json").write_text(voxels.model_dump_json(), encoding="utf-8")


@dataclass(frozen=True)
class ImageSet:
    """Images without responses."""

    images: Array  # (images, resolution, resolution, 3) uint8
    names: list[str]

    @classmethod
    def open(cls, folder: Path) -> "ImageSet":
        names = json.loads((folder / "names.json").read_bytes())
        return cls(np.load(folder / "images.npy", mmap_mode="r"), names)


def save_names(folder: Path, names: list[str]) -> None:
    (folder / "names.json").write_text(json.dumps(names))


def pixel_hash(image: Array) -> str:
    """What tells equal arrays from others."""
    return hashlib.sha256(image.tobytes()).hexdigest()[:24]
