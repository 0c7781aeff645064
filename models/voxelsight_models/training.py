"""The one training loop: it reports progress, checkpoints, resumes and can be stopped."""

import io
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from voxelsight.schemas.errors import Stopped, VoxelsightError
from voxelsight.schemas.options import Schedule
from voxelsight.schemas.work import Monitor
from voxelsight_models.compute import Compute
from voxelsight_models.pictures import resize, to_uint8

Losses = dict[str, Tensor]  # "loss" is minimised; the rest are only plotted
Curves = dict[str, list[tuple[int, float]]]
CURVE_POINTS = 50
VALIDATIONS = 10
CHECKPOINT_FORMAT = 1
COMPILE_FROM_STEPS = 20_000  # compiling takes a minute or two, and saves some milliseconds a step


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


@dataclass
class _State:
    step: int = 0
    curves: Curves = field(default_factory=dict)
    sums: Losses = field(default_factory=dict)  # of the losses since the last curve point
    count: int = 0
    best_loss: float = math.inf
    best: dict[str, Tensor] = field(default_factory=dict)


class Stepper:
    """One optimiser step. On a GPU it is recorded as a CUDA graph after a few eager ones."""

    def __init__(self, training: Training, compute: Compute, seed: int, compiled: bool) -> None:
        self.training, self.compute, self.seed = training, compute, seed
        self.graphed = compute.cuda and compute.fast
        self.losses = torch.compile(training.losses, dynamic=False) if compiled else training.losses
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
        self.eager_steps = 0
        self.graph: torch.cuda.CUDAGraph | None = None
        self.inputs: list[Tensor] = []
        self.outputs: Losses = {}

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
        self.optimiser.param_groups[0]["lr"] = self.rate if self.graphed else float(self.rate)
        if self.stream is None:
            return self._update(batch)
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


def _check_finite(training: Training, state: _State) -> None:
    if state.sums and not state.sums["loss"].isfinite():
        raise VoxelsightError(
            f"The {training.name}'s loss stopped being finite by step {state.step:,}. "
            f"Lower its learning rate from {training.schedule.learning_rate:g}, or its loss "
            "weights."
        )


def _sheet(real: Tensor, made: Tensor) -> bytes:
    rows = [torch.cat([*resize(pictures, 64)], 2) for pictures in (real, made)]
    content = io.BytesIO()
    Image.fromarray(to_uint8(torch.cat(rows, 1)).numpy()).save(content, "JPEG", quality=85)
    return content.getvalue()


def _record(
    training: Training, compute: Compute, state: _State, monitor: Monitor
) -> dict[str, float]:
    """Add the curve points that are due, and return them."""

    def due(points: int) -> bool:
        return state.step * points // training.steps > (state.step - 1) * points // training.steps

    values: dict[str, float] = {}
    if due(CURVE_POINTS):
        _check_finite(training, state)
        values = {name: float(total) / state.count for name, total in state.sums.items()}
        state.sums, state.count = {}, 0
    if due(VALIDATIONS):
        training.model.eval()
        with torch.no_grad(), compute.autocast():
            if training.validate:
                values["validation"] = float(training.validate())
            if training.sample:
                monitor.on_sample(_sheet(*training.sample()))
        training.model.train()
    if training.keep_best and values.get("validation", math.inf) < state.best_loss:
        state.best_loss = values["validation"]
        state.best = {name: value.clone() for name, value in training.model.state_dict().items()}
    for name, value in values.items():
        state.curves.setdefault(name, []).append((state.step, value))
    return values


def train(training: Training, compute: Compute, monitor: Monitor, seed: int) -> Curves:
    """Train `training.model` in place, from the monitor's checkpoint if there is one."""
    compiled = compute.cuda and compute.fast and training.steps >= COMPILE_FROM_STEPS
    stepper = Stepper(training, compute, seed, compiled)
    parts: dict[str, Any] = {"model": training.model, "optimiser": stepper.optimiser}
    random: Any = torch.cuda if compute.cuda else torch
    file = monitor.checkpoints / f"{training.name}.pt" if monitor.checkpoints else None
    state = _State()
    torch.manual_seed(seed)
    saved = torch.load(file, compute.device, weights_only=True) if file and file.exists() else {}
    if saved.get("format") == CHECKPOINT_FORMAT:
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        state = _State(**saved["state"])
        if saved["cuda"] == compute.cuda:
            random.set_rng_state(saved["random"].cpu())

    def save() -> None:
        _check_finite(training, state)
        if file:
            content = {name: part.state_dict() for name, part in parts.items()}
            content |= {
                "format": CHECKPOINT_FORMAT,
                "state": vars(state),
                "cuda": compute.cuda,
                "random": random.get_rng_state(),
            }
            torch.save(content, file)
            monitor.on_save(file)

    training.model.train()
    saved_at = time.monotonic()
    while state.step < training.steps:
        for name, value in stepper(state.step).items():
            state.sums[name] = state.sums.get(name, 0) + value
        state.step += 1
        state.count += 1
        values = _record(training, compute, state, monitor)
        try:
            monitor.progress(state.step / training.steps, f"training the {training.name}", values)
        except Stopped:
            save()
            raise
        if time.monotonic() - saved_at > monitor.save_every:
            save()
            saved_at = time.monotonic()
    if state.best:
        training.model.load_state_dict(state.best)
    if not all(weight.isfinite().all() for weight in training.model.parameters()):
        raise VoxelsightError(
            f"The {training.name}'s weights are not finite. Lower its learning rate."
        )
    training.model.eval()
    return state.curves
