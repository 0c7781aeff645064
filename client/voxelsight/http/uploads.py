"""Getting a path, a folder, an array or a table onto the server, once."""

import base64
import csv
import hashlib
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from voxelsight.http.connection import Connection
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import ARCHIVE_ENDINGS, IMAGE_ENDINGS

Data = Any  # a path, a NumPy array, or a table: a mapping of columns, or a data frame
TUS = {"Tus-Resumable": "1.0.0"}
# What a folder is searched for in each role. The first endings that match any file count.
WANTED: dict[str, tuple[str, list[tuple[str, ...]]]] = {
    "images": ("images, and no archives of them", [IMAGE_ENDINGS + ARCHIVE_ENDINGS]),
    "trials": ("tables", [("_events.tsv",), (".csv", ".tsv", ".xlsx"), (".txt",)]),
}


def _pack(files: Sequence[Path], root: Path, target: Path) -> None:
    """Without times or compression, so that the same files always give the same bytes."""
    with zipfile.ZipFile(target, "w") as archive:
        for path in files:
            info = zipfile.ZipInfo(path.relative_to(root).as_posix())
            info.file_size = path.stat().st_size
            with path.open("rb") as source, archive.open(info, "w") as member:
                shutil.copyfileobj(source, member)


def _listed(folder: Path, role: str) -> list[Path]:
    """Only what the folder was given for leaves the machine: a BIDS folder also holds scans."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    what, choices = WANTED.get(role, ("files", [("",)]))
    for endings in choices:
        if chosen := [path for path in found if path.name.lower().endswith(endings)]:
            return sorted(chosen)
    raise InputError(f"The folder {folder} holds no {what}.")


def _cell(value: object) -> object:
    """An empty cell would be an empty line in a table of one column, and that is no trial."""
    return "n/a" if str(value) in ("", "None", "<NA>", "NaT") else value


@contextmanager
def as_file(data: Data, role: str) -> Iterator[Path]:
    """`role` names an array or a table."""
    with TemporaryDirectory() as temporary:
        if isinstance(data, str | os.PathLike):
            path = Path(data).expanduser()
            pair = (
                sorted({path.with_suffix(".hdr"), path.with_suffix(".img")})
                if path.suffix in (".hdr", ".img")
                else []
            )
            if not path.exists():
                raise InputError(f"There is no file or folder {path}. Check the path.")
            if path.is_dir() or (pair and all(half.exists() for half in pair)):
                target = Path(
                    temporary, f"{path.resolve().stem if pair else path.resolve().name}.zip"
                )
                _pack(pair or _listed(path, role), path.parent if pair else path, target)
                path = target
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


def with_folders(items: Sequence[Data]) -> list[tuple[Data, str]]:
    """Each item, with the folders that tell it from the others, such as `run1.feat/stats/`.

    The folders that all of them share stay on this machine. A NIfTI pair counts once.
    """
    paths = {
        place: Path(os.path.normpath(Path(item).expanduser().absolute()))
        for place, item in enumerate(items)
        if isinstance(item, str | os.PathLike)
    }
    levels = zip(*(path.parent.parts for path in paths.values()), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    headers = {path.with_suffix(".img") for path in paths.values() if path.suffix == ".hdr"}
    folders = {
        place: "".join(f"{part}/" for part in path.parent.parts[shared:])
        for place, path in paths.items()
    }
    return [
        (item, folders.get(place, ""))
        for place, item in enumerate(items)
        if paths.get(place) not in headers
    ]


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
