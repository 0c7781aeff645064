"""Which fast paths a job uses, and which it gave up for plain PyTorch.

It imports no torch, so that a runner can watch any step.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

log = logging.getLogger(__name__)


class Disagreement(Exception):
    """A fast path's answer is not the plain path's."""


@dataclass
class Watch:
    """One job's dealings with fast paths."""

    forbidden: str | None = None  # why the job may use none
    on_use: Callable[[str], None] = lambda _: None  # told of each before it runs
    used: set[str] = field(default_factory=set)
    fallbacks: dict[str, str] = field(default_factory=dict)  # why each was given up, by its name
    spoiled: bool = False  # whether the next job needs a new process


_current: ContextVar[Watch | None] = ContextVar("watch", default=None)


@contextmanager
def watching(watch: Watch) -> Iterator[Watch]:
    """Within it, fast paths report to `watch`."""
    token = _current.set(watch)
    try:
        if watch.forbidden:
            fall_back("fast paths", watch.forbidden)
        yield watch
    finally:
        _current.reset(token)


def may_use(path: str) -> bool:
    """Ask before running the fast path called `path`."""
    watch = _current.get() or Watch()
    if watch.forbidden:
        return False
    if path not in watch.used:
        watch.used.add(path)
        watch.on_use(path)
    return True


def fall_back(path: str, reason: str) -> None:
    """Say, once in a job's log and in its summary, that it goes on without `path`."""
    watch = _current.get() or Watch()
    if path not in watch.fallbacks:
        watch.fallbacks[path] = reason
        log.warning("Going on without %s, in plain PyTorch, which is slower: %s", path, reason)


def spoil_process() -> None:
    """Say that CUDA's state in this process cannot be trusted with another job."""
    if watch := _current.get():
        watch.spoiled = True


def describe(error: BaseException) -> str:
    """One line on an error and on what began it, which a failed CUDA capture would hide."""
    first = error
    while earlier := first.__cause__ or (not first.__suppress_context__ and first.__context__):
        first = earlier
    return _line(error) if first is error else f"{_line(error)}, after {_line(first)}"


def _line(error: BaseException) -> str:
    line = str(error).strip().partition("\n")[0][:300]
    return line if isinstance(error, Disagreement) else f"{type(error).__name__}: {line}"
