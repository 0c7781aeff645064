"""Removing bytes that no row names: what a crash, a deletion or an abandoned upload left."""

from sqlalchemy import delete, select

from voxelsight_store.blobs.files import drop_upload
from voxelsight_store.blobs.objects import file_path
from voxelsight_store.blobs.worker_copies import sweep_workers
from voxelsight_store.db.tables import File, Job, Upload, Worker, now
from voxelsight_store.jobs.deletion import unused_files
from voxelsight_store.store import Store


def _sweep_files(store: Store, project: str) -> None:
    stale = now() - store.settings.expire_seconds
    stored = store.objects.paths(f"{project}/files")
    staged = list((store.settings.home / "uploads" / project).glob("*"))
    with store.locked(project) as session:
        for file in unused_files(session, File.project == project, File.created < stale):
            session.delete(file)
        uploads = session.execute(
            select(Upload, Upload.touched < stale).where(Upload.project == project)
        ).all()
        named = set(map(file_path, session.scalars(select(File).where(File.project == project))))
    under_way = set()
    for upload, expired in uploads:
        if expired:
            drop_upload(store, upload)
        under_way.add(upload.id)
        named.add(file_path(upload))
    for path in set(stored) - named:
        store.objects.remove(path)
    for growing in staged:
        if growing.name not in under_way:
            growing.unlink(missing_ok=True)


def _sweep_outputs(store: Store, project: str) -> None:
    objects = store.objects
    outputs = objects.folders(f"{project}/outputs")
    checkpoints = objects.folders(f"{project}/checkpoints")
    with store.sessions() as session:
        columns = Job.id, Job.key, Job.state, Job.attempt, Job.damage
        jobs = session.execute(select(*columns).where(Job.project == project)).all()
    by_id = {job.id: job for job in jobs}
    for folder in outputs:
        job = by_id.get(folder.rpartition("/")[2])
        if job is None or job.state in ("failed", "cancelled"):
            objects.remove_all(folder)
        elif job.state == "succeeded" and job.attempt > 1:
            for earlier in set(objects.folders(folder)) - {f"{folder}/{job.attempt}"}:
                objects.remove_all(earlier)
    done = {job.key for job in jobs if job.state == "succeeded" and not job.damage}
    resumable = {job.key for job in jobs if job.state != "succeeded"} - done
    for folder in checkpoints:
        if folder.rpartition("/")[2] not in resumable:
            objects.remove_all(folder)


def sweep_storage(store: Store, project: str) -> None:
    """Expire what was abandoned, and remove bytes that no row names.

    Bytes are listed before rows are read, so whatever is being written now has its row.
    """
    with store.sessions.begin() as session:
        session.execute(delete(Worker).where(Worker.seen < now() - store.settings.expire_seconds))
    _sweep_files(store, project)
    _sweep_outputs(store, project)
    sweep_workers(store)
