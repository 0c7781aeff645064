"""Repairs that any process may run at any time: lost workers, lost messages, stray bytes."""

import logging
import threading
import time
from collections.abc import Callable

from sqlalchemy import delete, select

from voxelsight_store import dispatch, states, submission
from voxelsight_store.deletion import unused_files
from voxelsight_store.files import drop_upload
from voxelsight_store.objects import file_path
from voxelsight_store.store import Store
from voxelsight_store.tables import File, Job, Project, Upload, Worker, now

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


def sweep_storage(store: Store, project: str) -> None:
    """Expire what was abandoned, and remove bytes that no row names."""
    objects, stale = store.objects, now() - store.settings.expire_seconds
    # Bytes are listed before rows are read, so whatever is being written now has its row.
    stored_files = objects.paths(f"{project}/files")
    outputs, checkpoints = (
        objects.folders(f"{project}/{kind}") for kind in ("outputs", "checkpoints")
    )
    with store.locked(project) as session:
        for file in unused_files(session, File.project == project, File.created < stale):
            session.delete(file)
        session.execute(delete(Worker).where(Worker.seen < stale))
    with store.sessions() as session:
        uploads = session.execute(
            select(Upload, Upload.touched < stale).where(Upload.project == project)
        ).all()
        files = {
            file_path(file) for file in session.scalars(select(File).where(File.project == project))
        }
        columns = Job.id, Job.key, Job.state, Job.attempt
        jobs = session.execute(select(*columns).where(Job.project == project)).all()
    for upload, expired in uploads:
        if expired:
            drop_upload(store, upload)
        files.add(file_path(upload))
    for path in set(stored_files) - files:
        objects.remove(path)
    by_id = {job.id: job for job in jobs}
    for folder in outputs:
        job = by_id.get(folder.rpartition("/")[2])
        if job is None or job.state in ("failed", "cancelled"):
            objects.remove_all(folder)
        elif job.state == "succeeded" and job.attempt > 1:
            for earlier in set(objects.folders(folder)) - {f"{folder}/{job.attempt}"}:
                objects.remove_all(earlier)
    resumable = {job.key for job in jobs} - {job.key for job in jobs if job.state == "succeeded"}
    for folder in checkpoints:
        if folder.rpartition("/")[2] not in resumable:
            objects.remove_all(folder)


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
