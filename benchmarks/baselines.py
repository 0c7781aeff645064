"""Running a baseline as its users would."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from voxelsight_models.training.compute import best_compute, forbid_tf32


@contextmanager
def pytorchs_defaults() -> Iterator[None]:
    """With TF32 convolutions on a GPU. We turn them off, which must not slow what we race."""
    best_compute()  # which does so at its first call
    torch.backends.cudnn.allow_tf32 = True
    try:
        yield
    finally:
        forbid_tf32()
