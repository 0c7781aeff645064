"""Reading published PyTorch checkpoints without running their pickles.

`weights_only` refuses files from before PyTorch 1.6, and VGG-19, BigGAN, SwAV and LPIPS's heads
were published as such. Those go through an unpickler that builds nothing but tensors and dicts.
"""

import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import torch
from torch import Tensor

ALLOWED = {
    ("collections", "OrderedDict"),
    ("torch._utils", "_rebuild_parameter"),
    ("torch._utils", "_rebuild_tensor"),
    ("torch._utils", "_rebuild_tensor_v2"),
}


class _TensorUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ALLOWED:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, and not only tensors")
        return super().find_class(module, name)


def _load(file: IO[bytes], **options: Any) -> Any:
    return _TensorUnpickler(file, **options).load()


def read_checkpoint(file: Path) -> dict[str, Tensor]:
    """Its tensors by name, on the host."""
    if zipfile.is_zipfile(file):
        return torch.load(file, "cpu", weights_only=True)
    restricted = SimpleNamespace(__name__=__name__, Unpickler=_TensorUnpickler, load=_load)
    return torch.load(file, "cpu", restricted, weights_only=False)
