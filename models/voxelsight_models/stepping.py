"""What is to be trained, and one optimiser step of it."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor, nn

from voxelsight.schemas.options import Schedule
from voxelsight_models.compute import Compute

Losses = dict[str, Tensor]  # "loss" is minimised; the rest are only plotted
# Compiling takes a minute or two and saves about a third, so it pays only with this long to go.
COMPILE_FROM_SECONDS = 360
TIMED_STEPS = range(10, 40)


@dataclass
class Training:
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
        cosine = (1 + math.cos(math.pi * step / self.steps)) / 2
        warm = min(1, (step + 1) / min(50, 1 + self.steps // 10))
        return self.schedule.learning_rate * (cosine * warm if self.anneal else 1)


class Stepper:
    """One optimiser step. On a GPU it is recorded as a CUDA graph after a few eager ones."""

    def __init__(self, training: Training, compute: Compute, seed: int) -> None:
        self.training, self.compute, self.seed = training, compute, seed
        self.graphed = compute.cuda and compute.fast
        self.losses = training.losses
        self.rate = torch.tensor(0.0, device=compute.device)
        self.optimiser = torch.optim.AdamW(
            training.model.parameters(),
            self.rate if self.graphed else 0.0,
            training.betas,
            weight_decay=training.weight_decay,
            fused=compute.fast or None,
            capturable=self.graphed,
        )
        self.scaler = torch.GradScaler(compute.device.type, enabled=compute.dtype == torch.float16)
        self.order = lru_cache(1)(self._order)
        self.stream = torch.cuda.Stream() if self.graphed else None
        self.calls = self.eager_steps = 0
        self.timed_from = 0.0
        self.graph: torch.cuda.CUDAGraph | None = None
        self.inputs: list[Tensor] = []
        self.outputs: Losses = {}

    def compile(self) -> None:
        """From the next step on. If it fails, as without a C compiler, steps stay eager."""
        torch._dynamo.config.suppress_errors = True
        self.losses = torch.compile(self.training.losses, dynamic=False)
        self.eager_steps, self.graph = 0, None

    def _compile_if_it_pays(self, step: int) -> None:
        self.calls += 1
        if self.calls in (TIMED_STEPS.start, TIMED_STEPS.stop):
            torch.cuda.synchronize()
            each = (time.monotonic() - self.timed_from) / len(TIMED_STEPS)
            self.timed_from = time.monotonic()
            if (
                self.calls == TIMED_STEPS.stop
                and each * (self.training.steps - step) > COMPILE_FROM_SECONDS
            ):
                self.compile()

    def _order(self, epoch: int, device: torch.device) -> Tensor:
        generator = torch.Generator().manual_seed(hash((self.seed, epoch)))
        return torch.randperm(len(self.training.data[0]), generator=generator).to(device)

    def _update(self, batch: list[Tensor]) -> Losses:
        self.optimiser.zero_grad()
        with self.compute.autocast():
            losses = self.losses(*batch)
        self.scaler.scale(losses["loss"]).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return {name: value.detach().float() for name, value in losses.items()}

    def __call__(self, step: int) -> Losses:
        data, size = self.training.data, self.training.batch
        epoch, place = divmod(step, len(data[0]) // size)
        rows = self.order(epoch, data[0].device)[place * size : (place + 1) * size]
        batch = [
            part.index_select(0, rows.to(part.device)).to(self.compute.device) for part in data
        ]
        self.rate.fill_(self.training.rate(step))
        # A checkpoint brings along the settings of the device that wrote it.
        rate = self.rate if self.graphed else float(self.rate)
        self.optimiser.param_groups[0].update(lr=rate, capturable=self.graphed)
        if self.stream is None:
            return self._update(batch)
        self._compile_if_it_pays(step)
        if self.eager_steps < 3:  # cuDNN and the optimiser set themselves up outside the graph
            self.eager_steps += 1
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                losses = self._update(batch)
            torch.cuda.synchronize()
            return losses
        if self.graph is None:
            self.graph, self.inputs = torch.cuda.CUDAGraph(), batch
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.outputs = self._update(batch)
        for recorded, part in zip(self.inputs, batch, strict=True):
            recorded.copy_(part)
        self.graph.replay()
        return self.outputs
