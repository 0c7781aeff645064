"""Speeds, for the doctor to print."""

import time
from collections.abc import Callable

import torch

from voxelsight_models.training.compute import Compute

SECONDS = 1.0


def per_second(work: Callable[[], object], items: int, compute: Compute) -> str:
    """How many items `work` gets through, over a second or one call, after a call to warm up."""

    def finished() -> float:
        work()
        if compute.cuda:
            torch.cuda.synchronize()
        return time.perf_counter()

    start = now = finished()
    calls = 0
    while now - start < SECONDS:
        now, calls = finished(), calls + 1
    rate = items * calls / (now - start)
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.1f}"
