"""The local service's data folder, and finding, starting and stopping that service."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock, Timeout

from voxelsight import __version__
from voxelsight.schemas.errors import VoxelsightError

START_SECONDS = 300  # a first start from a network file system can take minutes


def home_folder(create: bool = True) -> Path:
    """Where the local service keeps everything: VOXELSIGHT_HOME, or else the user's own place."""
    folder = (
        Path(os.environ.get("VOXELSIGHT_HOME") or "~/.local/share/voxelsight")
        .expanduser()
        .resolve()
    )
    if create:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def weights_file(name: str) -> Path:
    """Outside the home, so that several homes share one copy."""
    folder = Path(
        os.environ.get("VOXELSIGHT_WEIGHTS") or "~/.cache/voxelsight/weights"
    ).expanduser()
    return folder / f"{name}.safetensors"


def service_lock(home: Path) -> FileLock:
    """Held by the service for as long as it runs."""
    return FileLock(home / "service.lock")


def _is_running(home: Path) -> bool:
    try:
        with service_lock(home).acquire(timeout=0):
            return False
    except Timeout:
        return True


def _address(home: Path) -> dict[str, str] | None:
    """A dead service's port may be a stranger's now, so the lock decides."""
    try:
        return json.loads((home / "service.json").read_bytes()) if _is_running(home) else None
    except FileNotFoundError:
        return None


def _is_elsewhere(address: dict[str, str]) -> bool:
    """On a shared file system, the port and the process may be another host's."""
    return address.get("host", socket.gethostname()) != socket.gethostname()


def running_service(home: Path) -> dict[str, str] | None:
    """Its `url` and `pid`, if it runs on this host."""
    address = _address(home)
    return None if address is None or _is_elsewhere(address) else address


def _refuse_if_elsewhere(home: Path) -> None:
    if (address := _address(home)) and _is_elsewhere(address):
        raise VoxelsightError(
            f"{home} is in use on {address['host']}. Run this command there, wait until that "
            "service has ended, or set VOXELSIGHT_HOME to another folder."
        )


def refuse_other_release(home: Path) -> None:
    """A service outlives an upgrade, and would mix its old code with the new."""
    if (service := running_service(home)) and service.get("version") != __version__:
        raise VoxelsightError(
            f"Another release of Voxelsight is still serving {home}. Run `voxelsight stop`, and "
            "then this command again. Running jobs save a checkpoint, and go on at the next start."
        )


def require_locks(home: Path) -> None:
    """Some clusters mount a file system with no locks, on which SQLite would be corrupted."""
    import fcntl  # late, since a client of a remote server may run on Windows

    with (home / "probe.lock").open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH)
            fcntl.lockf(file, fcntl.LOCK_SH)  # the kind that SQLite takes
        except OSError as error:
            raise VoxelsightError(
                f"The file system of {home} has no file locks ({error.strerror}). Set "
                "VOXELSIGHT_HOME to a folder on one that has, or have Lustre mounted with `flock`."
            ) from error


def server_command(package: str, *arguments: str) -> list[str]:
    """The command line that runs one of the server's modules with this Python."""
    if find_spec(package.partition(".")[0]) is None:
        raise VoxelsightError(
            "Only the client is installed. Set VOXELSIGHT_URL and VOXELSIGHT_TOKEN to use a "
            "server, "
            "or install the whole of Voxelsight."
        )
    # -P keeps a lab's own scripts in the current folder from shadowing the modules we import.
    return [sys.executable, "-P", "-m", package, *arguments]


def start_service(home: Path) -> str:
    """The local service's URL, after starting it in the background if need be."""
    command = server_command("voxelsight_api", "--port=0", "--exit-when-idle")
    require_locks(home)
    with FileLock(home / "start.lock"):
        process, deadline = None, time.monotonic() + START_SECONDS
        while not (service := running_service(home)):
            _refuse_if_elsewhere(home)
            if process is None and not _is_running(home):
                with (home / "service.log").open("w") as log:
                    process = subprocess.Popen(
                        command,
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        stderr=log,
                        start_new_session=True,
                        env=os.environ | {"VOXELSIGHT_HOME": str(home)},
                    )
            if (process and process.poll() is not None) or time.monotonic() > deadline:
                lines = (home / "service.log").read_text().splitlines()[-2:] if process else []
                raise VoxelsightError(f"The local service did not start. {' '.join(lines)}")
            time.sleep(0.03)
        return service["url"]


def stop_service(home: Path) -> bool:
    """Running jobs save a checkpoint and wait for the next start. False if it was not running."""
    _refuse_if_elsewhere(home)
    if not (service := running_service(home)):
        return False
    os.kill(int(service["pid"]), signal.SIGTERM)
    with service_lock(home):
        return True
