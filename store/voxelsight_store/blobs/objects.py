"""Stored bytes, in a folder or on S3. Every path but OWNER starts with its project."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import LocalStore, from_url

from voxelsight.schemas.errors import VoxelsightError
from voxelsight_store.db.tables import File, Job, Upload
from voxelsight_store.settings import Settings

OWNER = "database.id"
PIECE = 2**20
S3_PARTS = 10_000  # the most that one object may be sent in


def file_path(file: File | Upload) -> str:
    """Where an upload's bytes are stored."""
    return f"{file.project}/files/{file.id}"


def attempts_path(job: Job) -> str:
    """The folder of all that any attempt at the job has stored."""
    return f"{job.project}/outputs/{job.id}"


def outputs_path(job: Job) -> str:
    """Each attempt writes apart, so a worker that has lost its job harms nothing."""
    return f"{attempts_path(job)}/{job.attempt}"


def checkpoints_path(job: Job) -> str:
    """By key, so that the same request resumes what a cancelled job left."""
    return f"{job.project}/checkpoints/{job.key}"


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise VoxelsightError(f"The storage cannot be reached: {cause}") from error


class Objects:
    """The storage. Its paths are relative, with `/` between folders."""

    def __init__(self, settings: Settings) -> None:
        url = settings.storage_url
        with _reaching():
            self.store = from_url(url) if url else LocalStore(settings.home / "objects", mkdir=True)
        self.folder = self.store.prefix if isinstance(self.store, LocalStore) else None

    def claim(self, database: str, is_new: bool) -> None:
        """A database and a storage belong together from their first use.

        The sweeper removes bytes that no row names, so it must never meet another's bytes. And in
        an empty storage every stored file would count as lost, and be made again there.
        """
        with _reaching():
            try:
                owner = self.read(OWNER).decode().strip()
            except FileNotFoundError:
                if not is_new:
                    raise VoxelsightError(
                        f"The storage{f' at {self.folder}' if self.folder else ''} is not the one "
                        f"that this database has used: it has no {OWNER}. Mount it, or set "
                        "VOXELSIGHT_STORAGE_URL as on the other machines.\n"
                        f"If the stored files are lost for good, write {database} into a file "
                        f"{OWNER} there, and requests make them again."
                    ) from None
                self.store.put(OWNER, (owner := database).encode())
                self._flush(OWNER)
        if owner != database:
            raise VoxelsightError(
                "This storage belongs to another database. Set VOXELSIGHT_DATABASE_URL and "
                "VOXELSIGHT_STORAGE_URL as they were when it was filled, or choose an empty "
                "storage or home."
            )

    def require_mounted(self) -> None:
        """A folder that was moved or unmounted must not be made again, empty, and written to."""
        if self.folder and not (self.folder / OWNER).exists():
            raise OSError(f"The storage at {self.folder} was moved, unmounted or deleted.")

    def put(self, path: str, source: Path) -> None:
        """Store a copy of a local file, durably."""
        self.require_mounted()
        part = max(5 * PIECE, source.stat().st_size // S3_PARTS + 1)
        self.store.put(path, source, chunk_size=part, max_concurrency=4)
        self._flush(path)

    def take(self, path: str, source: Path) -> None:
        """Store a file that the caller is done with. On one disk, it is not written again."""
        self.require_mounted()
        if self.folder and self.folder.stat().st_dev == source.stat().st_dev:
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, self.folder / path)
            self._flush(path)
        else:
            self.put(path, source)
            source.unlink()

    def _flush(self, path: str) -> None:
        """A row must never outlive a power cut that the bytes it names did not."""
        self.require_mounted()
        if self.folder:
            for target in (self.folder / path, (self.folder / path).parent):
                if target.exists():  # a cancelled job's may be gone already
                    descriptor = os.open(target, os.O_RDONLY)
                    os.fsync(descriptor)
                    os.close(descriptor)

    def stream(self, path: str, start: int = 0, stop: int | None = None) -> Iterator[memoryview]:
        """By ranges, since obstore's own stream reads a local file in tiny pieces."""
        stop = self.store.head(path)["size"] if stop is None else stop
        for at in range(start, stop, 4 * PIECE):
            yield memoryview(self.store.get_range(path, start=at, end=min(at + 4 * PIECE, stop)))

    def read(self, path: str) -> bytes:
        """A small file, whole and unchecked."""
        return b"".join(self.stream(path))

    def paths(self, prefix: str) -> list[str]:
        """Of every file below that folder."""
        return [item["path"] for batch in self.store.list(prefix) for item in batch]

    def folders(self, prefix: str) -> list[str]:
        """Those directly within that folder."""
        return list(self.store.list_with_delimiter(prefix)["common_prefixes"])

    def remove(self, path: str) -> None:
        """One file, if it is there."""
        with suppress(FileNotFoundError):
            self.store.delete(path)

    def remove_all(self, prefix: str) -> None:
        """A folder with all that is in it, if it is there."""
        if self.folder:  # obstore would leave the folders, and any half-written file
            shutil.rmtree(self.folder / prefix, ignore_errors=True)
        elif paths := self.paths(prefix):
            self.store.delete(paths)
