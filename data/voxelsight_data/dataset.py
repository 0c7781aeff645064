"""One subject's trials in their canonical form, and unpaired images in theirs."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import Trials
from voxelsight_data.regions import area_of

Array = NDArray[Any]


class Voxels(BaseModel):
    """The content of a dataset's `voxels.json`."""

    space: str  # what `ids` count in: a file's columns, or the cells of a grid
    ids: list[int]
    rois: dict[str, list[int]]  # columns of the responses
    session_scaled: bool = False


@dataclass(frozen=True)
class Dataset:
    responses: Array  # (trials, voxels) float32
    images: Array  # (stimuli, side, side, 3) uint8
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
        chosen: set[int] = set()
        for region in regions:
            wanted = {region.casefold(), (area_of(region) or region).casefold()}
            names = [region] if region in self.voxels.rois else []
            names = names or [
                name
                for name in self.voxels.rois
                if wanted & {name.casefold(), (area_of(name) or name).casefold()}
            ]
            if not names:
                raise InputError(
                    f"The dataset has no region {region}. It has {', '.join(self.voxels.rois)}."
                )
            chosen.update(*(self.voxels.rois[name] for name in names))
        return np.array(sorted(chosen), dtype=int)


def save_tables(folder: Path, trials: Trials, voxels: Voxels) -> None:
    (folder / "trials.json").write_text(trials.model_dump_json(), encoding="utf-8")
    (folder / "voxels.json").write_text(voxels.model_dump_json(), encoding="utf-8")


@dataclass(frozen=True)
class ImageSet:
    images: Array  # (images, side, side, 3) uint8
    names: list[str]

    @classmethod
    def open(cls, folder: Path) -> "ImageSet":
        names = json.loads((folder / "names.json").read_bytes())
        return cls(np.load(folder / "images.npy", mmap_mode="r"), names)


def save_names(folder: Path, names: list[str]) -> None:
    (folder / "names.json").write_text(json.dumps(names))


def pixel_hash(image: Array) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()[:24]
