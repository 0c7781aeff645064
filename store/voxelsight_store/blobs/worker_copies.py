"""Removing workers' copies of what has been deleted."""

import shutil
from collections.abc import Collection
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import select

from voxelsight_store.db.tables import File, Job
from voxelsight_store.store import Store


def deleted_among(store: Store, ids: Collection[str]) -> set[str]:
    """Those that are the id of no job and no file."""
    with store.sessions() as session:
        jobs = session.scalars(select(Job.id).where(Job.id.in_(ids))).all()
        files = session.scalars(select(File.id).where(File.id.in_(ids))).all()
    return set(ids) - {*jobs, *files}


def _is_alive(worker: Path) -> bool:
    try:
        with FileLock(worker / "lock").acquire(timeout=0):
            return False
    except Timeout:
        return True


def sweep_workers(store: Store) -> None:
    """Remove what workers of this home hold of deleted things. A killed one cannot do so itself."""
    for worker in (store.settings.home / "workers").glob("*-*"):
        places = (worker, worker / "elsewhere")
        copies = [path for place in places for path in place.glob("cache/*")]
        unfinished = [path for place in places for path in place.glob("scratch/*")]
        if unfinished and not _is_alive(worker):  # a live one stops its job first
            copies += unfinished
        deleted = deleted_among(store, {path.name for path in copies}) if copies else set()
        for path in copies:
            if path.name in deleted:
                shutil.rmtree(path, ignore_errors=True)
