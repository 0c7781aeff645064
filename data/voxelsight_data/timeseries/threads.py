"""Sharing the estimate's work among threads. NumPy and zlib work without the interpreter's lock."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import joblib

THREADS = min(joblib.cpu_count(), 4)  # each holds a block of voxels, or a run's sample


def in_threads[ItemT, ResultT](
    function: Callable[[ItemT], ResultT], items: Iterable[ItemT]
) -> list[ResultT]:
    """`function` of each item, in their order. No call may write what another reads or writes."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(function, items))
