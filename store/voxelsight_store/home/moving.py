"""Ending a process whose home is moved or deleted while it runs."""

import logging
import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)


def leave_if_moved(home: Path) -> None:
    """Its open database would be in the new place, and every file that it opened in the old.

    It ends as on `voxelsight stop`, so that a command in the new place can start the service there.
    """
    opened = os.open(home, os.O_RDONLY)

    def is_in_place() -> bool:
        with suppress(OSError):  # a network file system that is away says nothing either way
            return home.exists() and os.path.samestat(os.fstat(opened), home.stat())
        return True

    def watch() -> None:
        while is_in_place():
            time.sleep(1)
        log.error("The home %s was moved or deleted, so this process stops", home)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
