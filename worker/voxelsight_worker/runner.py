"""The process that runs steps. It alone imports torch, and it keeps models loaded between jobs.

It talks to its supervisor in JSON over the socket whose descriptor is its argument.
"""

import base64
import errno
import json
import logging
import os
import queue
import shutil
import signal
import sys
import threading
import time
import traceback
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from voxelsight.planning.catalogue import resolve
from voxelsight.planning.catalogue.steps import STEPS, run_step
from voxelsight.schemas.errors import InputError, Stopped, VoxelsightError
from voxelsight.schemas.selection import Selection
from voxelsight.schemas.steps import Artifact, Monitor, StepContext
from voxelsight_models.training.fallbacks import Watch, watching
from voxelsight_models.training.memory import is_out_of_memory, release_memory

Message = dict[str, Any]
BRIEF_SECONDS = 1.0  # such a job leaves little garbage, and the next may be waiting already


class Link(logging.Handler):
    """The runner's end of the socket. It passes on log records too."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(logging.WARNING)
        self.connection = Connection(descriptor)
        self.inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.stop = threading.Event()
        self.sending = threading.Lock()
        self.last = (0.0, "")

    def listen(self) -> None:
        try:
            while True:
                message = json.loads(self.connection.recv_bytes())
                if message["type"] == "stop":
                    self.stop.set()
                    continue
                if message["type"] == "run":
                    self.stop.clear()
                self.inbox.put(message)
        finally:
            os.killpg(0, signal.SIGKILL)  # the worker is gone, so nobody could store a result

    def send(self, message: Message) -> None:
        with self.sending:
            self.connection.send_bytes(json.dumps(message).encode())

    def emit(self, record: logging.LogRecord) -> None:
        self.send({"type": "log", "text": self.format(record)})

    def progress(self, fraction: float, message: str, values: dict[str, float]) -> None:
        if values or message != self.last[1] or time.monotonic() - self.last[0] > 0.2:
            self.last = time.monotonic(), message
            self.send(
                {"type": "progress", "fraction": fraction, "message": message, "values": values}
            )

    def sample(self, jpeg: bytes) -> None:
        self.send({"type": "sample", "jpeg": base64.b64encode(jpeg).decode()})

    def using(self, path: str) -> None:
        self.send({"type": "fast-path", "name": path})

    def saved(self, file: Path) -> None:
        self.send({"type": "checkpoint", "name": file.name})
        self.inbox.get()  # the file must not change until it is stored


def _input(fields: Message) -> Artifact:
    parts = {
        slot: [_input(part) for part in members]
        for slot, members in fields.get("dependencies", {}).items()
    }
    return replace(Artifact(**fields), path=Path(fields["path"]), dependencies=parts)


def run(job: Message, link: Link, watch: Watch) -> Message:
    step = STEPS[job["kind"]]
    if job["weights"]:
        link.progress(0, "checking weights", {})
        resolve("voxelsight_models.pretrained.weights:require")(job["weights"])
    context = StepContext(
        options=step.options(**job["options"]),
        inputs={
            slot: [_input(fields) for fields in members] for slot, members in job["inputs"].items()
        },
        out=Path(job["out"]),
        selection=Selection(**job["selection"]),
        seed=job["seed"],
        monitor=Monitor(
            link.progress,
            link.stop.is_set,
            Path(job["checkpoints"]),
            link.saved,
            link.sample,
            job["save_every"],
        ),
    )
    with watching(watch):
        summary = run_step(step, context)
    if watch.fallbacks:
        summary["fallbacks"] = watch.fallbacks
    return json.loads(json.dumps(summary), parse_constant=lambda _: None)  # type: ignore[no-any-return]


def outcome(job: Message, link: Link, watch: Watch) -> Message:
    try:
        return {"type": "succeeded", "summary": run(job, link, watch)}
    except Stopped:
        return {"type": "stopped"}
    except VoxelsightError as error:
        return {"type": "failed", "message": str(error), "bad_input": isinstance(error, InputError)}
    except Exception as error:
        link.send({"type": "log", "text": traceback.format_exc()})
        if is_out_of_memory(error):
            return {"type": "out-of-memory"}
        # torch and safetensors report a full disk in errors of their own, or as a short write.
        if (
            getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            or shutil.disk_usage(job["out"]).free < 2**20
        ):
            return {"type": "disk-full"}
        cause = str(error).strip().partition("\n")[0][:300]
        message = f"Unexpected {type(error).__name__}: {cause}\nThe job's log has the details."
        watch.spoiled = True  # an unforeseen error may have left the GPU unusable
        return {"type": "failed", "message": message, "bad_input": False}


def main() -> None:
    for name in (signal.SIGINT, signal.SIGTERM):  # Slurm signals every process; the worker decides
        signal.signal(name, signal.SIG_IGN)
    link = Link(int(sys.argv[1]))
    logging.getLogger().addHandler(link)
    threading.Thread(target=link.listen, daemon=True).start()
    while True:
        if (message := link.inbox.get())["type"] == "prepare":
            for step in STEPS.values():
                if step.preloaded:
                    resolve(step.function)
        else:
            start = time.monotonic()
            watch = Watch(message.get("no_fast_paths"), link.using)
            ending = outcome(message, link, watch)
            link.send(ending | {"restart": watch.spoiled})
            if not watch.spoiled:
                release_memory(collect=time.monotonic() - start > BRIEF_SECONDS)


if __name__ == "__main__":
    main()
