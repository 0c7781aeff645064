"""Keeping a SQLite home to one host. Over a network file system, two would corrupt it."""

import atexit
import os
import socket
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from voxelsight.schemas.errors import VoxelsightError

FRESH_SECONDS = 40


def _rival(mine: Path) -> str | None:
    """Another host with a fresh mark. Ages are on the file server's clock, which all share."""
    now = mine.stat().st_mtime
    for mark in mine.parent.iterdir():
        host = mark.name.partition("+")[0]
        with suppress(FileNotFoundError):  # its process has just ended
            if now - mark.stat().st_mtime >= FRESH_SECONDS:
                mark.unlink()
            elif host != socket.gethostname():
                return host
    return None


@cache
def claim(home: Path) -> None:
    """Mark `home` as this host's while this process lives, unless another host has it."""
    # A mark for each process, or one that ended would free the home under the others.
    mine = home / "hosts" / f"{socket.gethostname()}+{os.getpid()}"
    mine.parent.mkdir(exist_ok=True)
    mine.touch()  # first, so that two hosts starting together both see the other
    if rival := _rival(mine):
        mine.unlink()
        raise VoxelsightError(
            f"{home} is in use on {rival}, and SQLite serves one host at a time.\n"
            f"Stop it there, or wait {FRESH_SECONDS} seconds if it was killed. "
            "To share a service between hosts, use PostgreSQL and Redis."
        )

    def renew() -> None:
        while True:
            time.sleep(FRESH_SECONDS / 8)
            with suppress(OSError):
                mine.touch()

    threading.Thread(target=renew, daemon=True).start()
    atexit.register(mine.unlink, missing_ok=True)
