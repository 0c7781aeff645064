"""Commands that run on the server's machine. They reach its packages only as processes."""

import os
import sys
from argparse import Namespace
from typing import NoReturn

from voxelsight import home
from voxelsight.cli import display


def _become(package: str, *arguments: str) -> NoReturn:
    os.execv(sys.executable, home.server_command(package, *arguments))


def serve(arguments: Namespace) -> None:
    """Become the API, with its workers."""
    workers = [] if arguments.workers is None else [f"--workers={arguments.workers}"]
    _become("voxelsight_api", f"--host={arguments.host}", f"--port={arguments.port}", *workers)


def worker(arguments: Namespace) -> None:
    """Become a worker."""
    flags = [f"--queue={queue}" for queue in arguments.queue]
    if arguments.exit_when_idle:
        flags.append("--exit-when-idle")
    _become("voxelsight_worker", *flags)


def migrate(arguments: Namespace) -> None:
    """Bring the database up to date."""
    _become("voxelsight_store")


def weights(arguments: Namespace) -> None:
    """List, pull or add pretrained weights."""
    _become("voxelsight_worker.machine", str(arguments.json), arguments.action, *arguments.names)


def doctor(arguments: Namespace) -> None:
    """Check this machine's GPU, weights and home."""
    action = "thorough" if arguments.thorough else "doctor"
    more = ["verify"] if arguments.verify else []
    _become("voxelsight_worker.machine", str(arguments.json), action, *more)


def stop(arguments: Namespace) -> None:
    """End the local service, if it runs."""
    stopped = home.stop_service(home.home_folder())
    display.answer(
        arguments,
        {"stopped": stopped},
        ["Stopped." if stopped else "The local service was not running."],
    )


def options(arguments: Namespace) -> None:
    """Print every option, with its value in each preset."""
    from voxelsight.planning.presets import NAMES, describe

    found = describe()
    rows = [
        (name, *(entry[preset] for preset in NAMES), entry["description"])
        for name, entry in found.items()
    ]
    display.answer(arguments, found, display.table([("option", *NAMES, ""), *rows]))
