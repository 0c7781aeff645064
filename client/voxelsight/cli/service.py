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
    workers = [] if arguments.workers is None else [f"--workers={arguments.workers}"]
    _become("voxelsight_api", f"--host={arguments.host}", f"--port={arguments.port}", *workers)


def worker(arguments: Namespace) -> None:
    _become(
        "voxelsight_worker",
        *(f"--queue={queue}" for queue in arguments.queue),
        *["--exit-when-idle"] * arguments.exit_when_idle,
    )


def migrate(arguments: Namespace) -> None:
    _become("voxelsight_store")


def weights(arguments: Namespace) -> None:
    _become("voxelsight_worker.machine", str(arguments.json), arguments.action, *arguments.names)


def doctor(arguments: Namespace) -> None:
    action = "thorough" if arguments.thorough else "doctor"
    more = ["verify"] if arguments.verify else []
    _become("voxelsight_worker.machine", str(arguments.json), action, *more)


def stop(arguments: Namespace) -> None:
    stopped = home.stop_service(home.home_folder())
    display.answer(
        arguments,
        {"stopped": stopped},
        ["Stopped." if stopped else "The local service was not running."],
    )


def options(arguments: Namespace) -> None:
    from voxelsight.planning.presets import NAMES, describe

    found = describe()
    rows = [
        (name, *(entry[preset] for preset in NAMES), entry["description"])
        for name, entry in found.items()
    ]
    display.answer(arguments, found, display.table([("option", *NAMES, ""), *rows]))
