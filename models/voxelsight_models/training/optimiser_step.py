"""What is to be trained, and one optimiser step of it."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from voxelsight.schemas.options import Schedule
from voxelsight_models.training import fallbacks
from voxelsight_models.training.compute import BATCH_HALVINGS, Compute
from voxelsight_models.training.gradients import Backward, Batch, Outcome, RecordedBackward
from voxelsight_models.training.gradients import Losses as Losses

GRAPH, COMPILER = "the CUDA graph", "torch.compile"
# Compiling takes a minute or two and saves about a third, so it pays only with this long to go.
COMPILE_FROM_SECONDS = 360
TIMED_STEPS = range(10, 40)


@dataclass
class Training:
    """A model with its losses, its data and its schedule."""

    name: str
    model: nn.Module  # everything that learns, and nothing else
    losses: Callable[..., Losses]  # of one batch from each tensor of `data`
    data: Sequence[Tensor]  # each (samples, ...), on the device or on the host
    schedule: Schedule
    weight_decay: float = 0.0
    betas: tuple[float, float] = (0.9, 0.999)
    anneal: bool = True
    validate: Callable[[], Tensor] | None = None  # a loss on held-out data
    keep_best: bool = False
    sample: Callable[[], tuple[Tensor, Tensor]] | None = (
        None  # some images, and its pictures of them
    )

    @property
    def batch(self) -> int:
        return min(self.schedule.batch, len(self.data[0]))

    @property
    def steps(self) -> int:
        return self.schedule.steps or self.schedule.epochs * (len(self.data[0]) // self.batch)

    def rate(self, step: int) -> float:
        """The learning rate at `step`: a short warm-up, then a cosine, unless it is constant."""
        cosine = (1 + math.cos(math.pi * step / self.steps)) / 2
        warm = min(1, (step + 1) / min(50, 1 + self.steps // 10))
        return self.schedule.learning_rate * (cosine * warm if self.anneal else 1)


def _give_up(path: str, error: Exception) -> None:
    fallbacks.fall_back(path, fallbacks.describe(error))
    # A capture that is cut short may leave the allocator and the random generator in its mode.
    fallbacks.spoil_process()


class Stepper:
    """One optimiser step, whose gradients come from the fastest path that proves itself.

    On a GPU that is a CUDA graph, of compiled code if the training is long. A path is taken once it
    has given the plain path's gradients for a batch, and is given up if it ever raises.
    """

    def __init__(self, training: Training, compute: Compute, seed: int) -> None:
        self.training, self.compute, self.seed = training, compute, seed
        self.optimiser = torch.optim.AdamW(
            training.model.parameters(),
            0.0,
            training.betas,
            weight_decay=training.weight_decay,
            fused=compute.fast or None,
        )
        self.scaler = torch.GradScaler(compute.device.type, enabled=compute.dtype == torch.float16)
        self.plain = Backward(training.model, training.losses, self.scaler, compute)
        self.fast: Callable[[Batch], Losses] | None = None
        self.path = self.agreement = ""  # the fast path's name, and how near it came to the plain
        self.graphed = compute.cuda and compute.fast
        if self.graphed and BATCH_HALVINGS:
            self.graphed = False
            fallbacks.fall_back(
                GRAPH, "the GPU ran out of memory, and a graph keeps some to itself"
            )
        self.untried = [GRAPH] if self.graphed else []  # fastest first
        self.compiled = False
        self.epoch, self.order = -1, torch.empty(0)
        self.calls, self.timed_from = 0, 0.0

    def compile(self) -> None:
        """Try compiled code at the next step."""
        self.fast, self.path = None, ""
        self.untried = [COMPILER, GRAPH] if self.graphed else [COMPILER]

    def close(self) -> None:
        """Free the gradients, the optimiser's moments, the graph and the compiled code."""
        self.fast = None
        self.optimiser.state.clear()
        self.training.model.zero_grad()
        if self.compiled:  # the compiler would also stop compiling after eight trainings
            torch.compiler.reset()

    def batch(self, step: int) -> Batch:
        """A slice of each tensor of the data, on the device."""
        data, size = self.training.data, self.training.batch
        epoch, place = divmod(step, len(data[0]) // size)
        if epoch != self.epoch:
            generator = torch.Generator().manual_seed(hash((self.seed, epoch)))
            self.order = torch.randperm(len(data[0]), generator=generator).to(data[0].device)
            self.epoch = epoch
        rows = self.order[place * size : (place + 1) * size]
        return [part.index_select(0, rows.to(part.device)).to(self.compute.device) for part in data]

    def _compile_if_it_pays(self, step: int) -> None:
        self.calls += 1
        if self.calls in (TIMED_STEPS.start, TIMED_STEPS.stop):
            torch.cuda.synchronize()
            each = (time.monotonic() - self.timed_from) / len(TIMED_STEPS)
            self.timed_from = time.monotonic()
            remaining = each * (self.training.steps - step)
            if self.calls == TIMED_STEPS.stop and remaining > COMPILE_FROM_SECONDS:
                self.compile()

    def _take(self, path: str, step: int, expected: Outcome) -> None:
        """Take `path` if it gives what the plain one gave for this step's batch, or else raise."""
        backward = self.plain
        if path == COMPILER:
            self.compiled = True
            # With PyTorch's own random numbers, dropout draws the same masks on both paths.
            options: dict[str, Any] = {"fallback_random": True}
            losses = torch.compile(backward.losses, dynamic=False, options=options)
            backward = replace(backward, losses=losses)
        fast: Callable[[Batch], Losses] = backward
        if self.graphed:
            # Recorded on another batch, so that a graph that ignores its inputs is caught.
            with backward.rehearsal():
                fast = RecordedBackward(backward, self.batch(step + 1))
        self.agreement = Outcome.of(fast, self.plain, self.batch(step)).check_against(expected)
        self.fast, self.path = fast, path

    def _try_fast_paths(self, step: int) -> None:
        expected = Outcome.of(self.plain, self.plain, self.batch(step))
        if not expected.finite:  # as in fp16, until the scaler has found its scale
            return
        paths, self.untried = self.untried, []
        for path in filter(fallbacks.may_use, paths):
            try:
                self._take(path, step, expected)
                break
            except Exception as error:
                _give_up(path, error)

    def _backward(self, batch: Batch) -> Losses:
        if self.fast:
            try:
                return self.fast(batch)
            except Exception as error:
                _give_up(self.path, error)
                self.fast, self.path = None, ""
        return self.plain(batch)

    def __call__(self, step: int) -> Losses:
        if self.path == GRAPH:
            self._compile_if_it_pays(step)
        if self.untried:
            self._try_fast_paths(step)
        losses = self._backward(self.batch(step))
        # A checkpoint brings along the settings of the optimiser that wrote it.
        rate = float(np.float32(self.training.rate(step)))
        self.optimiser.param_groups[0].update(lr=rate, capturable=False)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return losses
