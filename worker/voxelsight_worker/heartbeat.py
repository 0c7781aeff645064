"""Renewing a job's lease and recording its progress, whatever else the worker is busy with."""

import logging
import threading
import time
from collections import deque
from typing import Any

from sqlalchemy.exc import DBAPIError

from voxelsight_store.jobs.attempts import Attempt, Lost

BEAT_SECONDS = 0.3  # between looks for a cancel
NEWS_SECONDS = 1.0  # between writes of progress
log = logging.getLogger(__name__)


class Heartbeat(threading.Thread):
    def __init__(self, attempt: Attempt) -> None:
        super().__init__(daemon=True)
        self.attempt = attempt
        self.status = (0.0, "starting")
        self.events: deque[tuple[str, dict[str, Any]]] = deque()
        self.advanced = False
        self.lost, self.done = threading.Event(), threading.Event()

    def check(self) -> None:
        if self.lost.is_set():
            raise Lost

    def flush(self) -> None:
        events, advanced = list(self.events.copy()), self.advanced
        self.attempt.renew(*self.status, events, advanced)
        self.advanced = self.advanced and not advanced
        for _ in events:
            self.events.popleft()

    def run(self) -> None:
        written, renewed = self.status, time.monotonic() - NEWS_SECONDS
        while not self.done.wait(BEAT_SECONDS):
            try:
                age, news = time.monotonic() - renewed, self.events or self.status != written
                if age > self.attempt.store.settings.lease_seconds / 5 or (
                    news and age > NEWS_SECONDS
                ):
                    written, renewed = self.status, time.monotonic()
                    self.flush()
                elif not self.attempt.is_held():
                    raise Lost
            except Lost:
                self.lost.set()
                return
            except DBAPIError as error:
                log.warning("The lease could not be renewed: %s", error.orig)

    def finish(self) -> None:
        self.done.set()
        self.join()
