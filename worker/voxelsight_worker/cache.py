"""A worker's local copies of inputs, bounded in size."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sqlalchemy import select

from voxelsight_store.objects import file_path
from voxelsight_store.parts import Part, stored_files, unfold
from voxelsight_store.store import Store
from voxelsight_store.tables import File, Job


def files_in(folder: Path) -> dict[str, int]:
    """The size of each file below `folder`, by its relative path."""
    return {
        p.relative_to(folder).as_posix(): p.stat().st_size
        for p in sorted(folder.rglob("*"))
        if p.is_file()
    }


class Cache:
    def __init__(self, store: Store, folder: Path) -> None:
        self.store, self.folder = store, folder
        self.sizes: dict[str, int] = {}  # by id, from the least recently used
        folder.mkdir(exist_ok=True)
        for entry in sorted(folder.iterdir(), key=lambda entry: entry.stat().st_mtime):
            self.sizes[entry.name] = sum(files_in(entry).values())

    def add(self, name: str, made: Path) -> None:
        self._evict(name)
        self.sizes[name] = sum(files_in(made).values())
        made.rename(self.folder / name)

    def _evict(self, name: str) -> None:
        self.sizes.pop(name, None)
        shutil.rmtree(self.folder / name, ignore_errors=True)

    def _fetch(
        self, name: str, paths: dict[str, str], scratch: Path, check: Callable[[], None]
    ) -> Path:
        if name not in self.sizes:
            (scratch / name).mkdir()
            for local, stored in paths.items():
                check()
                self.store.objects.fetch(stored, scratch / name / local)
            self.add(name, scratch / name)
        self.sizes[name] = self.sizes.pop(name)
        return self.folder / name

    def provide(self, source: str, scratch: Path, check: Callable[[], None]) -> dict[str, Any]:
        """Fetch an input and its parts. Returns the fields of its `Input`."""

        def fields(part: Part) -> dict[str, Any]:
            paths = {name: path for name, (path, _) in stored_files(part.job).items()}
            folder = self._fetch(part.job.id, paths, scratch, check) / part.folder
            parts = {slot: list(map(fields, members)) for slot, members in part.parts.items()}
            return part.about | {"id": part.job.id, "path": str(folder), "parts": parts}

        with self.store.sessions() as session:  # a long download must not hold it open
            found = session.scalar(select(File).where(File.id == source)) or unfold(session, source)
        if isinstance(found, Part):
            return fields(found)
        path = self._fetch(source, {"data": file_path(found)}, scratch, check) / "data"
        return {
            "id": source,
            "kind": "file",
            "name": found.name,
            "key": found.sha256,
            "path": str(path),
        }

    def trim(self) -> None:
        """Between jobs: drop what was deleted, then the oldest past the limit."""
        with self.store.sessions() as session:
            ids = list(self.sizes)
            alive = {
                *session.scalars(select(Job.id).where(Job.id.in_(ids))),
                *session.scalars(select(File.id).where(File.id.in_(ids))),
            }
        for name in set(ids) - alive:
            self._evict(name)
        while sum(self.sizes.values()) > self.store.settings.cache_bytes:
            self._evict(next(iter(self.sizes)))
