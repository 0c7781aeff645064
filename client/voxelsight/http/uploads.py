"""Getting a path, a folder, an array or a table onto the server, once."""

import base64
import csv
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from voxelsight.http.connection import Connection
from voxelsight.paths import existing, files_within, pack
from voxelsight.schemas.errors import InputError

Data = Any  # a path, a NumPy array, or a table: a mapping of columns, or a data frame
TUS = {"Tus-Resumable": "1.0.0"}


def _cell(value: object) -> object:
    """An empty cell would be an empty line in a table of one column, and that is no trial."""
    return "n/a" if str(value) in ("", "None", "<NA>", "NaT") else value


@contextmanager
def as_file(data: Data, role: str) -> Iterator[Path]:
    """`role` names an array or a table."""
    with TemporaryDirectory() as temporary:
        if isinstance(data, str | os.PathLike):
            path = existing(data)
            if within := files_within(path, role):
                name = path.resolve().name if path.is_dir() else path.stem
                pack(within, path := Path(temporary, f"{name}.zip"))
        elif isinstance(data, Mapping) or hasattr(data, "columns"):
            columns = [[name, *map(_cell, data[name])] for name in data]
            if len({len(column) for column in columns}) > 1:
                raise InputError(
                    f"The {role} table's columns differ in length: "
                    f"{', '.join(f'{len(c) - 1:,} in {c[0]}' for c in columns)}."
                )
            with (path := Path(temporary, f"{role}.csv")).open(
                "w", newline="", encoding="utf-8"
            ) as file:
                csv.writer(file).writerows(zip(*columns, strict=True))
        else:
            import numpy as np

            np.save(path := Path(temporary, f"{role}.npy"), data, allow_pickle=False)
        yield path


def upload(
    connection: Connection, path: Path, progress: Callable[[int], None], folder: str = ""
) -> str:
    """The file's id. Skips what the server has, and resumes what it has part of."""
    size, name = path.stat().st_size, (folder + path.name)[-255:]
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        if known := connection.request(
            "GET", "/v1/files", params={"name": name, "sha256": digest}
        ).json()["items"]:
            return str(known[0]["id"])
        metadata = ",".join(
            f"{key} {base64.b64encode(value.encode()).decode()}"
            for key, value in (("filename", name), ("sha256", digest))
        )
        headers = TUS | {"Upload-Length": str(size), "Upload-Metadata": metadata}
        location: str = connection.request("POST", "/v1/uploads", headers=headers).headers[
            "Location"
        ]

        def rest() -> Iterator[bytes]:
            while piece := file.read(2**20):
                yield piece
                progress(file.tell())

        def send_rest() -> None:
            offset = file.seek(
                int(connection.send("HEAD", location, headers=TUS).headers["Upload-Offset"])
            )
            headers = {
                "Upload-Offset": str(offset),
                "Content-Type": "application/offset+octet-stream",
                "Content-Length": str(size - offset),
            }
            if offset < size:
                connection.send("PATCH", location, headers=TUS | headers, content=rest())

        connection.patiently(send_rest, file.tell)
    return location.rpartition("/")[2]
