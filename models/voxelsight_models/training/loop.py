"""The one training loop: it reports progress, checkpoints, resumes and can be stopped."""

import io
import math
import time
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from voxelsight.schemas.errors import Stopped, VoxelsightError
from voxelsight.schemas.steps import Monitor
from voxelsight_models.pictures import resize, to_uint8
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.optimiser_step import Losses, Stepper, Training

Curves = dict[str, list[tuple[int, float]]]
CURVE_POINTS = 50
VALIDATIONS = 10
CHECKPOINT_FORMAT = 1


@dataclass
class _State:
    step: int = 0
    curves: Curves = field(default_factory=dict)
    sums: Losses = field(default_factory=dict)  # of the losses since the last curve point
    count: int = 0
    best_loss: float = math.inf
    best: dict[str, Tensor] = field(default_factory=dict)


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
    with closing(Stepper(training, compute, seed)) as stepper:
        return _train(stepper, monitor)


def _train(stepper: Stepper, monitor: Monitor) -> Curves:
    training, compute = stepper.training, stepper.compute
    parts: dict[str, Any] = {"model": training.model, "optimiser": stepper.optimiser}
    random: Any = torch.cuda if compute.cuda else torch
    file = monitor.checkpoints / f"{training.name}.pt" if monitor.checkpoints else None
    state = _State()
    torch.manual_seed(stepper.seed)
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
