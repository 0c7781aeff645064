"""Connecting to SQLite or PostgreSQL, and bringing the schema up to date."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Engine, create_engine, event, make_url, text
from sqlalchemy.orm import Session

import voxelsight_migrations
from voxelsight.schemas.errors import VoxelsightError
from voxelsight_store.home import file_systems
from voxelsight_store.settings import Settings

BUSY_SECONDS = 30


def _set_journal(file: Path) -> None:
    """A write-ahead log on a local disk, and elsewhere a rollback journal.

    The log's index is a file that processes map into shared memory, which network file systems
    refuse or do not keep coherent. The journal needs only locks.
    """
    with closing(sqlite3.connect(file, timeout=BUSY_SECONDS)) as connection:
        if file_systems.is_local(file.parent):
            connection.execute("PRAGMA journal_mode = WAL")
        else:
            # In this mode a log from earlier is folded into the database with no shared memory.
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            connection.execute("PRAGMA journal_mode = DELETE")


def sqlite_engine(file: Path) -> Engine:
    """For a file that many processes share. It is made, private, if it is missing."""
    if not file.exists():  # closing an open database's file would drop SQLite's locks on it
        file.touch(0o600)
    # Two processes that create the file together collide, whatever their timeouts.
    with FileLock(f"{file}.lock"):
        try:
            _set_journal(file)
        except sqlite3.OperationalError as error:
            raise VoxelsightError(
                f"SQLite cannot open {file}: {error}.\nStop any other Voxelsight that uses this "
                "home, and check that its disk has room and can be written."
            ) from error
    engine = create_engine(
        URL.create("sqlite", database=str(file)),
        connect_args={"timeout": BUSY_SECONDS},
        pool_size=40,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        # With a rollback journal, a large transaction that spilled would shut out every reader.
        connection.execute("PRAGMA cache_spill = OFF")

    return engine


def connect(settings: Settings) -> Engine:
    """To PostgreSQL if the settings name it, and else to SQLite in the home."""
    if settings.database_url is None:
        return sqlite_engine(settings.home / "voxelsight.sqlite")
    url = make_url(settings.database_url).set(drivername="postgresql+psycopg")
    # A frozen client must not keep its locks.
    options = {"connect_timeout": 5, "options": "-c idle_in_transaction_session_timeout=30s"}
    return create_engine(
        url, pool_pre_ping=True, pool_size=10, max_overflow=30, connect_args=options
    )


def refresh_statistics(session: Session) -> None:
    """After many new jobs. PostgreSQL would plan for a minute more as if there were none."""
    if session.get_bind().dialect.name == "postgresql":
        session.execute(text("ANALYZE (SKIP_LOCKED) jobs, edges"))


def migrate(engine: Engine) -> None:
    """Bring the tables up to date. A newer release's database is refused."""
    from alembic import command, config, util

    alembic = config.Config()
    alembic.set_main_option("script_location", f"{voxelsight_migrations.__name__}:")
    with engine.begin() as connection:
        # One process at a time, and all or nothing.
        sqlite = engine.dialect.name == "sqlite"
        connection.execute(text("BEGIN IMMEDIATE" if sqlite else "SELECT pg_advisory_xact_lock(1)"))
        alembic.attributes["connection"] = connection
        try:
            command.upgrade(alembic, "head")
        except util.CommandError as error:
            raise VoxelsightError(
                f"This database was written by a newer Voxelsight ({error}). Upgrade to open it."
            ) from error
