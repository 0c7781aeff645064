"""`python -m voxelsight_worker.health`: a container's check that its worker still reports in."""

import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from voxelsight.home import home_folder

MARK = "reported"  # in a worker's folder; touched whenever the database has taken its report
FRESH_SECONDS = 30


def is_healthy(home: Path) -> bool:
    """Whether a worker on this host has reported to the database lately."""
    for mark in (home / "workers").glob(f"{socket.gethostname()}-*/{MARK}"):
        with suppress(FileNotFoundError):
            if time.time() - mark.stat().st_mtime < FRESH_SECONDS:
                return True
    return False


if __name__ == "__main__" and not is_healthy(home_folder(create=False)):
    sys.exit(
        f"No worker here has reported to the database in the last {FRESH_SECONDS} seconds. "
        "Its log says why."
    )
