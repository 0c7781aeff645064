"""Seeded weights in the real checkpoints' layouts, for timing and testing without downloads."""

import tempfile
from pathlib import Path

import torch

from voxelsight_models.checks.seeded import seeded_network
from voxelsight_models.pretrained import weights

BEFORE_ZIP = ("vgg19", "biggan", "swav")  # published before PyTorch 1.6, in its older format


def add_seeded(name: str) -> None:
    """Put seeded weights in the weights folder, by way of a checkpoint as a user would add it."""
    if weights.path(name).exists():
        return
    state = seeded_network(name).state_dict()
    if name == "swav":
        state = {f"module.{key}": value for key, value in state.items()}
        state["module.prototypes.weight"] = torch.zeros(3000, 128)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "checkpoint.pth"
        torch.save(state, file, _use_new_zipfile_serialization=name not in BEFORE_ZIP)
        weights.convert(name, file)
