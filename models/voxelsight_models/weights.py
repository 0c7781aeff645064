"""Pretrained networks: where their weights come from, and loading them strictly.

Each is checked once against its architecture, then kept as safetensors in the weights folder.
"""

import importlib
import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from voxelsight.catalogue.metrics import METRICS
from voxelsight.catalogue.priors import PRIORS
from voxelsight.home import weights_file
from voxelsight.schemas.errors import InputError, VoxelsightError

State = dict[str, Tensor]


@dataclass(frozen=True)
class Source:
    address: str  # a URL, or a Hugging Face repository
    build: Callable[[], Any]
    rename: Callable[[State, Any], State] = lambda state, network: state
    fetch: Callable[[], State] | None = None  # if the address is no URL


def from_timm(name: str, repository: str | None = None) -> Source:
    def build(pretrained: bool = False) -> Any:
        import timm

        return timm.create_model(name, pretrained=pretrained)

    def rename(state: State, network: Any) -> State:
        from timm.models import vision_transformer as vit

        is_vit = isinstance(network, vit.VisionTransformer)
        return vit.checkpoint_filter_fn(state, network) if is_vit else state

    return Source(f"timm/{repository or name}", build, rename, lambda: build(True).state_dict())


def from_torchvision(name: str, file: str, **options: Any) -> Source:
    def build() -> Any:
        import torchvision

        return torchvision.models.get_model(name, **options)

    return Source(f"https://download.pytorch.org/models/{file}", build)


SHARED = {
    "resnet18": from_timm("resnet18.a1_in1k"),
    "resnet50": from_timm("resnet50.tv_in1k"),
    "dinov2": from_timm("vit_small_patch14_dinov2.lvd142m"),
    "vgg19": from_torchvision("vgg19", "vgg19-dcbb9e9d.pth"),
    "alexnet": from_torchvision("alexnet", "alexnet-owt-7be5be79.pth"),
}


@cache
def sources() -> dict[str, Source]:
    """The shared networks, and the `WEIGHTS` of each prior or metric that has its own."""
    found = dict(SHARED)
    for module in (*(prior.module for prior in PRIORS.values()), *METRICS.values()):
        found |= getattr(importlib.import_module(module), "WEIGHTS", {})
    return found


class MissingWeights(VoxelsightError):
    pass


def path(name: str) -> Path:
    if name not in sources():
        raise InputError(f"There are no weights called {name}. Choose from {', '.join(sources())}.")
    return weights_file(name)


def add(name: str, file: Path) -> None:
    """Keep the checkpoint in `file` as the weights `name`, if it fits that network exactly."""
    target, source = path(name), sources()[name]
    try:
        if file.suffix == ".safetensors":
            state = load_file(file)
        else:
            state = torch.load(file, map_location="cpu", weights_only=True)
        network = source.build()
        network.load_state_dict(source.rename(state, network), strict=True)
    except Exception as error:
        raise InputError(
            f"{file.name} does not hold the {name} weights: {' '.join(str(error).split())[:200]}\n"
            f"The right file is at {source.address}."
        ) from error
    _keep(network.state_dict(), target)


def _keep(state: State, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        partial = Path(folder) / target.name
        save_file({key: value.contiguous() for key, value in state.items()}, partial)
        partial.chmod(0o644)
        partial.replace(target)


def pull(name: str) -> None:
    """Download the weights `name` from their maker, unless we have them."""
    if path(name).exists():
        return None
    source = sources()[name]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "download"
        try:
            if os.environ.get("VOXELSIGHT_OFFLINE", "0") not in ("", "0"):
                raise OSError("VOXELSIGHT_OFFLINE is set")
            if source.fetch:
                return _keep(source.fetch(), path(name))
            torch.hub.download_url_to_file(source.address, str(file), progress=False)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:160]
            raise MissingWeights(
                f"The {name} weights are missing, and could not be downloaded ({reason}).\n"
                f"Run `voxelsight weights pull {name}` with a network, or fetch {source.address} "
                f"and run `voxelsight weights add {name} FILE`."
            ) from error
        return add(name, file)


def require(names: Iterable[str]) -> None:
    """Make sure of every one of `names`, and name all that cannot be had."""
    problems = []
    for name in sorted(names):
        try:
            pull(name)
        except MissingWeights as error:
            problems.append(str(error))
    if problems:
        raise MissingWeights("\n".join(problems))


def load(name: str) -> Any:
    """The network `name` with its pretrained weights: frozen, on the CPU."""
    with torch.random.fork_rng(devices=[]):  # building draws numbers that a seeded step needs
        pull(name)
        network = sources()[name].build()
    network.load_state_dict(load_file(path(name)), strict=True)
    return network.eval().requires_grad_(False)
