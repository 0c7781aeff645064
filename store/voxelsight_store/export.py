"""A model and all of its parts as one tar file, which `import-model` reads."""

import json
import tarfile
from collections.abc import Iterator
from typing import Any

from sqlalchemy.orm import Session

from voxelsight.catalogue import STEPS
from voxelsight_store.lookup import find
from voxelsight_store.objects import outputs_path
from voxelsight_store.store import Store
from voxelsight_store.tables import Job

Members = dict[str, tuple[str, int]]  # a file's name in the archive: its stored path and its size


def describe(job: Job) -> dict[str, Any]:
    return {
        name: getattr(job, name) for name in ("kind", "name", "key", "seed", "options", "summary")
    }


def _collect(session: Session, job: Job, prefix: str, members: Members) -> dict[str, Any]:
    for path, size in (job.files or {}).items():
        members[prefix + path] = f"{outputs_path(job)}/{path}", size
    if job.kind == "import-model":
        return job.summary or {}
    parts = {
        slot: [
            _collect(
                session,
                find(session, Job, job.project, part),
                f"{prefix}parts/{slot}/{i}/",
                members,
            )
            for i, part in enumerate(ids)
        ]
        for slot, ids in job.inputs.items()
        if STEPS[job.kind].inputs[slot].kept
    }
    return describe(job) | {"parts": parts}


def _header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf()


def archive(store: Store, job: Job) -> Iterator[bytes | memoryview]:
    """Streams it: a bank can be larger than the API's memory."""
    members: Members = {}
    with store.sessions() as session:
        manifest = json.dumps(
            {"format": 1} | _collect(session, find(session, Job, job.project, job.id), "", members)
        ).encode()
    yield (
        _header("voxelsight-model.json", len(manifest))
        + manifest
        + bytes(-len(manifest) % tarfile.BLOCKSIZE)
    )
    for name, (path, size) in members.items():
        yield _header(name, size)
        yield from store.objects.stream(path)
        yield bytes(-size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
