"""The database, the stored bytes and the queue, as one handle."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.orm import Session, sessionmaker

from voxelsight.home import refuse_other_release, require_locks
from voxelsight_store.blobs.objects import Objects
from voxelsight_store.broker.queue import make_celery
from voxelsight_store.db import database
from voxelsight_store.db.tables import Identity, Job, Project, Token
from voxelsight_store.home import hosts
from voxelsight_store.settings import Settings

DEFAULT_PROJECT = "default"
log = logging.getLogger(__name__)


def new_id(kind: str) -> str:
    """A random id that says what it is of, such as `model-3fa9c07b12de`."""
    return f"{kind}-{secrets.token_hex(6)}"


class Store:
    """Opening one migrates the database, and checks that the storage belongs to it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        for folder in ("objects", "uploads", "workers"):  # private even in a home that is not
            (settings.home / folder).mkdir(mode=0o700, exist_ok=True)
        if settings.database_url is None:
            require_locks(settings.home)
            refuse_other_release(settings.home)  # whose database must not be migrated under it
            hosts.claim(settings.home)
        self.engine = database.connect(settings)
        database.migrate(self.engine)
        self.sessions = sessionmaker(self.engine, expire_on_commit=False)
        self.objects = Objects(settings)
        with self.sessions() as session:
            identity = session.scalars(select(Identity.id)).one()
            is_new = not any(session.scalar(select(table.id).limit(1)) for table in (Token, Job))
        self.objects.claim(identity, is_new)
        self.celery = make_celery(settings)

    @contextmanager
    def locked(self, project: str) -> Iterator[Session]:
        """A transaction that has the project's jobs and their edges to itself."""
        with self.sessions.begin() as session:
            session.execute(update(Project).where(Project.name == project).values(name=project))
            yield session

    def staging(self, project: str, name: str) -> Path:
        """Where an upload grows, on the API's own disk."""
        folder = self.settings.home / "uploads" / project
        for level in (folder.parent, folder):  # but never the home, if that has been moved
            level.mkdir(mode=0o700, exist_ok=True)
        return folder / name
