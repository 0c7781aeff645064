"""How a worker shows that it is alive: to the database, and to its container's health check."""

import logging
import os
from pathlib import Path

from voxelsight_store.jobs import workers
from voxelsight_store.store import Store
from voxelsight_worker.health import MARK

log = logging.getLogger(__name__)


class Presence:
    """One worker's row in the table of workers, and the mark in its folder."""

    def __init__(self, store: Store, folder: Path, queues: list[str]) -> None:
        self.store, self.queues, self.mark = store, queues, folder / MARK
        self.name = f"{folder.name}-{os.getpid()}"
        self.device = workers.Device("pending", "being tested")

    def report(self, job: str | None = None) -> None:
        """Say that it is alive, with the job in hand. A failure to do so is only logged."""
        try:
            workers.announce(self.store, self.name, self.device, self.queues, job)
            if self.device.proof != "pending":
                for folder in reversed(self.mark.parents[:2]):  # someone may have cleared them
                    folder.mkdir(mode=0o700, exist_ok=True)
                self.mark.touch()
        except Exception as error:
            log.warning("The worker could not report in: %s", error)

    def withdraw(self) -> None:
        """Say that it has gone."""
        self.mark.unlink(missing_ok=True)
        workers.withdraw(self.store, self.name)
