"""Proving that a GPU computes, and saying what would work if it does not.

`torch.cuda.is_available()` is not proof. It is true for a card that the build has no kernels for,
and it is false, with no error, under a driver that is too old.
"""

import os
import warnings
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from voxelsight.cards import GPU_REQUIRED, Card, DriverFault, list_cards, visible_cards
from voxelsight.schemas.errors import VoxelsightError
from voxelsight_models.training.fallbacks import spoil_process

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
OLDEST_DRIVER = {12: 525, 13: 580}  # on Linux, by CUDA's major version
DRIVER_REMEDY = (
    "Restart the machine, or install the NVIDIA driver again. "
    "If the machine has no card, set CUDA_VISIBLE_DEVICES=-1."
)


@dataclass(frozen=True)
class Proof:
    """The device that this process can compute on."""

    device: torch.device
    name: str  # the card's, or "CPU"
    problem: str | None = None  # why a card that is present goes unused, and the remedy


@dataclass(frozen=True)
class Build:
    """One of PyTorch's published builds, and the compute capabilities it has kernels for."""

    cuda: tuple[int, int]
    oldest: tuple[int, int]
    newest: tuple[int, int]

    @property
    def driver(self) -> int:
        return OLDEST_DRIVER[self.cuda[0]]

    def has_kernels_for(self, card: Card) -> bool:
        """True also where the card's capability is unknown."""
        return card.capability is None or self.oldest <= card.capability <= self.newest

    def __str__(self) -> str:
        major, minor = self.cuda
        return (
            f"PyTorch's CUDA {major}.{minor} build (`pip install --force-reinstall torch "
            f"torchvision --index-url https://download.pytorch.org/whl/cu{major}{minor}`)"
        )


# Newest first, from `torch.cuda.PYTORCH_RELEASES_CODE_CC` for x86-64 in PyTorch 2.14.
BUILDS = (Build((13, 0), (7, 5), (12, 9)), Build((12, 6), (5, 0), (9, 9)))


@cache
def prove_device() -> Proof:
    """The first visible GPU if it computes as the CPU does, else the CPU.

    Under a worker that took its jobs on the strength of a GPU, the CPU is an error instead.
    """
    proof = _prove()
    required = os.environ.get(GPU_REQUIRED)
    if proof.device == CPU and (proof.problem or required):
        spoil_process()  # CUDA remembers a failed start, even once the card works again
    if proof.device == CPU and required:
        raise VoxelsightError(
            "The GPU worked when this worker started, but no longer does. "
            f"{proof.problem or 'CUDA finds no card.'}\n"
            "Submit the job again once the card works, or restart the worker to use the CPU."
        )
    return proof


def _prove() -> Proof:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch's, about the same faults
        try:
            cards = [] if torch.cuda.is_available() else list_cards()
        except DriverFault as fault:
            return Proof(CPU, "CPU", f"CUDA finds no card, and {fault}. {DRIVER_REMEDY}")
        if not cards and not torch.cuda.is_available():
            return Proof(CPU, "CPU")
        try:
            if torch.equal(_kernels(GPU), _kernels(CPU)):
                return Proof(GPU, torch.cuda.get_device_name(GPU))
            error = "a test computation gave a wrong answer"
        except Exception as raised:  # PyTorch raises several kinds here, AssertionError among them
            error = str(raised).strip().partition("\n")[0]
        return Proof(CPU, "CPU", explain(cards[0] if cards else _opened_card(), error))


def _kernels(device: torch.device) -> Tensor:
    """Use PyTorch's own kernels, cuBLAS and cuDNN, on integers that every precision holds."""
    values = (torch.arange(64, dtype=torch.float32, device=device) % 3).view(8, 8)
    product = (values @ values).view(1, 1, 8, 8)
    sums = functional.conv2d(product, product.new_ones(2, 1, 2, 2))
    return sums.float().round().cpu()  # cuDNN may convolve by FFT, which is not exact


def _opened_card() -> Card:
    """The card that CUDA found. Its numbering may differ from that of `nvidia-smi`."""
    listed = next(iter(visible_cards()), Card("0", "GPU"))
    try:
        name, capability = torch.cuda.get_device_name(GPU), torch.cuda.get_device_capability(GPU)
    except Exception:
        return listed
    return replace(listed, name=name, capability=capability)


def explain(card: Card, error: str) -> str:
    """Why this PyTorch gave `error` on `card`, and which build or driver would work."""
    unused = f"PyTorch {torch.__version__} cannot use the {card.name}"
    if torch.version.cuda is None:
        return f"{unused}, because it was built without CUDA. {_remedy(card)}"
    cuda = int(torch.version.cuda.partition(".")[0])
    needed = OLDEST_DRIVER.get(cuda, 0)
    if "too old" in error or (card.driver and card.driver < needed):
        driver = f"driver {card.driver}" if card.driver else "its driver"
        cause = f"{driver} is too old for CUDA {torch.version.cuda}"
        return f"{unused}, because {cause}. {_remedy(card, cuda)}"
    if card.capability and _lacks_kernels(card, cuda, error):
        cause = "it has no kernels for compute capability {}.{}".format(*card.capability)
        return f"{unused}, because {cause}. {_remedy(card)}"
    advice = (
        f"{unused}: {error.partition('. ')[0].rstrip('.')}. Check that no other program fills or "
        "holds the card, and that this user or container may open it."
    )
    if card.driver and card.capability:  # both suit this build, so another would not help
        return advice
    return f"{advice} If that is not the cause: {_remedy(card, cuda)}"


def _lacks_kernels(card: Card, cuda: int, error: str) -> bool:
    return "no kernel image" in error or any(
        build.cuda[0] == cuda and not build.has_kernels_for(card) for build in BUILDS
    )


def _remedy(card: Card, failed_cuda: int | None = None) -> str:
    """The builds and drivers that suit `card`, given that a build for `failed_cuda` did not run."""
    builds = [build for build in BUILDS if build.has_kernels_for(card)]
    if not builds:
        return "No build that we know of has kernels for it; see https://pytorch.org/get-started."
    choices = []
    for build in builds:
        installed = build.cuda[0] == failed_cuda
        driver_suits = card.driver is not None and card.driver >= build.driver
        if driver_suits and not installed:
            choices.append(str(build))
            break
        if installed and not driver_suits:
            choices.append(f"NVIDIA driver {build.driver} or later")
        elif not driver_suits:
            choices.append(f"{build} with NVIDIA driver {build.driver} or later")
    return f"Install {', or '.join(choices or [f'{builds[0]} again'])}."
