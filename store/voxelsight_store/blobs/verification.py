"""`voxelsight doctor --verify`: every stored file of every project against its checksum."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from obstore.exceptions import BaseError as StorageError
from sqlalchemy import select, text

from voxelsight_store.blobs import checksums
from voxelsight_store.blobs.checkpoints import stored_checkpoints
from voxelsight_store.blobs.checksums import Damaged, StoredFile
from voxelsight_store.db.tables import File, Job
from voxelsight_store.jobs import damage
from voxelsight_store.store import Store


@dataclass
class Findings:
    """What a reading of the whole storage found."""

    files: int = 0
    size: int = 0
    without_checksum: int = 0
    problems: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)  # damage that needs nothing more

    def __str__(self) -> str:
        state = f"{len(self.problems):,} DAMAGED" if self.problems else "ok"
        lines = [f"{state}; read {self.files:,} files with {self.size:,} bytes", *self.problems]
        lines += self.replaced
        if self.without_checksum:
            lines.append(
                f"{self.without_checksum:,} files were stored before checksums were kept, so only "
                "their sizes were checked."
            )
        return "\n".join(lines)


def _damaged(store: Store, file: StoredFile, findings: Findings) -> Damaged | None:
    findings.files += 1
    findings.size += file.size
    findings.without_checksum += file.sha256 is None
    try:
        checksums.check(store.objects, file)
    except Damaged as damaged:
        return damaged
    except (OSError, StorageError) as error:  # this may pass, so it marks nothing
        findings.problems.append(
            f"{file.path} cannot be read ({str(error).splitlines()[0]}). If that lasts, restore "
            "it from a backup, or remove it so that it is made again."
        )
    return None


def _verify(store: Store, row: Job | File, files: Iterable[StoredFile], findings: Findings) -> None:
    problems = len(findings.problems)
    found = [damaged for file in files if (damaged := _damaged(store, file, findings))]
    if not found:
        if row.damage and len(findings.problems) == problems:  # all of it could be read
            damage.clear(store, row)
        return
    with store.sessions() as session:
        if not session.scalar(select(type(row).id).where(type(row).id == row.id)):
            return  # it was deleted while we read it
    damage.record(store, found[0])
    if anew := damage.made_anew(store, found[0]):
        findings.replaced.append(f"{row.project}: {row.id} is damaged, and {anew} replaces it.")
    else:
        findings.problems += [f"{row.project}: {damaged}".replace("\n", " ") for damaged in found]


def _verify_checkpoints(store: Store, job: Job, findings: Findings) -> None:
    for file in stored_checkpoints(store.objects, job):
        damaged = _damaged(store, file, findings)
        if damaged and file in stored_checkpoints(store.objects, job):  # else a newer one has come
            store.objects.remove(file.path)
            findings.problems.append(
                f"{job.project}: The checkpoint {damaged.cause} Its work will be done again."
            )


def verify(store: Store) -> Findings:
    """It marks what is damaged and unmarks what is whole again. The service may be running."""
    findings = Findings()
    with store.sessions() as session:
        if store.engine.dialect.name == "sqlite":
            faults = session.scalars(text("PRAGMA integrity_check")).all()
            findings.problems += [f"The database: {fault}" for fault in faults if fault != "ok"]
        files = session.scalars(select(File)).all()
        jobs = session.scalars(select(Job).order_by(Job.number)).all()
    for file in files:
        _verify(store, file, [checksums.stored_upload(file)], findings)
    for job in jobs:
        if job.state == "succeeded":
            _verify(store, job, damage.outputs_of(store, job.id).values(), findings)
    begun = {(j.project, j.key): j for j in jobs if j.attempt and j.state != "succeeded"}
    for job in begun.values():
        _verify_checkpoints(store, job, findings)
    return findings
