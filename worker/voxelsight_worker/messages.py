"""What a worker and its runner process say to each other."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from voxelsight.planning.artifacts import StoredArtifact
from voxelsight.schemas.resources import Failure
from voxelsight.schemas.selection import Selection

_KINDS: dict[str, type["Message"]] = {}


class Message(BaseModel):
    """It travels as JSON, with the name of its class."""

    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__] = cls

    def encode(self) -> bytes:
        """The bytes that `decode` takes."""
        return json.dumps([type(self).__name__, self.model_dump()], default=str).encode()


def decode(data: bytes) -> Message:
    """The message that those bytes encode."""
    kind, fields = json.loads(data)
    return _KINDS[kind].model_validate(fields)


# From the worker.


class Preload(Message):
    """Import the code that users will wait for, while there is no job."""


class RunJob(Message):
    """Run one job, whose inputs have been fetched."""

    kind: str
    options: dict[str, Any]  # as stored; the catalogue says what they are
    selection: Selection
    seed: int
    weights: list[str]
    inputs: dict[str, list[StoredArtifact]]
    out: Path
    checkpoints: Path
    save_every: float  # seconds
    no_fast_paths: str | None = None  # why it may use none


class Stop(Message):
    """Save a checkpoint and stop."""


class CheckpointStored(Message):
    """The runner may change that file again."""


# From the runner, during a job.


class Progress(Message):
    """How far the job is, from 0 to 1, with the values of its losses if it trains."""

    fraction: float
    message: str
    values: dict[str, int | float]


class Log(Message):
    """A warning or a traceback, for the job's log."""

    text: str


class Sample(Message):
    """A picture of how training is going."""

    jpeg: str  # in base64


class UsingFastPath(Message):
    """Sent before a fast path first runs, in case it kills the process."""

    name: str


class CheckpointSaved(Message):
    """A file in the checkpoints' folder is finished. The runner waits until it is stored."""

    name: str


# From the runner, to end a job.


class Ending(Message):
    """How a job ended in the runner."""

    restart: bool = False  # the process cannot be trusted with another job


class Succeeded(Ending):
    """Its files are in `RunJob.out`."""

    summary: dict[str, Any]  # as it is to be stored


class Failed(Ending):
    """With a cause that another try would meet again."""

    failure: Failure


class Interrupted(Ending):
    """It was asked to stop, and did."""


class OutOfMemory(Ending):
    """The GPU was full. Smaller batches may fit."""


class DiskFull(Ending):
    """It may succeed once there is room."""
