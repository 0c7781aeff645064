"""Pretrained networks: where their weights come from, and loading them strictly.

Each is checked once against its architecture, then kept as safetensors in the weights folder.
"""

import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from voxelsight.home import weights_file
from voxelsight.schemas.errors import InputError, VoxelsightError

State = dict[str, Tensor]
TORCHVISION = "https://download.pytorch.org/models"


@dataclass(frozen=True)
class Source:
    address: str  # a URL, or a Hugging Face repository
    terms: str
    build: Callable[[], nn.Module]
    rename: Callable[[State], State] = dict


def _timm(name: str, terms: str) -> Source:
    def build() -> nn.Module:
        import timm

        return timm.create_model(name)

    return Source(f"timm/{name}", terms, build)


def _torchvision(name: str, **options: Any) -> nn.Module:
    import torchvision

    network: nn.Module = torchvision.models.get_model(name, **options)
    return network


def _swav() -> nn.Module:
    network = _torchvision("resnet50")
    network.fc = nn.Identity()
    return network


def _swav_trunk(state: State) -> State:
    state = {key.removeprefix("module."): value for key, value in state.items()}
    return {k: v for k, v in state.items() if not k.startswith(("projection_head", "prototypes"))}


def _biggan() -> nn.Module:
    from pytorch_pretrained_biggan import BigGAN, BigGANConfig

    network: nn.Module = BigGAN(BigGANConfig())
    return network


SOURCES = {
    "resnet18": _timm("resnet18.a1_in1k", "Apache-2.0"),
    "resnet50": _timm("resnet50.tv_in1k", "BSD-3-Clause"),
    "dinov2": _timm("vit_small_patch14_dinov2.lvd142m", "Apache-2.0"),
    "clip": _timm("vit_large_patch14_clip_quickgelu_224.openai", "see OpenAI's model card"),
    "vgg19": Source(
        f"{TORCHVISION}/vgg19-dcbb9e9d.pth", "torchvision's", lambda: _torchvision("vgg19")
    ),
    "alexnet": Source(
        f"{TORCHVISION}/alexnet-owt-7be5be79.pth", "torchvision's", lambda: _torchvision("alexnet")
    ),
    "inception": Source(
        f"{TORCHVISION}/inception_v3_google-0cc3c7bd.pth",
        "torchvision's",
        lambda: _torchvision("inception_v3", transform_input=True, init_weights=False),
    ),
    "efficientnet": Source(
        f"{TORCHVISION}/efficientnet_b1_rwightman-bac287d4.pth",
        "torchvision's",
        lambda: _torchvision("efficientnet_b1"),
    ),
    "swav": Source(
        "https://dl.fbaipublicfiles.com/deepcluster/swav_800ep_pretrain.pth.tar",
        "CC BY-NC 4.0",
        _swav,
        _swav_trunk,
    ),
    "biggan": Source(
        "https://s3.amazonaws.com/models.huggingface.co/biggan/biggan-deep-128-pytorch_model.bin",
        "DeepMind's",
        _biggan,
    ),
}


class MissingWeights(VoxelsightError):
    pass


def path(name: str) -> Path:
    if name not in SOURCES:
        raise InputError(f"There are no weights called {name}. Choose from {', '.join(SOURCES)}.")
    return weights_file(name)


def add(name: str, file: Path) -> None:
    """Keep the checkpoint in `file` as the weights `name`, if it fits that network exactly."""
    target = path(name)
    try:
        state = torch.load(file, map_location="cpu", weights_only=True)  # reads safetensors too
        network = SOURCES[name].build()
        network.load_state_dict(SOURCES[name].rename(state), strict=True)
    except Exception as error:
        raise InputError(
            f"{file.name} does not hold the {name} weights: {' '.join(str(error).split())[:200]}\n"
            f"The right file is at {SOURCES[name].address}."
        ) from error
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        partial = Path(folder) / target.name
        save_file({key: value.contiguous() for key, value in network.state_dict().items()}, partial)
        partial.chmod(0o644)
        partial.replace(target)


def pull(name: str) -> None:
    """Download the weights `name` from their maker, unless we have them."""
    if path(name).exists():
        return
    address = SOURCES[name].address
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "download"
        try:
            if os.environ.get("VOXELSIGHT_OFFLINE", "0") not in ("", "0"):
                raise OSError("VOXELSIGHT_OFFLINE is set")
            if "://" in address:
                torch.hub.download_url_to_file(address, str(file), progress=False)
            else:
                file = Path(huggingface_hub.hf_hub_download(address, "model.safetensors"))
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:160]
            raise MissingWeights(
                f"The {name} weights are missing, and could not be downloaded ({reason}).\n"
                f"Run `voxelsight weights pull {name}` with a network, or fetch {address} "
                f"and run `voxelsight weights add {name} FILE`."
            ) from error
        add(name, file)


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
    pull(name)
    with torch.random.fork_rng(
        devices=[]
    ):  # building draws numbers that a seeded step must not miss
        network = SOURCES[name].build()
    network.load_state_dict(load_file(path(name)), strict=True)
    return network.eval().requires_grad_(False)
