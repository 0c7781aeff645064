"""The worker's handle on its runner process."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from voxelsight.home import home_folder, server_command

# glibc would hand each large tensor back to the kernel, which then zeroes its pages again.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


class Died(Exception):
    """The runner ended in the middle of a job."""


class Runner:
    def __init__(self, frugality: int = 0) -> None:
        """Each step of `frugality` halves the pieces in which frozen networks are run."""
        self.frugality = frugality
        self.connection, theirs = Pipe()
        compiled = home_folder() / "workers" / "compiled"  # PyTorch's own place ends with a reboot
        caches = {
            f"{name}_CACHE_DIR": str(compiled / name.lower())
            for name in ("TORCHINDUCTOR", "TRITON")
        }
        self.process = subprocess.Popen(
            server_command("voxelsight_worker.runner", str(theirs.fileno())),
            stdin=subprocess.DEVNULL,
            process_group=0,  # so that whatever it starts can be killed with it
            pass_fds=[theirs.fileno()],
            env=ALLOCATOR | caches | os.environ | {"VOXELSIGHT_FRUGALITY": str(frugality)},
        )
        theirs.close()

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def _died(self) -> Died:
        code = self.process.wait()
        if code == -signal.SIGKILL:
            return Died("its runner was killed, most likely for lack of memory")
        return Died(
            f"its runner died ({signal.Signals(-code).name if code < 0 else f'exit {code}'})"
        )

    def send(self, **message: Any) -> None:
        try:
            self.connection.send_bytes(json.dumps(message).encode())
        except OSError as error:
            raise self._died() from error

    def receive(self, timeout: float) -> dict[str, Any] | None:
        try:
            return (
                json.loads(self.connection.recv_bytes()) if self.connection.poll(timeout) else None
            )
        except (EOFError, OSError) as error:
            raise self._died() from error

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.connection.close()
