"""Whether the service's parts answer, and how much work it has."""

import shutil
from collections.abc import Callable

from sqlalchemy import func, select, text

from voxelsight_store.db.tables import Job
from voxelsight_store.store import Store


def check(store: Store) -> dict[str, str]:
    """For each part, "ok" or the kind of its failure. Details could name hosts."""

    def database() -> None:
        with store.sessions() as session:
            session.execute(text("SELECT 1"))

    def broker() -> None:
        with store.celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0).default_channel.queue_declare("short")

    probes: dict[str, Callable[[], object]] = {
        "database": database,
        "broker": broker,
        "storage": lambda: store.objects.folders(""),
    }
    found = {}
    for name, probe in probes.items():
        try:
            probe()
            found[name] = "ok"
        except Exception as error:
            found[name] = f"unreachable ({type(error).__name__})"
    free = shutil.disk_usage(store.settings.home).free
    return found | {
        "disk": "ok" if free >= store.settings.min_free_bytes else f"only {free:,} bytes are free"
    }


def job_counts(store: Store) -> dict[str, int]:
    """How many jobs of all projects are in each state."""
    with store.sessions() as session:
        return dict(
            session.execute(select(Job.state, func.count()).group_by(Job.state)).tuples().all()
        )
