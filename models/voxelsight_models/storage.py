"""A model's folder: safetensors weights, and JSON for the rest."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor


def save_model(folder: Path, tensors: dict[str, Tensor], **facts: Any) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    save_file(plain, folder / "weights.safetensors")
    (folder / "model.json").write_text(json.dumps(facts))


def load_facts(folder: Path) -> dict[str, Any]:
    facts: dict[str, Any] = json.loads((folder / "model.json").read_bytes())
    return facts


def load_tensors(folder: Path) -> dict[str, Tensor]:
    return load_file(folder / "weights.safetensors")
