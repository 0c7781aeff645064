"""Whether inversion knows how sure it is, on spike counts from macaque V4."""

import os
from pathlib import Path

import numpy as np
import torch

from benchmarks.direct import Direct
from voxelsight.schemas.steps import Artifact
from voxelsight_data.dataset import Dataset
from voxelsight_models import Inversion
from voxelsight_models.methods.posterior import locally


def _recording(direct: Direct, name: str) -> Artifact:
    data = Path(os.environ["VOXELSIGHT_TEST_DATA"], "v4")
    return direct.step(
        "import-dataset",
        files=[data / f"responses_{name}.npy"],
        images=[data / f"images_{name}.zip"],
        trials=[data / f"trials_{name}.csv"],
    )


def agreement(folder: Path) -> None:
    """Fitted to 800 training stimuli and tried on 200 more, with map cells sorted into fifths."""
    for name in ("201025", "190923"):
        dataset = Dataset.open(_recording(Direct(folder), name).path)
        rows = [row for row, split in enumerate(dataset.trials.split) if split != "test"][:1000]
        responses = dataset.responses[rows]
        images = dataset.images[np.array(dataset.trials.stimulus)[rows]]
        model = Inversion("quick").fit(responses[:800], images[:800], progress=False)
        made, true = (
            model.feature_decoder.standard_layout(model.compute.pictures(pictures)).cpu()
            for pictures in (model.reconstruct(responses[800:], progress=False), images[800:])
        )
        local_r = locally(made * true) / (locally(made**2) * locally(true**2)).sqrt()
        maps = torch.from_numpy(model.agreement(responses[800:]))
        fifth = torch.bucketize(maps, maps.quantile(torch.tensor([0.2, 0.4, 0.6, 0.8])))
        for label, values in (("agreement", maps), ("local r", local_r)):
            print(name, label, *(f"{values[fifth == own].mean():.2f}" for own in range(5)))
