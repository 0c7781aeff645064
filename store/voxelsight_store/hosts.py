"""Keeping a SQLite home to one host. Over a network file system, two would corrupt it."""

import atexit
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from voxelsight.schemas.errors import VoxelsightError

FRESH_SECONDS = 40


def claim(home: Path) -> None:
    """Mark `home` as this host's while this process lives, unless another host has it."""
    folder, me = home / "hosts", socket.gethostname()
    folder.mkdir(exist_ok=True)
    (folder / me).touch()  # first, so that two hosts starting together both see the other
    for mark in folder.iterdir():
        if mark.name != me and (folder / me).stat().st_mtime - mark.stat().st_mtime < FRESH_SECONDS:
            (folder / me).unlink()
            raise VoxelsightError(
                f"{home} is in use on {mark.name}, and SQLite serves one host at a time.\n"
                f"Stop it there, or wait {FRESH_SECONDS} seconds if it was killed. "
                "To share a service between hosts, use PostgreSQL and Redis."
            )

    def renew() -> None:
        while True:
            time.sleep(FRESH_SECONDS / 8)
            with suppress(OSError):
                (folder / me).touch()

    threading.Thread(target=renew, daemon=True).start()
    atexit.register((folder / me).unlink, missing_ok=True)
