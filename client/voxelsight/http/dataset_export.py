"""A dataset as it was understood, as one .npz in our own format."""

import io
import json
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelsight.http import downloads
from voxelsight.http.client import Client, route
from voxelsight.schemas.resources import Job
from voxelsight.schemas.selection import Trials

LABELS = ("split", "session", "run", "category", "condition", "onset")


def _small_arrays(trials: Trials, voxels: dict[str, Any]) -> dict[str, NDArray[Any]]:
    arrays = {"stimulus": trials.stimulus, "row": trials.rows_of(range(len(trials.stimulus)))}
    arrays |= {name: labels for name in LABELS if (labels := getattr(trials, name))}
    found: dict[str, NDArray[Any]] = {name: np.array(values) for name, values in arrays.items()}
    found["voxel"] = np.array(voxels["ids"])
    if trials.names:
        found["image_names"] = np.array(trials.names)
    for name, columns in voxels["rois"].items():
        safe = name.replace("/", "_").replace("\\", "_")  # it becomes the name of a file
        found[f"roi_{safe}"] = np.isin(np.arange(len(voxels["ids"])), columns)
    return found


def export_dataset(client: Client, dataset: Job, file: Path) -> None:
    """The file appears only once it is whole. The large arrays never pass through memory."""
    trials = Trials.model_validate_json(client.read(dataset, "trials.json"))
    arrays = _small_arrays(trials, json.loads(client.read(dataset, "voxels.json")))
    with TemporaryDirectory(dir=file.parent, prefix=".export-") as folder:
        with zipfile.ZipFile(whole := Path(folder, "whole"), "w") as archive:
            for name in ["responses.npy", "images.npy"] if trials.names else ["responses.npy"]:
                part = Path(folder, name)
                downloads.fetch(
                    client.connection, route("datasets", dataset, f"/files/{name}"), part
                )
                archive.write(part, name)
                part.unlink()
            for name, values in arrays.items():
                np.save(content := io.BytesIO(), values, allow_pickle=False)
                archive.writestr(f"{name}.npy", content.getvalue())
        whole.replace(file)
