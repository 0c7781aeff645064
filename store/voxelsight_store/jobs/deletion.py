"""Deleting a file or a job, with everything that was stored for it."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from voxelsight_store.blobs.files import drop_upload
from voxelsight_store.blobs.objects import attempts_path, checkpoints_path, file_path
from voxelsight_store.blobs.worker_copies import sweep_workers
from voxelsight_store.db.slices import ROWS, in_slices
from voxelsight_store.db.tables import Edge, File, Job, Upload
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs import states
from voxelsight_store.jobs.graph import is_tolerant, walk
from voxelsight_store.jobs.shared_jobs import spare_shared_jobs
from voxelsight_store.store import Store


def unused_files(session: Session, *where: ColumnElement[bool]) -> list[File]:
    """Those uploads, of the ones `where` picks, that no job takes."""
    used = select(Edge).where(Edge.input == File.id).exists()
    return list(session.scalars(select(File).where(~used, *where)))


def _earlier_tries(session: Session, target: Job | File) -> list[Job]:
    """Jobs that would keep a deleted subject's data unseen.

    They are the damaged ones that `target` was made in place of, and imports of the same
    recordings that failed or were cancelled.
    """
    if isinstance(target, File) or target.state != "succeeded":
        return []
    ours = select(Job).where(Job.project == target.project, Job.id != target.id)
    replaced = ours.where(Job.key == target.key, Job.damage.is_not(None))
    found = [j for j in session.scalars(replaced) if not target.damage or j.number < target.number]
    if sources := target.inputs.get("files"):
        contents = select(File.sha256).where(File.id.in_(sources))
        same = select(File.id).where(File.project == target.project, File.sha256.in_(contents))
        copies = set(session.scalars(same))
        users = Job.id.in_(select(Edge.job).where(Edge.input.in_(copies)))
        for job in session.scalars(ours.where(users, Job.state.in_(("failed", "cancelled")))):
            if copies.intersection(job.inputs.get("files", [])):
                found.append(job)
    return found


def _refuse_if_needed(target: Job | File, dependents: Sequence[str]) -> None:
    if ids := list(dependents):
        listed = ", ".join(ids[:10]) + (" and more" if len(ids) > 10 else "")
        raise Refusal(
            409, f"{target.id} is needed by {listed}. Delete with cascade to remove them too.", ids
        )


def _delete_files(
    session: Session, project: str, ids: set[str], copies_too: bool
) -> tuple[list[File], list[Upload]]:
    """The rows of those files that nothing uses now, and of uploads that would bring them back."""
    files = unused_files(session, File.id.in_(ids))
    same_upload = Upload.id.in_([file.id for file in files])
    if copies_too:
        contents = {file.sha256 for file in files}
        files = unused_files(session, File.project == project, File.sha256.in_(contents))
        same_upload = Upload.sha256.in_(contents)
    uploads = list(session.scalars(select(Upload).where(Upload.project == project, same_upload)))
    for row in (*files, *uploads):
        session.delete(row)
    return files, uploads


def _drop_beginnings(store: Store, file: File) -> None:
    """A cut upload that gave no checksum is known for a part of `file` only by its bytes."""
    nameless = select(Upload).where(
        Upload.project == file.project, Upload.size == file.size, Upload.sha256.is_(None)
    )
    with store.sessions() as session:
        uploads = session.scalars(nameless).all()
    for upload in uploads:
        staged = store.staging(upload.project, upload.id)
        with suppress(FileNotFoundError), staged.open("rb") as begun:
            size = staged.stat().st_size
            pieces = store.objects.stream(file_path(file), 0, size)
            if size and all(begun.read(len(piece)) == piece for piece in pieces):
                drop_upload(store, upload)


class _Rows:
    """The deletion of rows, in steps: under a large study there are too many for one transaction.

    Each step takes some jobs with all that needs them, and the target goes last.
    """

    def __init__(self, store: Store, target: Job | File, cascade: bool) -> None:
        self.store, self.target, self.cascade = store, target, cascade
        self.left: dict[str, None] = {}  # the jobs still to go, in order
        self.jobs: list[Any] = []
        self.keys: set[str] = set()  # of deleted jobs whose checkpoints no other job resumes from
        self.files: list[File] = []
        self.uploads: list[Upload] = []

    def _survey(self, session: Session) -> None:
        roots = [self.target.id]
        if self.cascade:
            roots += [job.id for job in _earlier_tries(session, self.target)]
        spare_shared_jobs(self.store, session, roots, self.cascade)
        dependents = select(Job.id).where(Job.id.in_(walk(roots, upstream=False)))
        # Jobs are newer than their inputs, but for a study's comparison.
        ids = session.scalars(dependents.order_by(is_tolerant().desc(), Job.number.desc())).all()
        if not self.cascade:
            _refuse_if_needed(self.target, ids[::-1])
        self.left = dict.fromkeys([*ids, *reversed(roots)])

    def _next_jobs(self, session: Session) -> set[str]:
        first = list(islice(self.left, ROWS))
        return {*first, *session.scalars(walk(first, upstream=False))}

    def delete_some(self, session: Session) -> bool:
        """Whether there are more."""
        ids = self._next_jobs(session)
        if not ids or ids - self.left.keys():  # the first step, or something was submitted since
            self._survey(session)
            ids = self._next_jobs(session)
        gone = delete(Job).where(Job.id.in_(ids))
        jobs = session.execute(
            gone.returning(Job.id, Job.project, Job.key, Job.attempt, Job.inputs)
        ).all()
        sources = {source for job in jobs for own in job.inputs.values() for source in own}
        project, keys = self.target.project, {job.key for job in jobs}
        files, uploads = _delete_files(session, project, {self.target.id, *sources}, self.cascade)
        # A resubmitted job resumes from the same checkpoints.
        shared = select(Job.key).where(Job.project == project, Job.key.in_(keys))
        self.keys |= keys - set(session.scalars(shared))
        self.jobs += jobs
        self.files += files
        self.uploads += uploads
        for job in ids:
            del self.left[job]
        return bool(self.left)


def remove(store: Store, target: Job | File, cascade: bool) -> None:
    """Rows go first. The sweeper collects any bytes that a crash here leaves behind."""
    rows = _Rows(store, target, cascade)
    in_slices(store, target.project, rows.delete_some)
    states.let_go_of_all(store, target.project)
    for upload in rows.uploads:
        store.staging(upload.project, upload.id).unlink(missing_ok=True)
    for file in rows.files:
        if cascade:
            _drop_beginnings(store, file)
        store.objects.remove(file_path(file))
    with_checkpoints = set(store.objects.folders(f"{target.project}/checkpoints"))
    for job in rows.jobs:
        if job.attempt:
            store.objects.remove_all(attempts_path(job))
        if job.key in rows.keys and checkpoints_path(job) in with_checkpoints:
            store.objects.remove_all(checkpoints_path(job))
    sweep_workers(store)
