"""Proving the worker's device, in a process of its own: a bad driver can crash or hang it."""

import ctypes
import json
import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from voxelsight.cards import NO_CARDS
from voxelsight.home import server_command
from voxelsight_store.jobs.workers import PROOF_SECONDS, REPORT_SECONDS, Device

TRIES_IF_BUSY = 3  # a card in exclusive mode is busy while another worker proves it


def _may_have_gpu() -> bool:
    """False only where none can work, which spares such a machine the import of PyTorch."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in NO_CARDS:
        return False
    if shutil.which("nvidia-smi") or Path("/dev/kfd").exists():  # the second is AMD's driver
        return True
    try:
        ctypes.CDLL("libcuda.so.1")  # a container may have it without nvidia-smi
    except OSError:
        return False
    return True


def _failed(how: str) -> Device:
    return Device(
        "cpu", problem=f"The test of the GPU {how}. Run `voxelsight doctor` on that machine."
    )


def _try_once(meanwhile: Callable[[], None]) -> Device:
    child = subprocess.Popen(
        server_command("voxelsight_worker.proof"), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    )
    try:
        for _ in range(PROOF_SECONDS // REPORT_SECONDS):
            meanwhile()
            try:
                output, _ = child.communicate(timeout=REPORT_SECONDS)
            except subprocess.TimeoutExpired:
                continue
            if child.returncode:
                return _failed(f"crashed with status {child.returncode}")
            return Device(**json.loads(output.splitlines()[-1]))
        return _failed(f"gave no answer in {PROOF_SECONDS} seconds")
    finally:
        child.kill()  # with no wait: a process that is stuck in the driver never ends


def prove(meanwhile: Callable[[], None]) -> Device:
    """What this worker computes on. `meanwhile` is called every few seconds until that is known."""
    if not _may_have_gpu():
        return Device("cpu")
    for _ in range(TRIES_IF_BUSY):
        device = _try_once(meanwhile)
        if "busy or unavailable" not in (device.problem or ""):
            break
    return device


def main() -> None:
    """In the child: try the device, and print the `Device` as JSON."""
    from voxelsight_models.training.devices import prove_device

    found = prove_device()
    device = Device("gpu" if found.device.type == "cuda" else "cpu", found.name, found.problem)
    print(json.dumps(asdict(device)))


if __name__ == "__main__":
    main()
