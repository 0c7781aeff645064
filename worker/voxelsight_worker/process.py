"""The worker's handle on its runner process."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from voxelsight.home import home_folder, server_command
from voxelsight_data.capacity import host_memory, own_memory
from voxelsight_data.io.limits import GIB

# glibc would hand each large tensor back to the kernel, which then zeroes its pages again.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
MOST_MEMORY = 2 / 3  # a runner that was killed with more of the machine's would be killed again
Message = dict[str, Any]


class Died(Exception):
    """The runner ended in the middle of a job."""


class Runner:
    """A process that runs jobs.

    A fast path can kill the process, or leave CUDA unusable in it, and its error may surface
    anywhere later. So a job that fails after it used one goes on from its checkpoints in a new
    process, with none.
    """

    def __init__(self, batch_halvings: int = 0) -> None:
        """Each step of `frugality` halves the pieces in which frozen networks are run."""
        self.batch_halvings = batch_halvings
        self.job: Message | None = None  # the one in hand, unless it has been asked to stop
        self.fast_paths: list[str] = []  # that it has used
        self._start()

    def _start(self) -> None:
        self.connection, theirs = Pipe()
        self.memory = 0  # bytes, when it was last looked at
        compiled = home_folder(create=False) / "workers" / "compiled"  # it outlasts a reboot
        caches = {
            f"{name}_CACHE_DIR": str(compiled / name.lower())
            for name in ("TORCHINDUCTOR", "TRITON")
        }
        self.process = subprocess.Popen(
            server_command("voxelsight_worker.runner", str(theirs.fileno())),
            stdin=subprocess.DEVNULL,
            process_group=0,  # so that whatever it starts can be killed with it
            pass_fds=[theirs.fileno()],
            env=ALLOCATOR
            | caches
            | os.environ
            | {"VOXELSIGHT_BATCH_HALVINGS": str(self.batch_halvings)},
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
        if message["type"] == "run":
            self.job, self.fast_paths = message, []
        elif message["type"] == "stop":
            self.job = None
        try:
            self.connection.send_bytes(json.dumps(message).encode())
        except OSError as error:
            raise self._died() from error

    def _read(self, timeout: float) -> Message | None:
        try:
            return (
                json.loads(self.connection.recv_bytes()) if self.connection.poll(timeout) else None
            )
        except (EOFError, OSError) as error:
            raise self._died() from error

    def receive(self, timeout: float) -> Message | None:
        self.memory = own_memory(self.process.pid) or self.memory
        try:
            message = self._read(timeout)
        except Died as death:
            if refusal := self._too_large():
                return {"type": "failed", "message": refusal, "bad_input": True, "restart": True}
            if self._go_on_plainly(str(death)):
                return None
            raise
        match message:
            case {"type": "fast-path", "name": name}:
                self.fast_paths.append(name)
                return None
            case {"type": "failed", "bad_input": False, "message": text}:
                if self._go_on_plainly(text.partition("\n")[0]):
                    return None
        return message

    def _too_large(self) -> str | None:
        """For a job that no estimate refused, and whose runner has died."""
        available = host_memory()
        if self.process.returncode != -signal.SIGKILL or self.memory < MOST_MEMORY * available:
            return None
        return (
            f"The job was killed when it had taken {self.memory / GIB:,.1f} GiB of memory, and the "
            f"machine has {available / GIB:,.1f} GiB. Lower its sizes, or use fewer voxels."
        )

    def _go_on_plainly(self, failure: str) -> bool:
        """Start the job again without fast paths, if one may be to blame."""
        if not (self.job and self.fast_paths):
            return False
        self.kill()
        self._start()
        shutil.rmtree(self.job["out"])
        Path(self.job["out"]).mkdir()
        reason = f"a try with {' and '.join(self.fast_paths)} failed: {failure}"
        self.send(**self.job, no_fast_paths=reason)
        return True

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.connection.close()
