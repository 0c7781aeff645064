"""Reading stored files so that damage never passes for data."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

from voxelsight_store.blobs.objects import Objects, file_path, outputs_path
from voxelsight_store.db.tables import File, Job
from voxelsight_store.errors import Refusal


@dataclass(frozen=True)
class StoredFile:
    """Where some bytes are stored, and what they must be."""

    owner: str  # the id of the uploaded file, or of the job that made them
    name: str
    path: str
    size: int
    sha256: str | None  # release 0.1 recorded only the sizes of outputs
    suspect: bool = False  # damage was found in its owner before


class Damaged(Refusal):
    """Stored bytes are not what was stored. Whoever catches this passes it to `damage.record`."""

    def __init__(self, file: StoredFile, how: str) -> None:
        self.owner = file.owner
        self.cause = f"{file.name} of {file.owner} is damaged in storage: {how}."
        remedy = (
            "Upload it again, or run the same command again."
            if file.owner.startswith("file-")
            else "Run the request that made it again, and it is made anew."
        )
        super().__init__(500, f"{self.cause}\n{remedy}")


def stored_upload(file: File) -> StoredFile:
    """Where an uploaded file's bytes are, and what they must be."""
    return StoredFile(
        file.id, file.name, file_path(file), file.size, file.sha256, bool(file.damage)
    )


def stored_outputs(job: Job) -> dict[str, StoredFile]:
    """What a job made, by name. Its `files` and `checksums` must be loaded."""
    folder, checksums = outputs_path(job), job.checksums or {}
    return {
        name: StoredFile(
            job.id, name, f"{folder}/{name}", size, checksums.get(name), bool(job.damage)
        )
        for name, size in (job.files or {}).items()
    }


def check_size(objects: Objects, file: StoredFile) -> str | None:
    """Returns the storage's tag for this version of the file, which changes with any write."""
    try:
        found = objects.store.head(file.path)
    except FileNotFoundError as error:
        objects.require_mounted()  # a disk that is away has damaged nothing
        raise Damaged(file, "it is missing") from error
    if found["size"] != file.size:
        raise Damaged(file, f"it has {found['size']:,} bytes, not {file.size:,}")
    return found["e_tag"]


def read_checked(objects: Objects, file: StoredFile) -> Iterator[memoryview]:
    """The file in pieces. The last comes only once the whole has proved right."""
    check_size(objects, file)
    digest, done, hashing = hashlib.sha256(), 0, None
    with ThreadPoolExecutor(1) as hasher:  # it hashes one piece while the caller sends that on
        for piece in objects.stream(file.path, 0, file.size):
            if hashing:
                hashing.result()
            done += len(piece)
            if done < file.size:
                hashing = hasher.submit(digest.update, piece)
            else:
                digest.update(piece)
                if file.sha256 not in (None, digest.hexdigest()):
                    raise Damaged(file, "it does not match its checksum")
            yield piece


def check(objects: Objects, file: StoredFile) -> None:
    """Read it through. Raises `Damaged` unless it is what was stored."""
    for _ in read_checked(objects, file):
        pass


@lru_cache(256)
def _check_version(objects: Objects, file: StoredFile, tag: str | None) -> None:
    check(objects, file)


def check_once(objects: Objects, file: StoredFile) -> None:
    """As `check`, but a file that is read range by range is not hashed again for each."""
    _check_version(objects, file, check_size(objects, file))


def check_ahead(objects: Objects, file: StoredFile) -> None:
    """Before an answer begins, since after that damage can only cut it, and not be named."""
    if file.suspect:
        check(objects, file)
    else:
        check_size(objects, file)
