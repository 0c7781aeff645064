"""Where and how precisely to compute, and in what batches."""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from voxelsight.schemas.errors import InputError
from voxelsight_data.capacity import require_memory
from voxelsight_data.dataset import Array
from voxelsight_models.pictures import resize, to_uint8
from voxelsight_models.training.devices import CPU, prove_device

HOST_CACHE_BYTES = 1.5 * 2**30
# The worker raises it when memory runs out.
BATCH_HALVINGS = int(os.environ.get("VOXELSIGHT_BATCH_HALVINGS", 0))
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Compute:
    """A device, and the precision in which networks run on it."""

    device: torch.device
    dtype: torch.dtype = torch.float32  # of activations; trained weights stay in fp32
    fast: bool = True  # False is plain eager PyTorch, the benchmarks' baseline

    @property
    def cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def exact(self) -> "Compute":
        """The same device in fp32, for scores and answers that must not depend on their batch."""
        return Compute(self.device)

    def autocast(self) -> torch.autocast:
        """The context in which a network that learns runs in this precision."""
        # Autocast's weight cache cannot be used inside a CUDA graph.
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype, mixed, cache_enabled=False)

    def place[ModuleT: nn.Module](self, module: ModuleT) -> ModuleT:
        """Move a network to the device, in the memory layout that is fastest there."""
        module.to(self.device)
        if self.fast:
            module.to(memory_format=torch.channels_last)
        return module

    def freeze[ModuleT: nn.Module](self, module: ModuleT) -> ModuleT:
        """Ready a network that is never trained: its weights are cast once, not at each call."""
        return self.place(module).to(self.dtype).eval().requires_grad_(False)

    def room(self) -> float:
        """The bytes that data may take on the device, and leave enough to work in."""
        if not self.cuda:
            return HOST_CACHE_BYTES
        spare = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return (torch.cuda.mem_get_info()[0] + spare) / 2

    def fits(self, size: float) -> bool:
        """Whether `size` bytes can stay on the device and leave room to train."""
        return size < self.room() and not BATCH_HALVINGS

    def hold(self, data: Tensor) -> Tensor:
        """`data` on the device if it fits there; otherwise it stays put and is streamed."""
        return data.to(self.device) if self.fits(data.nbytes) else data

    def batch(self, resolution: int) -> int:
        """How many pictures of this resolution to push through a frozen network at once."""
        memory = torch.cuda.get_device_properties(self.device).total_memory if self.cuda else 0
        at_128 = 256 if memory > 20 * 2**30 else 64 if self.cuda else 16
        return max(1, at_128 * 128**2 // max(resolution, 64) ** 2 >> BATCH_HALVINGS)

    def pictures(self, images: Array | Tensor, resolution: int | None = None) -> Tensor:
        """(n, 3, resolution, resolution) in [0, 1] on the device, from uint8 images."""
        tensor = images if isinstance(images, Tensor) else torch.from_numpy(np.array(images))
        pictures = tensor.to(self.device).permute(0, 3, 1, 2) / 255
        return resize(pictures if self.fast else pictures.contiguous(), resolution)

    def batches(self, images: Array | Tensor, resolution: int) -> Iterator[Tensor]:
        """`pictures` of the images, as many at a time as suit the device."""
        step = self.batch(resolution)
        for start in range(0, len(images), step):
            yield self.pictures(images[start : start + step], resolution)

    @torch.no_grad()
    def map(
        self, function: Callable[[Tensor], Tensor], images: Array | Tensor, resolution: int
    ) -> Tensor:
        """`function` of every image, in batches."""
        result, start = torch.empty(0), 0
        for part in map(function, self.batches(images, resolution)):
            if not start:  # small parts, kept between large temporaries, would fragment the heap
                result = part.new_empty(len(images), *part.shape[1:])
            result[start : start + len(part)] = part
            start += len(part)
        return result


Device = str | torch.device | Compute | None


def forbid_tf32() -> None:
    """Make fp32 mean fp32. By default, cuDNN rounds a convolution's inputs to 10 bits."""
    # PyTorch has two sets of switches, and raises when it reads one that contradicts the other.
    backends: Any = torch.backends
    backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = False
    backends.cudnn.conv.fp32_precision = backends.cudnn.rnn.fp32_precision = "ieee"


def _fastest(device: torch.device) -> Compute:
    if device.type == "cuda":
        forbid_tf32()
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return Compute(device, torch.bfloat16 if native else torch.float16)
    native = torch.cpu._is_avx512_bf16_supported()
    return Compute(device, torch.bfloat16 if native else torch.float32)


@cache
def best_compute() -> Compute:
    """The device that has proved itself, in its fastest precision."""
    proof = prove_device()
    if proof.problem:
        log.warning("Computing on the CPU. %s", proof.problem)
    return _fastest(proof.device)


def compute_on(device: Device) -> Compute:
    """What a caller's `device` stands for. None is the best that works."""
    if device is None:
        return best_compute()
    if isinstance(device, Compute):
        return device
    if str(device) == "cpu":
        return _fastest(CPU)
    if str(device) not in ("cuda", "cuda:0"):
        raise InputError(
            f"The device must be cpu or cuda, not {device}. CUDA_VISIBLE_DEVICES chooses a card."
        )
    if not best_compute().cuda:
        raise InputError(f"No GPU can be used. {prove_device().problem or 'CUDA finds no card.'}")
    return best_compute()


def in_even_batches(
    function: Callable[..., Tensor], size: int, *tensors: Tensor
) -> Iterator[Tensor]:
    """`function` of batches padded to one size, so no row's rounding depends on its company."""
    for parts in zip(*(tensor.split(size) for tensor in tensors), strict=True):
        rows = torch.arange(size).clamp_max(len(parts[0]) - 1)
        yield function(*(part[rows] for part in parts))[: len(parts[0])]


def gather(sets: list[tuple[Array, Array]], resolution: int, compute: Compute) -> Tensor:
    """(n, resolution, resolution, 3) uint8 on the host: those rows of each array."""
    which = np.concatenate([np.full(len(rows), i) for i, (_, rows) in enumerate(sets)])
    rows = np.concatenate([rows for _, rows in sets])
    what = f"Holding {len(rows):,} images at {resolution} px"
    require_memory(what, len(rows) * resolution**2 * 3, "Lower the size, or use fewer images.")
    result = torch.empty(len(rows), resolution, resolution, 3, dtype=torch.uint8)
    for i, (images, _) in enumerate(sets):
        mine = np.flatnonzero(which == i)
        for part in np.array_split(mine, 1 + len(mine) // 64):
            pictures = compute.exact.pictures(images[rows[part]], resolution)
            result[torch.from_numpy(part)] = to_uint8(pictures)
    return result
