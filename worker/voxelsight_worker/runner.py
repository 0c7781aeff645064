"""The process that runs steps. It alone imports torch, and it keeps models loaded between jobs.

It talks to its supervisor in `messages` over the socket whose descriptor is its argument.
"""

import base64
import errno
import logging
import os
import queue
import shutil
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from voxelsight.planning.artifacts import open_artifact
from voxelsight.planning.catalogue import resolve
from voxelsight.planning.catalogue.steps import STEPS, run_step
from voxelsight.schemas.errors import InputError, Stopped, VoxelsightError
from voxelsight.schemas.resources import Failure
from voxelsight.schemas.steps import Monitor, StepContext
from voxelsight_models.training.fallbacks import Watch, watching
from voxelsight_models.training.memory import is_out_of_memory, release_memory
from voxelsight_worker import messages

PROGRESS_SECONDS = 0.2
BRIEF_SECONDS = 1.0  # such a job leaves little garbage, and the next may be waiting already


class Link(logging.Handler):
    """The runner's end of the socket. It passes on log records too."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(logging.WARNING)
        self.connection = Connection(descriptor)
        self.inbox: queue.SimpleQueue[messages.Message] = queue.SimpleQueue()
        self.stop = threading.Event()
        self.sending = threading.Lock()
        self.last_sent, self.last_message = 0.0, ""  # of progress

    def listen(self) -> None:
        """Fill the inbox for as long as the worker lives."""
        try:
            while True:
                message = messages.decode(self.connection.recv_bytes())
                if isinstance(message, messages.Stop):
                    self.stop.set()
                    continue
                if isinstance(message, messages.RunJob):
                    self.stop.clear()
                self.inbox.put(message)
        finally:
            os.killpg(0, signal.SIGKILL)  # the worker is gone, so nobody could store a result

    def send(self, message: messages.Message) -> None:
        """From any thread."""
        with self.sending:
            self.connection.send_bytes(message.encode())

    def emit(self, record: logging.LogRecord) -> None:
        """Put a record in the job's log."""
        self.send(messages.Log(text=self.format(record)))

    def progress(self, fraction: float, message: str, values: dict[str, float]) -> None:
        """Where only the fraction is new, it is sent a few times a second."""
        is_due = time.monotonic() - self.last_sent > PROGRESS_SECONDS
        if values or message != self.last_message or is_due:
            self.last_sent, self.last_message = time.monotonic(), message
            self.send(messages.Progress(fraction=fraction, message=message, values=values))

    def sample(self, jpeg: bytes) -> None:
        """Show a picture of how training is going."""
        self.send(messages.Sample(jpeg=base64.b64encode(jpeg).decode()))

    def using(self, path: str) -> None:
        """Say that the fast path with that name is about to run."""
        self.send(messages.UsingFastPath(name=path))

    def saved(self, file: Path) -> None:
        """Have a checkpoint stored. It waits for that, since the file must not change meanwhile."""
        self.send(messages.CheckpointSaved(name=file.name))
        self.inbox.get()


def _run(job: messages.RunJob, link: Link, watch: Watch) -> messages.Succeeded:
    step = STEPS[job.kind]
    if job.weights:
        link.progress(0, "checking weights", {})
        resolve("voxelsight_models.pretrained.weights:require")(job.weights)
    monitor = Monitor(
        on_progress=link.progress,
        stopping=link.stop.is_set,
        checkpoints=job.checkpoints,
        on_save=link.saved,
        on_sample=link.sample,
        save_every=job.save_every,
    )
    inputs = {slot: list(map(open_artifact, stored)) for slot, stored in job.inputs.items()}
    options = step.options(**job.options)
    context = StepContext(options, inputs, job.out, job.selection, job.seed, monitor, kind=job.kind)
    with watching(watch):
        summary = run_step(step, context)
    summary = summary.model_copy(update={"fallbacks": watch.fallbacks})
    return messages.Succeeded(summary=summary.as_stored())


def _is_disk_full(error: Exception, folder: Path) -> bool:
    """torch and safetensors report a full disk in errors of their own, or as a short write."""
    says_so = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    return says_so or shutil.disk_usage(folder).free < 2**20


def _ending(job: messages.RunJob, link: Link, watch: Watch) -> messages.Ending:
    try:
        return _run(job, link, watch)
    except Stopped:
        return messages.Interrupted()
    except VoxelsightError as error:
        failure = Failure(message=str(error), bad_input=isinstance(error, InputError))
        return messages.Failed(failure=failure)
    except Exception as error:
        link.send(messages.Log(text=traceback.format_exc()))
        if is_out_of_memory(error):
            return messages.OutOfMemory()
        if _is_disk_full(error, job.out):
            return messages.DiskFull()
        cause = str(error).strip().partition("\n")[0][:300]
        message = f"Unexpected {type(error).__name__}: {cause}\nThe job's log has the details."
        watch.spoiled = True  # an unforeseen error may have left the GPU unusable
        return messages.Failed(failure=Failure(message=message))


def _take(job: messages.RunJob, link: Link) -> None:
    start, watch = time.monotonic(), Watch(job.no_fast_paths, link.using)
    ending = _ending(job, link, watch)
    ending.restart = watch.spoiled
    link.send(ending)
    if not watch.spoiled:
        release_memory(collect=time.monotonic() - start > BRIEF_SECONDS)


def _preload() -> None:
    for step in STEPS.values():
        if step.preloaded:
            resolve(step.function)


def main() -> None:
    """Take jobs until the worker kills this process, or is gone."""
    for name in (signal.SIGINT, signal.SIGTERM):  # Slurm signals every process; the worker decides
        signal.signal(name, signal.SIG_IGN)
    link = Link(int(sys.argv[1]))
    logging.getLogger().addHandler(link)
    threading.Thread(target=link.listen, daemon=True).start()
    while True:
        match link.inbox.get():
            case messages.Preload():
                _preload()
            case messages.RunJob() as job:
                _take(job, link)


if __name__ == "__main__":
    main()
