"""A model and all of its parts as one tar file, which `import-model` reads."""

import json
import tarfile
from collections.abc import Iterator
from typing import Any

from voxelsight.schemas.resources import EXPORT_FORMAT, MANIFEST
from voxelsight_store.parts import Part, part_folder, stored_files, unfold
from voxelsight_store.store import Store
from voxelsight_store.tables import Job

Members = dict[str, tuple[str, int]]  # a file's name in the archive: its stored path and its size


def _collect(part: Part, folder: str, members: Members) -> dict[str, Any]:
    for name, stored in stored_files(part.job).items():
        if name.startswith(part.folder):
            members[folder + name.removeprefix(part.folder)] = stored
    parts = {
        slot: [
            _collect(inner, part_folder(folder, slot, i), members) for i, inner in enumerate(own)
        ]
        for slot, own in part.parts.items()
    }
    return part.about | {"parts": parts}


def _header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf()


def archive(store: Store, job: Job) -> Iterator[bytes | memoryview]:
    """Streams it: a bank can be larger than the API's memory."""
    members: Members = {}
    with store.sessions() as session:
        model = _collect(unfold(session, job.id), "", members)
    manifest = json.dumps({"format": EXPORT_FORMAT} | model).encode()
    yield _header(MANIFEST, len(manifest)) + manifest + bytes(-len(manifest) % tarfile.BLOCKSIZE)
    for name, (path, size) in members.items():
        yield _header(name, size)
        yield from store.objects.stream(path)
        yield bytes(-size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
