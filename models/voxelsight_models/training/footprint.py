"""The least memory that a training takes, found before it is taken.

Only what must be held at one moment counts, so a training that fits is never refused.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from voxelsight_data.capacity import require_memory
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.optimiser_step import Training

PROBES = (2, 4)  # batch sizes; what they keep in common does not grow with the batch


def weight_bytes(model: nn.Module) -> int:
    """Of the weights that learn."""
    return sum(weight.nbytes for weight in model.parameters() if weight.requires_grad)


def _kept_for_backward(training: Training, compute: Compute, samples: int) -> int:
    """The bytes that a forward pass on so many samples holds on to."""
    kept: dict[int, Tensor] = {}  # by address, since views share their storage

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()

    batch = [part[:samples].clone().to(compute.device) for part in training.data]
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: _), compute.autocast():
        training.losses(*batch)
    return sum(tensor.untyped_storage().nbytes() for tensor in kept.values())


def activation_bytes(training: Training, compute: Compute) -> float:
    """Of a whole batch. It leaves the model as it is, but in evaluation mode."""
    if training.batch <= 2 * max(PROBES):  # then finding out would take about as much
        return 0
    training.model.eval()  # or batch norms would learn from the probes
    few, more = (_kept_for_backward(training, compute, samples) for samples in PROBES)
    return (more - few) / (PROBES[1] - PROBES[0]) * training.batch


def training_bytes(weights: int, activations: float = 0) -> float:
    """Weights and Adam's two moments, with first the activations and then the gradients."""
    return 3 * weights + max(weights, activations)


@dataclass(frozen=True)
class Budget:
    """The checks on one piece of work, against the memory of the device that does it."""

    what: str
    remedy: str
    compute: Compute

    def require(self, needed: float) -> None:
        """Refuse the work if the device has fewer than `needed` bytes."""
        device = self.compute.device
        on_gpu = (
            torch.cuda.get_device_properties(device).total_memory if self.compute.cuda else None
        )
        require_memory(self.what, needed, self.remedy, on_gpu)

    def check_weights(self, build: Callable[[], nn.Module]) -> None:
        """Before the model is built, since that alone may take all the memory."""
        with torch.device("meta"):
            weights = weight_bytes(build())
        self.require(training_bytes(weights))
        require_memory(self.what, weights, self.remedy)  # it is built on the host

    def check_batches(self, training: Training) -> Training:
        """Refuse a training whose batches cannot fit. Returns it."""
        activations = activation_bytes(training, self.compute)
        self.require(training_bytes(weight_bytes(training.model), activations))
        return training
