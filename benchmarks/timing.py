"""Timing, and printing one comparison."""

import statistics
import time
from collections.abc import Callable

import torch


def seconds(work: Callable[[], object], repeats: int = 3, warm: int = 1) -> float:
    """The median time of `work`, after `warm` untimed calls."""
    times = []
    for _ in range(warm + repeats):
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm:])


def show(work: str, unit: str, baseline: float, ours: float, note: str = "") -> None:
    """`unit` is a rate if it ends in `/s`, and otherwise a cost."""
    ratio = ours / baseline if unit.endswith("/s") else baseline / ours
    print(
        f"{work}: baseline {baseline:,.5g} {unit}, ours {ours:,.5g} {unit}, {ratio:.2f}x. {note}",
        flush=True,
    )
