"""A model and all of its dependencies as one tar file, for another service or the library."""

import hashlib
import json
import tarfile
from collections.abc import Iterator

from voxelsight.schemas.model_export import CHECKSUMS, MANIFEST, ExportedModel, part_folder
from voxelsight_store.blobs.checksums import StoredFile, check_ahead, read_checked, stored_outputs
from voxelsight_store.blobs.objects import Objects
from voxelsight_store.db.tables import Job
from voxelsight_store.jobs.dependencies import Output, output_of
from voxelsight_store.store import Store

Members = dict[str, StoredFile]  # by name in the archive


def _collect(output: Output, folder: str, members: Members) -> ExportedModel:
    """Its manifest. Its files and its dependencies' are added to `members`, under `folder`."""
    for name, stored in stored_outputs(output.job).items():
        if name.startswith(output.folder):
            members[folder + name.removeprefix(output.folder)] = stored
    parts = {
        slot: [
            _collect(dependency, folder + part_folder(slot, place), members)
            for place, dependency in enumerate(dependencies)
        ]
        for slot, dependencies in output.dependencies.items()
    }
    return ExportedModel(**dict(output.provenance), parts=parts)


def _header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf()


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def _member(name: str, content: bytes) -> bytes:
    return _header(name, len(content)) + content + _padding(len(content))


def _stream(objects: Objects, manifest: bytes, members: Members) -> Iterator[bytes | memoryview]:
    yield _member(MANIFEST, manifest)
    checksums = {MANIFEST: hashlib.sha256(manifest).hexdigest()}
    for name, file in members.items():
        yield _header(name, file.size)
        digest = hashlib.sha256()
        for piece in read_checked(objects, file):
            if file.sha256 is None:
                digest.update(piece)
            yield piece
        checksums[name] = file.sha256 or digest.hexdigest()
        yield _padding(file.size)
    yield _member(CHECKSUMS, json.dumps(checksums).encode())
    yield bytes(2 * tarfile.BLOCKSIZE)


def archive(store: Store, job: Job) -> Iterator[bytes | memoryview]:
    """The tar of a job's model, in pieces: a bank can be larger than the API's memory."""
    members: Members = {}
    with store.sessions() as session:
        model = _collect(output_of(session, job.id), "", members)
    for file in members.values():
        check_ahead(store.objects, file)
    return _stream(store.objects, model.as_file(), members)
