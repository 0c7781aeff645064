"""The worker's handle on its runner process."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from multiprocessing import Pipe

from voxelsight.home import home_folder, server_command
from voxelsight.schemas.resources import Failure
from voxelsight_data.capacity import host_memory, own_memory
from voxelsight_data.io.limits import GIB
from voxelsight_worker import messages

# glibc would hand each large tensor back to the kernel, which then zeroes its pages again.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
MOST_MEMORY = 2 / 3  # a runner that was killed with more of the machine's would be killed again


class Died(Exception):
    """The runner ended in the middle of a job."""


class Runner:
    """A process that runs jobs.

    A fast path can kill the process, or leave CUDA unusable in it, and its error may surface
    anywhere later. So a job that fails after it used one goes on from its checkpoints in a new
    process, with none.
    """

    def __init__(self, batch_halvings: int = 0) -> None:
        """Frozen networks are run in batches that are halved so many times."""
        self.batch_halvings = batch_halvings
        self.job: messages.RunJob | None = None  # the one in hand, unless it has been asked to stop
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

    def send(self, message: messages.Message) -> None:
        """Raises `Died` if nobody is there to take it."""
        if isinstance(message, messages.RunJob):
            self.job, self.fast_paths = message, []
        elif isinstance(message, messages.Stop):
            self.job = None
        try:
            self.connection.send_bytes(message.encode())
        except OSError as error:
            raise self._died() from error

    def _read(self, timeout: float) -> messages.Message | None:
        try:
            if not self.connection.poll(timeout):
                return None
            return messages.decode(self.connection.recv_bytes())
        except (EOFError, OSError) as error:
            raise self._died() from error

    def receive(self, timeout: float) -> messages.Message | None:
        """The next news of the job, if any comes within so many seconds."""
        self.memory = own_memory(self.process.pid) or self.memory
        try:
            message = self._read(timeout)
        except Died as death:
            if refusal := self._too_large():
                failure = Failure(message=refusal, bad_input=True)
                return messages.Failed(failure=failure, restart=True)
            if self._go_on_plainly(str(death)):
                return None
            raise
        match message:
            case messages.UsingFastPath(name=name):
                self.fast_paths.append(name)
                return None
            case messages.Failed(failure=Failure(bad_input=False, message=text)):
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
        shutil.rmtree(self.job.out)
        self.job.out.mkdir()
        reason = f"a try with {' and '.join(self.fast_paths)} failed: {failure}"
        self.send(self.job.model_copy(update={"no_fast_paths": reason}))
        return True

    def kill(self) -> None:
        """With whatever it has started."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.connection.close()
