"""Repairs that any process may run at any time: lost workers, lost messages, stray bytes."""

import logging
import threading
import time
from collections.abc import Callable

from sqlalchemy import select

from voxelsight_store.blobs.strays import sweep_storage
from voxelsight_store.db.tables import Job, Project, now
from voxelsight_store.jobs import dispatch, states, submission
from voxelsight_store.store import Store

log = logging.getLogger(__name__)


def sweep_jobs(store: Store) -> None:
    """Requeue the jobs whose lease has run out, and make up for lost and spare messages."""
    lapsed = Job.state == "running", Job.due < now()
    with store.sessions() as session:
        projects = set(session.scalars(select(Job.project).where(*lapsed)))
    for project in projects:
        ended = []
        with store.locked(project) as session:
            for job in session.scalars(select(Job).where(Job.project == project, *lapsed)).all():
                if job.state == "running":  # an earlier one's failure may have cancelled it
                    cause = "its worker stopped answering"
                    ended += states.crash(session, job, cause, store.settings.max_crashes)
        states.let_go(store, project, ended)
    submission.fail_interrupted(store)
    dispatch.tidy(store)


def _sweep_projects(store: Store) -> None:
    with store.sessions() as session:
        projects = session.scalars(select(Project.name)).all()
    for project in projects:
        states.let_go_of_all(store, project)
        sweep_storage(store, project)


def _repeat(sweep: Callable[[Store], None], store: Store, first: float, interval: float) -> None:
    def run() -> None:
        time.sleep(first)
        trouble = ""
        while True:
            try:
                sweep(store)
                trouble = ""
            except Exception as error:
                if str(error) != trouble:  # an outage is logged once
                    log.warning("A sweep failed, and will be tried again: %s", error)
                trouble = str(error)
            time.sleep(interval)

    threading.Thread(target=run, daemon=True).start()


def start(store: Store, storage: bool) -> None:
    """Sweep in the background. Only the API sweeps `storage`, since uploads are on its disk."""
    # A worker's sweeps matter only with the API down.
    _repeat(sweep_jobs, store, 0, 1 if storage else 10)
    if storage:
        interval = min(600, store.settings.expire_seconds)
        _repeat(_sweep_projects, store, min(interval, 30), interval)
