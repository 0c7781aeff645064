"""The NVIDIA cards that a machine lists. Whether PyTorch can use one is for a worker to prove."""

import os
import re
import subprocess
from dataclasses import dataclass, replace

QUERY_SECONDS = 20
NO_CARDS = ("", "-1")  # values of CUDA_VISIBLE_DEVICES
GPU_REQUIRED = "VOXELSIGHT_GPU_REQUIRED"  # a worker that proved its card sets it for its runners


class DriverFault(Exception):
    """`nvidia-smi` is installed, but cannot say which cards there are."""


@dataclass(frozen=True)
class Card:
    """A GPU, as `nvidia-smi` describes it."""

    id: str  # its value for CUDA_VISIBLE_DEVICES
    name: str
    driver: int | None = None  # the major version, such as 580
    capability: tuple[int, int] | None = None


def _ask(fields: str) -> list[str]:
    """The lines that `nvidia-smi` prints, whether it succeeds or not."""
    process = subprocess.Popen(
        ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    try:
        answer, _ = process.communicate(timeout=QUERY_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()  # with no wait: a process that is stuck in the driver never ends
        raise DriverFault(f"`nvidia-smi` gave no answer in {QUERY_SECONDS} seconds") from None
    return answer.decode(errors="replace").strip().splitlines()


def _rows() -> list[str]:
    """A line for each of the machine's cards."""
    # Old drivers refuse a query for the capability.
    for fields in ("index,name,driver_version,compute_cap", "index,name,driver_version"):
        try:
            lines = _ask(fields)
        except OSError:  # it is not installed
            return []
        if rows := [line for line in lines if re.match(r"\d+, \S", line)]:
            return rows
    if not lines or "No devices were found" in lines:
        return []
    raise DriverFault(f"`nvidia-smi` says {lines[0][:200]!r}")


def _version(text: str) -> tuple[int, int] | None:
    """None for "[N/A]" and the like."""
    found = re.match(r"(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else None


def _card(line: str) -> Card:
    index, name, driver, capability, *_ = [*line.split(", "), "", ""]
    version = _version(driver)
    return Card(index, name, version[0] if version else None, _version(capability))


def list_cards() -> list[Card]:
    """The cards that CUDA_VISIBLE_DEVICES leaves to this process, in its order.

    Raises `DriverFault` if that cannot be told.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in NO_CARDS:
        return []
    cards = {card.id: card for card in map(_card, _rows())}
    if not cards:
        return []
    ids = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(cards)).split(",")
    # A UUID, a MIG slice or a scheduler's own number is in no row; a node's cards are mostly alike.
    first = next(iter(cards.values()))
    return [cards.get(id, replace(first, id=id)) for id in ids if id not in NO_CARDS]


def visible_cards() -> list[Card]:
    """`list_cards`, or none under a faulty driver, which the proof of the device reports."""
    try:
        return list_cards()
    except DriverFault:
        return []
