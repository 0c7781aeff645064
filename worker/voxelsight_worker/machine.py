"""`voxelsight weights` and `voxelsight doctor`: what this machine has."""

import json
import logging
import platform
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from voxelsight import __version__
from voxelsight.cards import visible_cards
from voxelsight.schemas.errors import InputError, VoxelsightError
from voxelsight_models.checks.suite import run_checks
from voxelsight_models.pretrained import weights
from voxelsight_models.training.compute import best_compute
from voxelsight_models.training.devices import prove_device
from voxelsight_store import health
from voxelsight_store.blobs import verification
from voxelsight_store.settings import Settings
from voxelsight_store.store import Store

USUAL = ["resnet18", "resnet50", "dinov2"]


def manage_weights(action: str, arguments: list[str]) -> dict[str, str]:
    """Do `list`, `pull` or `add`. Returns a line on each of the weights concerned."""
    if action == "list":
        names = list(weights.sources())
    elif action == "add":
        names = arguments[:1]
        weights.add(arguments[0], Path(arguments[1]))
    else:
        names = arguments or USUAL
        weights.require(names)
    return {
        name: (
            f"{'present' if weights.path(name).exists() else 'missing'}  "
            f"{weights.sources()[name].address}"
        )
        for name in names
    }


def _device() -> str:
    proof, compute = prove_device(), best_compute()
    if proof.problem:
        return proof.problem
    if not compute.cuda:
        return f"none, so jobs run on the CPU ({compute.dtype})"
    card = torch.cuda.get_device_properties(compute.device)
    return (
        f"{proof.name}, compute capability {card.major}.{card.minor}, "
        f"{card.total_memory / 2**30:.0f} GiB ({compute.dtype})"
    )


def _versions() -> str:
    drivers = {f"NVIDIA driver {card.driver}" for card in visible_cards() if card.driver}
    ours = f"Voxelsight {__version__}, Python {platform.python_version()}"
    theirs = f"PyTorch {torch.__version__} for CUDA {torch.version.cuda or 'none'}"
    return ", ".join([ours, theirs, *drivers, platform.platform()])


def doctor() -> tuple[dict[str, str], bool]:
    """Findings, and whether jobs can run as they should."""
    found = {"gpu": _device()}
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
    return found | parts, not prove_device().problem and set(parts.values()) == {"ok"}


def verify_home(tell: Callable[[str, str], None]) -> bool:
    """Returns whether every stored file is whole."""
    findings = verification.verify(Store(Settings()))
    tell("stored files", str(findings))
    return not findings.problems


def show(name: str, text: str, width: int = 13) -> None:
    """Print one finding, with its lines aligned after its name."""
    print(f"{name:{width}} {text}".replace("\n", "\n" + " " * (width + 1)), flush=True)


def thorough_doctor(tell: Callable[[str, str], None]) -> bool:
    """`tell` each finding as soon as it is known. Returns whether all is as it should be."""
    tell("versions", _versions())
    found, healthy = doctor()
    for name, text in found.items():
        tell(name, text)
    failed = []
    for finding in run_checks():
        tell(finding.name, str(finding))
        if finding.verdict == "FAILED":
            failed.append(finding.name)
    tell("checks", f"FAILED: {', '.join(failed)}" if failed else "ok")
    return healthy and not failed


def main(as_json: str, action: str, *arguments: str) -> int:
    """Do the command that `cli/service.py` passed on. Returns the exit status."""
    found: dict[str, str] = {}
    try:
        tell: Callable[[str, str], None] = found.__setitem__
        if action == "thorough":
            tell = tell if as_json == "True" else partial(show, width=20)
            healthy = thorough_doctor(tell)
        elif action == "doctor":
            parts, healthy = doctor()
            found.update(parts)
        else:
            found, healthy = manage_weights(action, list(arguments)), True
        if action in ("doctor", "thorough") and "verify" in arguments:
            healthy = verify_home(tell) and healthy
    except VoxelsightError as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    if as_json == "True":
        print(json.dumps(found, indent=2))
    else:
        for name, text in found.items():
            show(name, text)
    return 0 if healthy else 1


if __name__ == "__main__":
    logging.getLogger("voxelsight_models").setLevel(logging.ERROR)  # the findings say the same
    sys.exit(main(*sys.argv[1:]))
