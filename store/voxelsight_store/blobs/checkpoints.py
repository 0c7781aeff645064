"""A job's stored checkpoints.

Each one's name ends in its SHA-256, so that one write stores the bytes and their checksum together.
"""

import hashlib
import re
from pathlib import Path

from voxelsight_store.blobs.checksums import Damaged, StoredFile, read_checked
from voxelsight_store.blobs.objects import Objects, checkpoints_path
from voxelsight_store.db.tables import Job

NAME = re.compile(r"(?P<name>.+?)(\.(?P<sha256>[0-9a-f]{64}))?")  # 0.1 gave them no checksum


def stored_checkpoints(objects: Objects, job: Job) -> list[StoredFile]:
    """Oldest first. A name comes twice if a worker died just as it replaced one."""
    listed = [item for batch in objects.store.list(checkpoints_path(job)) for item in batch]
    return [
        StoredFile(job.id, parts["name"], item["path"], item["size"], parts["sha256"])
        for item in sorted(listed, key=lambda item: item["last_modified"])
        if (parts := NAME.fullmatch(item["path"].rpartition("/")[2]))
    ]


def save(objects: Objects, job: Job, file: Path) -> None:
    """Store it, and only then remove the earlier one of its name."""
    with file.open("rb") as opened:
        sha256 = hashlib.file_digest(opened, "sha256").hexdigest()
    path = f"{checkpoints_path(job)}/{file.name}.{sha256}"
    earlier = stored_checkpoints(objects, job)
    objects.put(path, file)
    for stored in earlier:
        if stored.name == file.name and stored.path != path:
            objects.remove(stored.path)


def restore(objects: Objects, job: Job, folder: Path) -> list[str]:
    """Fetch them. Returns a line for each that was damaged, and whose work is done again."""
    dropped = []
    for stored in stored_checkpoints(objects, job):
        partial = folder / ".part"
        try:
            with partial.open("wb") as file:
                file.writelines(read_checked(objects, stored))
        except Damaged as damaged:
            partial.unlink()
            objects.remove(stored.path)
            dropped.append(f"The checkpoint {damaged.cause} Its work is done again.")
        else:
            partial.replace(folder / stored.name)
    return dropped
