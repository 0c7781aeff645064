"""A model's folder: safetensors weights, and JSON for the rest."""

import json
import shutil
import weakref
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor


class Workspace:
    """A temporary folder that lasts for as long as anything holds this."""

    def __init__(self) -> None:
        self.path = Path(mkdtemp(prefix="voxelsight-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def save_model(folder: Path, tensors: dict[str, Tensor], **facts: Any) -> None:
    """Write `tensors`, and whatever else it takes to rebuild their network as `facts`."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    save_file(plain, folder / "weights.safetensors")
    (folder / "model.json").write_text(json.dumps(facts))


def load_facts(folder: Path) -> dict[str, Any]:
    """What `save_model` was given beside the tensors."""
    facts: dict[str, Any] = json.loads((folder / "model.json").read_bytes())
    return facts


def load_tensors(folder: Path, device: torch.device | str = "cpu") -> dict[str, Tensor]:
    """By name."""
    tensors = load_file(folder / "weights.safetensors")
    return {name: tensor.to(device) for name, tensor in tensors.items()}
