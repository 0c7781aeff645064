"""The workers that `serve` starts, restarts and stops."""

import logging
import os
import subprocess
import threading
import time
from collections.abc import Callable

from voxelsight.home import server_command
from voxelsight_store.jobs.workers import NO_GPU_STATUS

log = logging.getLogger(__name__)


class PoolWorker:
    """A worker process, with what is needed to start it again."""

    def __init__(self, queue: str, card: str | None, needs_gpu: bool = False) -> None:
        self.queue, self.card, self.needs_gpu = queue, card, needs_gpu
        self.start()

    def start(self) -> None:
        """A new process, on its queue and its card."""
        flags = [f"--queue={self.queue}", "--exit-with-parent"]
        if self.needs_gpu:
            flags.append("--exit-without-gpu")
        # Cards are numbered as nvidia-smi numbers them, unless the user has chosen some already.
        order = {} if "CUDA_VISIBLE_DEVICES" in os.environ else {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        card = order | {"CUDA_VISIBLE_DEVICES": self.card} if self.card else {}
        # In its own session, so that Ctrl-C reaches us alone and each worker is asked once.
        self.process = subprocess.Popen(
            server_command("voxelsight_worker", *flags),
            stdin=subprocess.PIPE,
            env=os.environ | card,
            start_new_session=True,
        )


class WorkerPool:
    """`count` workers for long jobs, or one for each card, and one more for short jobs.

    Of several cards, one that fails its proof loses its worker, which would otherwise take
    trainings to the CPU while good cards stand idle. If all fail, one worker stays on the CPU.
    """

    def __init__(self, count: int | None, cards: list[str], give_up: Callable[[], None]) -> None:
        count = max(1, len(cards)) if count is None else count
        queues = [*["long"] * count, "short"] if count else []
        needs_gpu = count > 1 and len(cards) > 1
        self.workers = [
            PoolWorker(
                queue, cards[i % len(cards)] if cards else None, needs_gpu and queue == "long"
            )
            for i, queue in enumerate(queues)
        ]
        self.stopping, self.give_up = threading.Event(), give_up
        self.keeper = threading.Thread(target=self._keep, daemon=True)
        self.keeper.start()

    def trainers(self) -> int:
        """How many workers for long jobs are running or starting."""
        return sum(worker.queue == "long" for worker in self.workers)

    def _keep(self) -> None:
        failures: list[float] = []  # a worker that cannot start would leave jobs waiting forever
        while not self.stopping.wait(2):
            for worker in self.workers:
                if (status := worker.process.poll()) is None:
                    continue
                if status == NO_GPU_STATUS and self.trainers() > 1:
                    self.workers = [other for other in self.workers if other is not worker]
                    continue
                if status == NO_GPU_STATUS:
                    worker.needs_gpu = False
                elif status > 0:
                    failures.append(time.monotonic())
                worker.start()
            if sum(time.monotonic() - when < 60 for when in failures) > 8 * len(self.workers):
                log.error("The workers keep failing, as logged above, so the service stops")
                self.give_up()

    def stop(self) -> None:
        """Ask each worker to stop, and kill one that has not after a minute."""
        self.stopping.set()
        self.keeper.join()
        for worker in self.workers:
            worker.process.terminate()
        for worker in self.workers:
            try:
                worker.process.wait(60)
            except subprocess.TimeoutExpired:
                worker.process.kill()
