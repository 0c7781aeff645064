"""Repairs that any process may run at any time: lost workers, lost messages, stray bytes."""

import logging
import threading
import time

from sqlalchemy import delete, select, update

from voxelsight_store import states
from voxelsight_store.deletion import unused_files
from voxelsight_store.files import drop_upload
from voxelsight_store.graph import is_ready
from voxelsight_store.objects import file_path
from voxelsight_store.store import Store
from voxelsight_store.tables import File, Job, Project, Upload, Worker, now

log = logging.getLogger(__name__)


def sweep_jobs(store: Store) -> None:
    """Requeue the jobs whose lease has run out, and publish those that are due."""
    overdue, running = Job.due < now(), Job.state == "running"
    with store.sessions() as session:
        projects = set(session.scalars(select(Job.project).where(overdue, running)))
        projects.update(session.scalars(select(Job.project).where(overdue, is_ready())))
    for project in projects:
        with store.locked(project) as session:
            for job in session.scalars(
                select(Job).where(Job.project == project, overdue, running)
            ).all():
                if job.state == "running":  # an earlier one's failure may have cancelled it
                    states.crash(
                        session, job, "its worker stopped answering", store.settings.max_crashes
                    )
            ready = states.to_publish(session, Job.project == project, Job.due <= now())
        store.publish(ready)


def hasten(store: Store, queues: list[str]) -> None:
    """For an idle worker: a job that is still waiting has lost its message, so end its backoff."""
    late = select(Job.id).where(
        is_ready(), Job.queue.in_(queues), Job.backoff > states.FIRST_BACKOFF
    )
    with store.sessions.begin() as session:
        if first := session.scalar(late.order_by(Job.number).limit(1)):
            session.execute(update(Job).where(Job.id == first, Job.state == "queued").values(due=0))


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


def start(store: Store, storage: bool) -> None:
    """Sweep in the background. Only the API sweeps `storage`, since uploads are on its disk."""

    def run() -> None:
        interval, swept = min(600, store.settings.expire_seconds), time.monotonic()
        while True:
            try:
                sweep_jobs(store)
                if storage and time.monotonic() - swept > min(interval, 30):
                    swept = time.monotonic() + interval
                    with store.sessions() as session:
                        projects = session.scalars(select(Project.name)).all()
                    for project in projects:
                        sweep_storage(store, project)
            except Exception as error:
                log.warning("A sweep failed, and will be tried again: %s", error)
            time.sleep(1 if storage else 10)  # a worker's sweeps matter only with the API down

    threading.Thread(target=run, daemon=True).start()
