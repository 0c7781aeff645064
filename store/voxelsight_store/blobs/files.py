"""Uploaded files: admitting them, and keeping them once they are whole."""

import shutil

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from voxelsight_store.blobs.objects import file_path
from voxelsight_store.db import lookup
from voxelsight_store.db.tables import File, Upload, now
from voxelsight_store.errors import Refusal
from voxelsight_store.store import Store, new_id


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


def _same[RowT: (File, Upload)](
    session: Session, table: type[RowT], project: str, name: str, size: int, sha256: str
) -> RowT | None:
    same = select(table).filter_by(project=project, name=name, size=size, sha256=sha256)
    return session.scalar(same.order_by(table.number.desc()).limit(1))


def start_upload(
    store: Store, project: str, name: str, size: int, sha256: str | None, tus_metadata: str = ""
) -> Upload:
    """The upload's id is also that of the file that it will become.

    Uploads of one name and checksum are one upload, so a client that was killed resumes without
    having kept anything, and several at once make one file. If that file is there already, the
    upload replaces its bytes, which mends any damage.
    """
    admit(store, size)
    with store.locked(project) as session:
        begun = stored = None
        if sha256:
            begun = _same(session, Upload, project, name, size, sha256)
            stored = _same(session, File, project, name, size, sha256)
        if begun:
            begun.touched = now()
            return begun
        upload = Upload(
            id=stored.id if stored else new_id("file"),
            project=project,
            name=name,
            size=size,
            sha256=sha256,
            tus_metadata=tus_metadata,
        )
        session.add(upload)
        store.staging(project, upload.id).touch()
    return upload


def touch_upload(store: Store, upload_id: str) -> None:
    """Put off its expiry."""
    with store.sessions.begin() as session:
        session.execute(update(Upload).where(Upload.id == upload_id).values(touched=now()))


def drop_upload(store: Store, upload: Upload) -> None:
    """Remove it, with the bytes that have arrived."""
    with store.sessions.begin() as session:
        session.execute(delete(Upload).where(Upload.id == upload.id))
    store.staging(upload.project, upload.id).unlink(missing_ok=True)


def _twin(session: Session, upload: Upload, sha256: str) -> File | None:
    """The file that the upload's name stands for now, if it has the same bytes."""
    named = select(File).filter_by(project=upload.project, name=upload.name)
    file = session.scalar(named.order_by(File.number.desc()).limit(1))
    return file if file and file.sha256 == sha256 else None


def finish_upload(store: Store, upload: Upload, sha256: str, keep_id: bool = True) -> File:
    """Unless the client was promised the upload's id, a file that is there is not kept twice."""
    if upload.sha256 not in (None, sha256):
        drop_upload(store, upload)
        raise Refusal(
            460,
            f"{upload.name} arrived with SHA-256 {sha256}, not {upload.sha256}. Upload it again.",
        )
    with store.sessions() as session:
        place = (None if keep_id else _twin(session, upload, sha256)) or upload
    store.objects.take(file_path(place), store.staging(upload.project, upload.id))
    with store.locked(upload.project) as session:
        begun = session.scalar(delete(Upload).where(Upload.id == upload.id).returning(Upload.id))
        file = session.scalar(select(File).where(File.id == place.id))
        if file:
            file.damage, file.created = None, session.scalars(select(now())).one()
        elif begun and place is upload:
            file = None if keep_id else _twin(session, upload, sha256)  # one that came meanwhile
            if file is None:
                columns = ("id", "project", "name", "size", "tus_metadata")
                file = File(sha256=sha256, **{name: getattr(upload, name) for name in columns})
                session.add(file)
    if file is None or file.id != place.id:
        store.objects.remove(file_path(place))
    if file is None:
        raise Refusal(404, f"{upload.name} was deleted while it was uploaded. Upload it again.")
    return file


def get_upload(store: Store, project: str, upload_id: str) -> tuple[Upload | File, int]:
    """The upload and its offset, or the file that it has become. Call it for one at a time."""
    with store.sessions() as session:
        upload = session.scalar(
            select(Upload).where(Upload.project == project, Upload.id == upload_id)
        )
        if upload:
            # Its bytes are gone if the server died while it stored them. It then starts over.
            with store.staging(project, upload.id).open("ab") as staged:
                return upload, staged.tell()
        file = lookup.find(session, File, project, upload_id, File.id == upload_id, what="upload")
        return file, file.size


def get_file(store: Store, project: str, ref: str) -> File:
    """One of the project's, by its id or name."""
    with store.sessions() as session:
        return lookup.find(session, File, project, ref)


def list_files(
    store: Store, project: str, cursor: str | None, limit: int, **equal: str | None
) -> tuple[list[File], str | None]:
    """A page of those whose columns are as `equal` gives them, and the next page's cursor."""
    where = [getattr(File, name) == value for name, value in equal.items() if value]
    if equal.get("sha256"):
        # A client asks this way whether it may skip an upload. One that is open would then stay so.
        where += [File.damage.is_(None), ~select(Upload).where(Upload.id == File.id).exists()]
    with store.sessions() as session:
        return lookup.page(session, File, project, cursor, limit, *where)
