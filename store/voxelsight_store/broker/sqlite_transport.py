"""kombu's SQLAlchemy transport, made fit for the embedded broker."""

from functools import cache, cached_property
from pathlib import Path
from queue import Empty
from typing import Any

from filelock import FileLock
from kombu.transport import sqlalchemy
from kombu.utils.json import loads
from sqlalchemy import Engine

from voxelsight.home import home_folder
from voxelsight_store.db.database import sqlite_engine
from voxelsight_store.home import file_systems

OLDEST = (
    "SELECT min(m.id) FROM kombu_message m JOIN kombu_queue q ON q.id = m.queue_id WHERE q.name = ?"
)


def _home() -> Path:
    """It is never made here: one that has been moved must not come back, empty."""
    return home_folder(create=False).resolve(strict=True)


@cache
def _engine(home: Path) -> Engine:
    return sqlite_engine(home / "broker.sqlite")


class Channel(sqlalchemy.Channel):
    """kombu's SQL channel, on the broker's file in one home."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._engines = {}  # kombu would share one among all channels, whatever their home
        super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]

    def _engine_from_config(self) -> Engine:
        return _engine(_home())

    def _new_queue(self, queue: str, **_: Any) -> None:
        with FileLock(_home() / "broker.lock"):  # the first use creates tables and rows
            self._get_or_create(queue)  # type: ignore[no-untyped-call]

    @cached_property
    def _reader(self) -> Any:
        """Kept open, since an idle worker looks forty times a second while another one trains."""
        return self._engine_from_config().raw_connection()

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        """Unlike kombu's, it deletes the message that it takes, and locks only if there is one."""
        ((oldest,),) = self._reader.execute(OLDEST, (queue,)).fetchall()
        if oldest:
            with self._engine_from_config().begin() as connection:
                take = "DELETE FROM kombu_message WHERE id = ? RETURNING payload"
                if payload := connection.exec_driver_sql(take, (oldest,)).scalar():
                    return loads(payload)
        raise Empty


class Transport(sqlalchemy.Transport):
    """kombu's SQL transport, with our channel and our pace of polling."""

    Channel = Channel

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]
        # As a transport option, it would be passed on to SQLAlchemy. On a network file system each
        # look takes a lock from a server that others share.
        self.polling_interval = 0.025 if file_systems.is_local(_home()) else 0.25
