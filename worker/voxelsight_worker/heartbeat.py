"""Renewing a job's lease and recording its progress, whatever else the worker is busy with."""

import logging
import threading
import time
from collections import deque
from typing import Any

from sqlalchemy.exc import DBAPIError

from voxelsight_store.jobs.attempts import Attempt, Lost
from voxelsight_worker import messages

BEAT_SECONDS = 0.3  # between looks for a cancel
NEWS_SECONDS = 1.0  # between writes of progress
log = logging.getLogger(__name__)


class Heartbeat(threading.Thread):
    """The thread of one attempt. `lost` is set once the job is no longer this worker's."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(daemon=True)
        self.attempt = attempt
        self.fraction, self.message = 0.0, "starting"
        self.events: deque[tuple[str, dict[str, Any]]] = deque()
        self.advanced = False  # whether a checkpoint was stored since the last write
        self.lost, self.done = threading.Event(), threading.Event()

    @property
    def status(self) -> tuple[float, str]:
        return self.fraction, self.message

    def note_progress(self, progress: messages.Progress) -> None:
        """It becomes an event too, unless only the fraction is new."""
        if progress.values or progress.message != self.message:
            self.events.append(("progress", progress.model_dump()))
        self.fraction, self.message = min(progress.fraction, 1), progress.message

    def note_log(self, text: str) -> None:
        """Add to the job's log."""
        self.events.append(("log", {"text": text}))

    def note_sample(self, sample: messages.Sample) -> None:
        """Add a picture to the job's events."""
        self.events.append(("sample", sample.model_dump()))

    def check(self) -> None:
        """Raise if the job was cancelled or given to another worker."""
        if self.lost.is_set():
            raise Lost

    def flush(self) -> None:
        """Write what has been noted, and renew the lease."""
        events, advanced = list(self.events.copy()), self.advanced
        self.attempt.renew(*self.status, events, advanced)
        self.advanced = self.advanced and not advanced
        for _ in events:
            self.events.popleft()

    def run(self) -> None:
        """Beat until `finish`, or until the job is lost."""
        written, renewed = self.status, time.monotonic() - NEWS_SECONDS
        while not self.done.wait(BEAT_SECONDS):
            try:
                age = time.monotonic() - renewed
                has_news = self.events or self.status != written
                is_due = age > self.attempt.store.settings.lease_seconds / 5
                if is_due or (has_news and age > NEWS_SECONDS):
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
        """Stop beating, and wait for a write that is under way."""
        self.done.set()
        self.join()
