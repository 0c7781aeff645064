"""The gradients of one batch: in plain PyTorch or from a CUDA graph, and comparing the two.

No optimiser runs here, so a fast path that fails has changed no weight.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

from voxelsight_models.training.compute import Compute
from voxelsight_models.training.fallbacks import Disagreement

Losses = dict[str, Tensor]  # "loss" is minimised; the rest are only plotted
Batch = list[Tensor]
WARM_UP_PASSES = 3
# Fused kernels round half precision at other places, and ReLUs then flip. Faults are far larger.
LOSS_TOLERANCE, GRADIENT_TOLERANCE = 0.05, 0.3


@dataclass(frozen=True)
class Backward:
    """A forward and a backward pass, which leaves each weight's scaled gradient in its `grad`."""

    model: nn.Module
    losses: Callable[..., Losses]
    scaler: torch.GradScaler
    compute: Compute

    def __call__(self, batch: Batch) -> Losses:
        self.model.zero_grad()
        with self.compute.autocast():
            losses = self.losses(*batch)
        self.scaler.scale(losses["loss"]).backward()
        return {name: value.detach().float() for name, value in losses.items()}

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Passes made inside leave batch norms' statistics and the random state as they were."""
        saved = [(buffer, buffer.clone()) for buffer in self.model.buffers()]
        try:
            with torch.random.fork_rng(devices=[self.compute.device] if self.compute.cuda else []):
                yield
        finally:
            for buffer, before in saved:
                buffer.copy_(before)


@cache
def side_stream() -> torch.cuda.Stream:
    """One for all graphs, because cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream()


class RecordedBackward:
    """A `Backward` as a CUDA graph, which launches all of its kernels in one call."""

    def __init__(self, backward: Backward, batch: Batch) -> None:
        self.inputs = [part.clone() for part in batch]
        self.graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        # When a capture fails, `torch.cuda.graph` does not go back to the stream that it left.
        with torch.cuda.stream(side_stream()):
            try:
                for _ in range(WARM_UP_PASSES):  # cuDNN and the compiler set up outside the graph
                    backward(self.inputs)
                backward.model.zero_grad()
                with torch.cuda.graph(self.graph, stream=side_stream()):
                    self.losses = backward(self.inputs)
            finally:
                torch.cuda.synchronize()
        self.gradients = [(weight, weight.grad) for weight in backward.model.parameters()]

    def __call__(self, batch: Batch) -> Losses:
        for recorded, part in zip(self.inputs, batch, strict=True):
            recorded.copy_(part)
        self.graph.replay()
        for weight, gradient in self.gradients:
            weight.grad = gradient
        return self.losses


@dataclass(frozen=True)
class Outcome:
    """What one pass gave."""

    losses: Tensor  # (terms,)
    gradient: Tensor  # (weights,), unscaled

    @classmethod
    def of(cls, path: Callable[[Batch], Losses], plain: Backward, batch: Batch) -> "Outcome":
        """Rehearse `path`, which is `plain` or a faster way to do the same."""
        with plain.rehearsal():
            losses = torch.stack(list(path(batch).values()))
        gradients = [
            (torch.zeros_like(weight) if weight.grad is None else weight.grad).flatten()
            for weight in plain.model.parameters()
        ]
        return cls(losses, torch.cat(gradients).div_(plain.scaler.get_scale()))

    @property
    def finite(self) -> bool:
        return bool(self.losses.isfinite().all() and self.gradient.isfinite().all())

    def check_against(self, expected: "Outcome", tolerance: float = GRADIENT_TOLERANCE) -> str:
        """How near it is, in words. Raises `Disagreement` if that is not near enough."""
        # A loss made of correlations may be near zero, where its rounding is not small beside it.
        losses = float((self.losses - expected.losses).norm() / expected.losses.norm().clamp(0.1))
        gradient = float(
            (self.gradient - expected.gradient).norm() / expected.gradient.norm().clamp(1e-12)
        )
        gaps = f"losses differ from the plain ones by {losses:.2g}, and gradients by {gradient:.2g}"
        if not (losses < LOSS_TOLERANCE and gradient < tolerance):  # NaN fails too
            raise Disagreement(gaps)
        return gaps
