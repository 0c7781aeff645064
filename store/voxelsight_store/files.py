"""Uploaded files: admitting them, and keeping them once they are whole."""

import shutil

from sqlalchemy import delete, select, update

from voxelsight_store import lookup
from voxelsight_store.errors import Refusal
from voxelsight_store.objects import file_path
from voxelsight_store.store import Store, new_id
from voxelsight_store.tables import File, Upload, now


def admit(store: Store, size: int) -> None:
    """Refuse `size` bytes before any of them is taken."""
    settings = store.settings
    if size > settings.max_file_bytes:
        raise Refusal(
            413,
            f"The file has {size:,} bytes, and this server takes at most "
            f"{settings.max_file_bytes:,}.",
        )
    if shutil.disk_usage(settings.home).free - size < settings.min_free_bytes:
        raise Refusal(
            507,
            f"The server's disk has no room for {size:,} more bytes. Delete what you no longer "
            "need.",
        )


def start_upload(
    store: Store, project: str, name: str, size: int, sha256: str | None, tus_metadata: str = ""
) -> Upload:
    """The upload's id is also that of the file that it will become."""
    admit(store, size)
    same = (
        Upload.project == project,
        Upload.name == name,
        Upload.size == size,
        Upload.sha256 == sha256,
    )
    with store.sessions() as session:
        for begun in session.scalars(select(Upload).where(*same)) if sha256 else []:
            if store.staging(project, begun.id).exists():
                touch_upload(store, begun.id)
                return begun  # so a client that was killed resumes without having kept anything
    upload = Upload(
        id=new_id("file"),
        project=project,
        name=name,
        size=size,
        sha256=sha256,
        tus_metadata=tus_metadata,
    )
    store.staging(project, upload.id).touch()
    with store.sessions.begin() as session:
        session.add(upload)
    return upload


def touch_upload(store: Store, upload_id: str) -> None:
    with store.sessions.begin() as session:
        session.execute(update(Upload).where(Upload.id == upload_id).values(touched=now()))


def drop_upload(store: Store, upload: Upload) -> None:
    with store.sessions.begin() as session:
        session.execute(delete(Upload).where(Upload.id == upload.id))
    store.staging(upload.project, upload.id).unlink(missing_ok=True)


def finish_upload(store: Store, upload: Upload, sha256: str) -> File:
    if upload.sha256 not in (None, sha256):
        drop_upload(store, upload)
        raise Refusal(
            460,
            f"{upload.name} arrived with SHA-256 {sha256}, not {upload.sha256}. Upload it again.",
        )
    file = File(
        id=upload.id,
        project=upload.project,
        name=upload.name,
        size=upload.size,
        sha256=sha256,
        tus_metadata=upload.tus_metadata,
    )
    store.objects.take(file_path(file), store.staging(upload.project, upload.id))
    with store.sessions.begin() as session:
        session.add(file)
        session.execute(delete(Upload).where(Upload.id == upload.id))
    return file


def get_upload(store: Store, project: str, upload_id: str) -> tuple[Upload | File, int]:
    """The upload and its offset, or the file that it has become."""
    with store.sessions() as session:
        upload = session.scalar(
            select(Upload).where(Upload.project == project, Upload.id == upload_id)
        )
        if upload and (staged := store.staging(project, upload.id)).exists():
            return upload, staged.stat().st_size
        file = lookup.find(session, File, project, upload_id, File.id == upload_id, what="upload")
        return file, file.size


def get_file(store: Store, project: str, ref: str) -> File:
    with store.sessions() as session:
        return lookup.find(session, File, project, ref)


def list_files(
    store: Store, project: str, cursor: str | None, limit: int, **equal: str | None
) -> tuple[list[File], str | None]:
    where = [getattr(File, name) == value for name, value in equal.items() if value]
    with store.sessions() as session:
        return lookup.page(session, File, project, cursor, limit, *where)
