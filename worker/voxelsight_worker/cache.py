"""A worker's local copies of inputs, bounded in size. A copy that is wrong is fetched again."""

import hashlib
import logging
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sqlalchemy import select

from voxelsight.planning.artifacts import StoredArtifact
from voxelsight.schemas.provenance import Provenance
from voxelsight.schemas.resources import Failure
from voxelsight_store.blobs.checksums import StoredFile, read_checked, stored_outputs, stored_upload
from voxelsight_store.blobs.worker_copies import deleted_among
from voxelsight_store.db.tables import File
from voxelsight_store.jobs.dependencies import Output, output_of
from voxelsight_store.store import Store

# Any write to a copy shows in its stamp at once. A failing disk leaves no such trace, so a copy is
# also hashed again after this long. Hashing it for every job would take longer than one trial does.
TRUST_SECONDS = 600
Stamp = tuple[int, int, int]
log = logging.getLogger(__name__)


def _stamp(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True)
class Copy:
    """A local file as it was when it was last hashed."""

    stamp: Stamp | None
    size: int
    sha256: str | None
    hashed: float

    @classmethod
    def of(cls, path: Path) -> "Copy":
        """Hash it now."""
        stamp = _stamp(path)
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            return cls(stamp, file.tell(), sha256, time.monotonic())

    def is_untouched(self, path: Path) -> bool:
        """Never true of a file that was gone when it was stamped, and is still gone."""
        return self.stamp is not None and self.stamp == _stamp(path)


def files_in(folder: Path) -> list[str]:
    """The relative path of each file below `folder`."""
    return [p.relative_to(folder).as_posix() for p in sorted(folder.rglob("*")) if p.is_file()]


class Cache:
    """Has a folder for each file or job whose bytes it holds."""

    def __init__(self, store: Store, folder: Path) -> None:
        self.store, self.folder = store, folder
        self.entries: dict[str, dict[str, Copy]] = {}  # by id, from the least recently used
        self.lent: dict[Path, Copy] = {}  # to the job in hand
        for entry in sorted(folder.glob("*"), key=lambda entry: entry.stat().st_mtime):
            self.entries[entry.name] = {  # a killed worker's, which have yet to be checked
                name: Copy(None, (entry / name).stat().st_size, None, 0) for name in files_in(entry)
            }

    def add(self, name: str, made: Path, copies: dict[str, Copy]) -> None:
        """Keep the folder that the job `name` has just made."""
        self._evict(name)
        self.folder.mkdir(exist_ok=True)
        made.rename(self.folder / name)
        self.entries[name] = copies

    def _evict(self, name: str) -> None:
        self.entries.pop(name, None)
        shutil.rmtree(self.folder / name, ignore_errors=True)

    def _checked(self, path: Path, known: Copy, stored: StoredFile) -> Copy | None:
        """The copy, if it is still what is stored."""
        if known.is_untouched(path) and time.monotonic() - known.hashed < TRUST_SECONDS:
            return known
        try:
            copy = Copy.of(path)
        except OSError:
            copy = None
        if copy and copy.sha256 == (stored.sha256 or known.sha256):
            return copy
        log.warning("The copy of %s of %s is wrong or gone", stored.name, stored.owner)
        return None

    def _download(self, stored: StoredFile, path: Path, check: Callable[[], None]) -> Copy:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # rather than write over what a runner may have mapped
        with path.open("wb") as file:
            for piece in read_checked(self.store.objects, stored):
                check()
                file.write(piece)
        if stored.sha256 is None:
            return Copy.of(path)
        return Copy(_stamp(path), stored.size, stored.sha256, time.monotonic())

    def _fetch(self, name: str, files: dict[str, StoredFile], check: Callable[[], None]) -> Path:
        copies = self.entries[name] = self.entries.pop(name, {})
        (folder := self.folder / name).mkdir(parents=True, exist_ok=True)
        for local, stored in files.items():
            known, path = copies.pop(local, None), folder / local
            copy = known and self._checked(path, known, stored)
            copies[local] = copy or self._download(stored, path, check)
            self.lent[path] = copies[local]
        return folder

    def _provide_output(self, output: Output, check: Callable[[], None]) -> StoredArtifact:
        job = output.job
        folder = self._fetch(job.id, stored_outputs(job), check)
        dependencies = {
            slot: [self._provide_output(dependency, check) for dependency in outputs]
            for slot, outputs in output.dependencies.items()
        }
        failure = None
        if job.state != "succeeded":
            failure = Failure(**job.error) if job.error else Failure(message="It was cancelled.")
        return StoredArtifact(
            id=job.id,
            path=folder / output.folder,
            provenance=output.provenance,
            dependencies=dependencies,
            failure=failure,
        )

    def provide(self, source: str, check: Callable[[], None]) -> StoredArtifact:
        """Fetch the file or output with that id, and its dependencies. `check` can stop that."""
        with self.store.sessions() as session:  # a long download must not hold it open
            file = session.scalar(select(File).where(File.id == source))
            found = file or output_of(session, source)
        if isinstance(found, Output):
            return self._provide_output(found, check)
        return StoredArtifact(
            id=source,
            path=self._fetch(source, {"data": stored_upload(found)}, check) / "data",
            provenance=Provenance(kind="file", name=found.name, key=found.sha256),
        )

    def take_back(self) -> Literal["changed", "removed"] | None:
        """After a job: what happened, while it ran, to the files that it was lent."""
        lent, self.lent = self.lent, {}
        removed = False
        for path, copy in lent.items():
            try:
                if not copy.is_untouched(path) and Copy.of(path).sha256 != copy.sha256:
                    return "changed"
            except FileNotFoundError:
                removed = True
        return "removed" if removed else None

    def drop_deleted(self) -> None:
        """Remove the copies of what users have deleted."""
        if self.entries:
            for name in deleted_among(self.store, list(self.entries)):
                self._evict(name)

    def trim(self) -> None:
        """Between jobs: drop what was deleted, then the oldest past the limit."""
        self.drop_deleted()
        sizes = {
            name: sum(copy.size for copy in copies.values())
            for name, copies in self.entries.items()
        }
        excess = sum(sizes.values()) - self.store.settings.cache_bytes
        for name, size in sizes.items():
            if excess > 0 or not size:
                self._evict(name)
                excess -= size
