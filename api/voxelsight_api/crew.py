"""The workers that `serve` starts, restarts and stops."""

import logging
import os
import subprocess
import threading
import time
from collections.abc import Callable

from voxelsight.home import server_command

log = logging.getLogger(__name__)


class Crew:
    def __init__(self, count: int | None, gpus: list[str], give_up: Callable[[], None]) -> None:
        """`count` workers for long jobs, or one for each GPU, and one more for short jobs."""
        count = max(1, len(gpus)) if count is None else count
        queues = ["long"] * count + ["short"] * bool(count)
        self.posts = [
            (queue, {"CUDA_VISIBLE_DEVICES": gpus[i % len(gpus)]} if gpus else {})
            for i, queue in enumerate(queues)
        ]
        self.processes = [self._start(*post) for post in self.posts]
        self.stopping, self.give_up = threading.Event(), give_up
        self.keeper = threading.Thread(target=self._keep, daemon=True)
        self.keeper.start()

    def _start(self, queue: str, device: dict[str, str]) -> subprocess.Popen[bytes]:
        command = server_command("voxelsight_worker", f"--queue={queue}", "--exit-with-parent")
        # In its own session, so that Ctrl-C reaches us alone and each worker is asked once.
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, env=os.environ | device, start_new_session=True
        )

    def _keep(self) -> None:
        failures: list[float] = []  # a worker that cannot start would leave jobs waiting forever
        while not self.stopping.wait(2):
            for i, process in enumerate(self.processes):
                if (code := process.poll()) is not None:
                    failures += [time.monotonic()] * (code > 0)
                    self.processes[i] = self._start(*self.posts[i])
            if sum(time.monotonic() - when < 60 for when in failures) > 8 * len(self.posts):
                log.error("The workers keep failing, as logged above, so the service stops")
                self.give_up()

    def stop(self) -> None:
        self.stopping.set()
        self.keeper.join()
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            try:
                process.wait(60)
            except subprocess.TimeoutExpired:
                process.kill()
