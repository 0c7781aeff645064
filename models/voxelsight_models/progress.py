"""A progress bar for long work in the library, in a terminal or a notebook."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from voxelsight.schemas.steps import Monitor

QUIET_SECONDS = 2.0  # shorter work shows nothing


class _Display:
    """One bar for the stage at hand. In a log, a line at each quarter of it."""

    def __init__(self) -> None:
        console = Console(stderr=True, markup=False, highlight=False)
        self.is_live = console.is_terminal or console.is_jupyter
        self.bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
        )
        self.task = self.bar.add_task("", total=1)
        self.start = time.monotonic()
        self.stage, self.quarter = "", -1

    def update(self, fraction: float, stage: str, _: dict[str, float]) -> None:
        if time.monotonic() - self.start < QUIET_SECONDS:
            return
        if stage != self.stage:
            self.stage, self.quarter = stage, -1
            self.bar.reset(self.task, description=stage)
        if self.is_live:
            self.bar.start()
            self.bar.update(self.task, completed=fraction)
        elif int(4 * fraction) > self.quarter:
            self.quarter = int(4 * fraction)
            self.bar.console.print(f"{stage}, {fraction:.0%}")


@contextmanager
def progress_bar(show: bool = True) -> Iterator[Monitor]:
    """A monitor that shows its progress on standard error, if `show`."""
    if not show:
        yield Monitor()
        return
    display = _Display()
    try:
        yield Monitor(display.update)
    finally:
        if display.is_live:
            display.bar.stop()
