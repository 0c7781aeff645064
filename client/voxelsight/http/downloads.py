"""Fetching what the server holds, checked against its checksums."""

import hashlib
import io
import secrets
import tarfile
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import BinaryIO

from voxelsight.http.connection import Connection
from voxelsight.schemas import model_export
from voxelsight.schemas.digests import repr_digest
from voxelsight.schemas.errors import InputError, VoxelsightError

TRIES = 3  # the server checks what it sends, so a mismatch here arose on the way


def _copy(connection: Connection, route: str, file: BinaryIO) -> str:
    """A route's body into `file`. Returns its SHA-256."""

    def attempt() -> str | None:
        file.seek(0)
        file.truncate()
        digest = hashlib.sha256()
        with closing(connection.send("GET", route, stream=True)) as response:
            for piece in response.iter_bytes():
                digest.update(piece)
                file.write(piece)
        is_right = response.headers.get("repr-digest") in (None, repr_digest(digest.digest()))
        return digest.hexdigest() if is_right else None

    for _ in range(TRIES):
        if sha256 := connection.patiently(attempt):
            return sha256
    raise VoxelsightError(
        f"{route} was damaged on its way here {TRIES} times: it does not match its checksum.\n"
        "Check the network, and any proxy between here and the server."
    )


def read(connection: Connection, route: str) -> bytes:
    """A route's body, once it has matched its checksum."""
    _copy(connection, route, content := io.BytesIO())
    return content.getvalue()


def fetch(connection: Connection, route: str, target: Path) -> str:
    """Returns the file's SHA-256."""
    with target.open("wb") as file:
        return _copy(connection, route, file)


def _damage_in_export(file: Path) -> str | None:
    try:
        with tarfile.open(file, "r:") as archive:
            members = {info.name: partial(archive.extractfile, info) for info in archive}
            return model_export.find_damage(members)
    except (tarfile.TarError, ValueError, KeyError) as error:
        return f"it cannot be read ({error})"


def fetch_export(connection: Connection, route: str, target: Path) -> None:
    """The file appears only once it has proved whole."""
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"{target} must name a file in a folder that exists.")
    unchecked = target.with_name(f".voxelsight-{secrets.token_hex(4)}.part")
    try:
        fetch(connection, route, unchecked)
        if damage := _damage_in_export(unchecked):
            raise VoxelsightError(f"The export was damaged on its way here: {damage}. Try again.")
        unchecked.replace(target)
    finally:
        unchecked.unlink(missing_ok=True)
