"""`voxelsight weights` and `voxelsight doctor`: what this machine has."""

import json
import sys
from pathlib import Path

import torch

from voxelsight.schemas.errors import InputError, VoxelsightError
from voxelsight_models import weights
from voxelsight_models.compute import best_compute
from voxelsight_store import health, workers
from voxelsight_store.settings import Settings
from voxelsight_store.store import Store

USUAL = ["resnet18", "resnet50", "dinov2"]


def manage_weights(action: str, arguments: list[str]) -> dict[str, str]:
    names = (
        list(weights.sources())
        if action == "list"
        else arguments[:1]
        if action == "add"
        else arguments or USUAL
    )
    if action == "add":
        weights.add(arguments[0], Path(arguments[1]))
    elif action == "pull":
        weights.require(names)
    return {
        name: (
            f"{'present' if weights.path(name).exists() else 'missing'}  "
            f"{weights.sources()[name].address}"
        )
        for name in names
    }


def doctor() -> tuple[dict[str, str], bool]:
    """Findings, and whether jobs can run as they should."""
    compute = best_compute()
    unused = bool(workers.gpus()) and not compute.cuda
    device = torch.cuda.get_device_name() if compute.cuda else "none, so jobs run on the CPU"
    found = {
        "gpu": "one is present, but this PyTorch cannot use it; install the build for your driver"
        if unused
        else f"{device} ({compute.dtype})"
    }
    missing = [name for name in weights.sources() if not weights.path(name).exists()]
    found["weights"] = (
        f"not yet downloaded: {', '.join(missing)}; `voxelsight weights pull NAME` does that"
        if missing
        else "ok"
    )
    try:
        parts = health.check(Store(Settings()))
    except Exception as error:
        parts = {"database": f"cannot be opened: {str(error).splitlines()[0]}"}
    return found | parts, not unused and set(parts.values()) == {"ok"}


def main(as_json: str, action: str, *arguments: str) -> int:
    try:
        found, healthy = (
            doctor() if action == "doctor" else (manage_weights(action, list(arguments)), True)
        )
    except VoxelsightError as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    print(
        json.dumps(found, indent=2)
        if as_json == "True"
        else "\n".join(f"{name:13} {text}" for name, text in found.items())
    )
    return 0 if healthy else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
