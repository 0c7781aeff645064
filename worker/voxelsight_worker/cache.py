"""A worker's local copies of inputs, bounded in size."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from voxelsight.catalogue import STEPS
from voxelsight_store.export import describe
from voxelsight_store.objects import file_path, outputs_path
from voxelsight_store.store import Store
from voxelsight_store.tables import File, Job


def files_in(folder: Path) -> dict[str, int]:
    """The size of each file below `folder`, by its relative path."""
    return {
        p.relative_to(folder).as_posix(): p.stat().st_size
        for p in sorted(folder.rglob("*"))
        if p.is_file()
    }


def _imported(description: dict[str, Any], folder: Path, job: Job) -> dict[str, Any]:
    """An imported model holds its parts in folders of its own."""
    parts = {
        slot: [
            _imported(part, folder / "parts" / slot / str(i), job) for i, part in enumerate(members)
        ]
        for slot, members in description["parts"].items()
    }
    return description | {"id": job.id, "path": str(folder), "parts": parts}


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

    def provide(
        self, session: Session, source: str, scratch: Path, check: Callable[[], None]
    ) -> dict[str, Any]:
        """Fetch an input and its parts. Returns the fields of its `Input`."""
        if file := session.scalar(select(File).where(File.id == source)):
            session.commit()  # a long download must not hold a transaction open
            folder = self._fetch(file.id, {"data": file_path(file)}, scratch, check)
            return {
                "id": file.id,
                "kind": "file",
                "name": file.name,
                "key": file.sha256,
                "path": str(folder / "data"),
            }
        job = session.scalars(
            select(Job).where(Job.id == source).options(undefer(Job.summary), undefer(Job.files))
        ).one()
        session.commit()
        folder = self._fetch(
            job.id,
            {path: f"{outputs_path(job)}/{path}" for path in job.files or {}},
            scratch,
            check,
        )
        if job.kind == "import-model":
            return _imported(job.summary or {}, folder, job)
        parts = {
            slot: [self.provide(session, part, scratch, check) for part in ids]
            for slot, ids in job.inputs.items()
            if STEPS[job.kind].inputs[slot].kept
        }
        return describe(job) | {"id": job.id, "path": str(folder), "parts": parts}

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
