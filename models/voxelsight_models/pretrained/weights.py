"""Pretrained networks: where their weights come from, and loading them strictly.

Each is checked once, against its maker's hash where that is known and against its architecture,
then kept as safetensors in the weights folder.
"""

import hashlib
import importlib
import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from voxelsight.home import weights_file
from voxelsight.planning.catalogue.metrics import METRICS
from voxelsight.planning.catalogue.priors import PRIORS
from voxelsight.schemas.errors import InputError, VoxelsightError
from voxelsight_models.pretrained.checkpoints import read_checkpoint

State = dict[str, Tensor]


@dataclass(frozen=True)
class Publication:
    """Where a network's weights are published, and how to build the network for them."""

    address: str  # a URL, or a Hugging Face repository
    build: Callable[[], Any]
    rename: Callable[[State, Any], State] = lambda state, network: state
    sha256: str = ""  # the published file's, or as much of its start as its maker gives
    revision: str | None = None  # the commit of a repository that holds that file
    fetch: Callable[[], State] | None = None  # for a repository with no known revision
    edition: str = ""  # in our copy's name, so that a copy of other weights is not taken for these


def from_timm(
    name: str, repository: str | None = None, revision: str | None = None, sha256: str = ""
) -> Publication:
    """`sha256` is that of the repository's `model.safetensors` at `revision`."""

    def build(pretrained: bool = False) -> Any:
        import timm

        return timm.create_model(name, pretrained=pretrained)

    def rename(state: State, network: Any) -> State:
        from timm.models import vision_transformer as vit

        is_vit = isinstance(network, vit.VisionTransformer)
        return vit.checkpoint_filter_fn(state, network) if is_vit else state

    address = f"timm/{repository or name}"
    if revision:
        return Publication(address, build, rename, sha256, revision)
    return Publication(address, build, rename, fetch=lambda: build(True).state_dict())


def from_torchvision(name: str, file: str, edition: str = "", **options: Any) -> Publication:
    """torchvision ends each file's name with the start of its SHA-256."""

    def build() -> Any:
        import torchvision

        return torchvision.models.get_model(name, **options)

    sha256 = Path(file).stem.rpartition("-")[2]
    return Publication(
        f"https://download.pytorch.org/models/{file}", build, sha256=sha256, edition=edition
    )


SHARED = {
    "resnet18": from_timm(
        "resnet18.a1_in1k",
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
        sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "resnet50": from_timm(
        "resnet50.tv_in1k",
        revision="78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
        sha256="5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    ),
    "dinov2": from_timm(
        "vit_small_patch14_dinov2.lvd142m",
        revision="4610ca143709d58a633b6397a74412c2c3842454",
        sha256="04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
    ),
    "vgg19": from_torchvision("vgg19", "vgg19-dcbb9e9d.pth"),
    "alexnet": from_torchvision("alexnet", "alexnet-owt-7be5be79.pth"),
}


@cache
def sources() -> dict[str, Publication]:
    """The shared networks, and the `WEIGHTS` of each prior or metric that has its own."""
    found = dict(SHARED)
    for module in (*(prior.module for prior in PRIORS.values()), *METRICS.values()):
        found |= getattr(importlib.import_module(module), "WEIGHTS", {})
    return found


class MissingWeights(VoxelsightError):
    """Pretrained weights that are not here, and could not be fetched."""

    pass


def path(name: str) -> Path:
    """Where our copy of the weights `name` is kept."""
    if name not in sources():
        raise InputError(f"There are no weights called {name}. Choose from {', '.join(sources())}.")
    edition = sources()[name].edition
    return weights_file(f"{name}-{edition}" if edition else name)


def _check_hash(source: Publication, file: Path) -> None:
    with file.open("rb") as content:
        found = hashlib.file_digest(content, "sha256").hexdigest()
    if not found.startswith(source.sha256):
        raise ValueError(f"its SHA-256 starts {found[:16]}, and the maker's {source.sha256[:16]}")


def _not_the_weights(name: str, file: Path, error: Exception) -> InputError:
    return InputError(
        f"{file.name} does not hold the {name} weights: {' '.join(str(error).split())[:200]}\n"
        f"The right file is at {sources()[name].address}."
    )


def add(name: str, file: Path) -> None:
    """Keep a file that a user fetched as the weights `name`, if it is the published one."""
    path(name)  # refuses a name that we do not know
    source = sources()[name]
    # A repository offers its weights in several formats, and we know the hash of its safetensors.
    if not source.revision or file.suffix == ".safetensors":
        try:
            _check_hash(source, file)
        except (OSError, ValueError) as error:
            raise _not_the_weights(name, file, error) from error
    convert(name, file)


def convert(name: str, file: Path) -> None:
    """Keep the checkpoint in `file` as the weights `name`, if it fits that network exactly."""
    target, source = path(name), sources()[name]
    try:
        state = load_file(file) if file.suffix == ".safetensors" else read_checkpoint(file)
        network = source.build()
        network.load_state_dict(source.rename(state, network), strict=True)
    except Exception as error:
        raise _not_the_weights(name, file, error) from error
    _keep(network.state_dict(), target)


def _keep(state: State, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        unfinished = Path(folder) / target.name
        save_file({key: value.contiguous() for key, value in state.items()}, unfinished)
        unfinished.chmod(0o644)
        unfinished.replace(target)


def _download(source: Publication, folder: Path) -> Path:
    """The published file, with its hash checked."""
    if source.revision:
        from huggingface_hub import hf_hub_download

        fetch = partial(
            hf_hub_download, source.address, "model.safetensors", revision=source.revision
        )
        try:
            _check_hash(source, file := Path(fetch()))
            return file
        except ValueError:  # the hub's cache would give a damaged copy again and again
            file = Path(fetch(force_download=True))
    else:
        file = folder / "download"
        torch.hub.download_url_to_file(source.address, str(file), progress=False)
    _check_hash(source, file)
    return file


def pull(name: str) -> None:
    """Download the weights `name` from their maker, unless we have them."""
    if path(name).exists():
        return None
    source = sources()[name]
    with tempfile.TemporaryDirectory() as folder:
        try:
            if os.environ.get("VOXELSIGHT_OFFLINE", "0") not in ("", "0"):
                raise OSError("VOXELSIGHT_OFFLINE is set")
            if source.fetch:
                return _keep(source.fetch(), path(name))
            file = _download(source, Path(folder))
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:160]
            raise MissingWeights(
                f"The {name} weights are missing, and could not be downloaded ({reason}).\n"
                f"Run `voxelsight weights pull {name}` with a network, or fetch {source.address} "
                f"and run `voxelsight weights add {name} FILE`."
            ) from error
        return convert(name, file)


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
