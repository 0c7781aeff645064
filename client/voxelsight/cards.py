"""The NVIDIA cards that a machine lists. Whether PyTorch can use one is for a worker to prove."""

import os
import re
import subprocess
from dataclasses import dataclass, replace

QUERY_SECONDS = 20
GPU_REQUIRED = "VOXELSIGHT_GPU_REQUIRED"  # a worker that proved its card sets it for its runners


@dataclass(frozen=True)
class Card:
    """A GPU, as `nvidia-smi` describes it."""

    id: str  # its value for CUDA_VISIBLE_DEVICES
    name: str
    driver: int | None = None  # the major version, such as 580
    capability: tuple[int, int] | None = None


def _query(fields: str) -> list[str]:
    """A line for each card, or none if `nvidia-smi` is missing, fails or hangs."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        answer = subprocess.check_output(
            command, text=True, stderr=subprocess.DEVNULL, timeout=QUERY_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return [line for line in answer.splitlines() if re.match(r"\d+, ", line)]


def _version(text: str) -> tuple[int, int] | None:
    """None for "[N/A]" and the like."""
    found = re.match(r"(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else None


def _card(line: str) -> Card:
    index, name, driver, capability, *_ = [*line.split(", "), "", ""]
    version = _version(driver)
    return Card(index, name, version[0] if version else None, _version(capability))


def visible_cards() -> list[Card]:
    """The cards that CUDA_VISIBLE_DEVICES leaves to this process, in its order."""
    # Old drivers refuse a query for the capability.
    lines = _query("index,name,driver_version,compute_cap") or _query("index,name,driver_version")
    cards = {card.id: card for card in map(_card, lines)}
    if not cards:
        return []
    ids = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(cards)).split(",")
    # A UUID, a MIG slice or a scheduler's own number is in no row; a node's cards are mostly alike.
    first = next(iter(cards.values()))
    return [cards.get(id, replace(first, id=id)) for id in ids if id not in ("", "-1")]
