"""Progress on standard error: bars in a terminal or a notebook, and plain lines in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich import progress as bars
from rich.console import Console

from voxelsight.schemas.resources import DefaultPreset, Job, Worker


class Notices:
    """What a user must hear about presets and devices. Each is said once."""

    def __init__(self) -> None:
        self.said: list[str] = []
        self.preset = "quick"  # of the latest submission

    def _say(self, text: str) -> None:
        if text not in self.said:
            self.said.append(text)
            print(text, file=sys.stderr)

    def explain(self, default: DefaultPreset) -> None:
        """Which preset the server chose, and why."""
        self._say(f"The preset is {default.preset}. {default.reason}")

    def warn_of(self, workers: list[Worker]) -> None:
        """Of those whose card goes unused, or that have none for a preset that needs one."""
        for worker in workers:
            problem = worker.problem
            trains_on_cpu = worker.proof == "cpu" and "long" in worker.queues
            if problem and not any(problem in text for text in self.said):
                self._say(f"Warning: a worker computes on the CPU. {problem}")
            if trains_on_cpu and self.preset != "quick":
                self._say(f"Warning: training with `{self.preset}` can take hours on a CPU.")


@contextmanager
def _display(
    show: bool, *columns: bars.ProgressColumn, transient: bool = False
) -> Iterator[bars.Progress]:
    console = Console(stderr=True, markup=False, highlight=False, quiet=not show, soft_wrap=True)
    live = show and (console.is_terminal or console.is_jupyter)
    label = bars.TextColumn("{task.description}", markup=False)
    display = bars.Progress(
        label,
        bars.BarColumn(20),
        bars.TaskProgressColumn(),
        *columns,
        console=console,
        disable=not live,
        transient=transient,
    )
    with display if live else nullcontext():
        yield display


@contextmanager
def transfer_bar(name: str, size: int, show: bool) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the bytes done so far. Only a large file gets a bar."""
    with _display(
        show and size > 2**24,
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(),
        transient=True,
    ) as display:
        task = display.add_task(name, total=size)
        yield lambda done: display.update(task, completed=done)


@contextmanager
def job_bars(show: bool) -> Iterator[Callable[[list[Job]], None]]:
    """Gives a function to call with the steps' latest states."""
    status = bars.TextColumn("{task.fields[status]}", markup=False)
    tasks: dict[str, bars.TaskID] = {}
    said: dict[str, tuple[str, int]] = {}
    with _display(show, bars.TimeRemainingColumn(), status) as display:

        def update(steps: list[Job]) -> None:
            """`steps` ends with the job that is awaited. Of a study's, it has the running ones."""
            for gone in tasks.keys() - {job.id for job in steps}:
                display.remove_task(tasks.pop(gone))
            for job in steps:
                if job.id not in tasks and (
                    job.state == "running"
                    or (job.state == "queued" and (len(steps) < 25 or job is steps[-1]))
                ):
                    tasks[job.id] = display.add_task(job.kind, total=1, status="")
                if job.id not in tasks:
                    continue
                text = job.message if job.state in ("queued", "running") else job.state
                display.update(
                    tasks[job.id],
                    completed=job.progress,
                    status=text,
                    visible=len(steps) < 25 or job.state != "succeeded",
                )
                news = (job.state, int(job.progress * 4))
                is_worth_a_line = job.state != "queued" or job.progress or "none serves" in text
                if display.disable and said.get(job.id) != news and is_worth_a_line:
                    said[job.id] = news
                    share = f", {job.progress:.0%}" if job.state == "running" else ""
                    display.console.print(f"{job.kind}: {text}{share}")

        yield update
