"""Saving into a user's folder, which then holds one whole result beside their own files."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock

from voxelsight import downloads
from voxelsight.connection import Connection
from voxelsight.schemas.errors import InputError, VoxelsightError

OURS = ".voxelsight"  # begins the name of everything that we keep in a folder for ourselves
LEDGER, LOCK, STAGING = f"{OURS}.json", f"{OURS}.lock", f"{OURS}.part"


@dataclass
class Ledger:
    """The files in a folder that we wrote, each with its SHA-256 if that is known."""

    result: dict[str, str | None] = field(default_factory=dict)  # one job's, which go together
    loose: dict[str, str | None] = field(default_factory=dict)  # which stay until written again

    @classmethod
    def read(cls, folder: Path) -> "Ledger":
        try:
            content = json.loads((folder / LEDGER).read_bytes())
        except (FileNotFoundError, ValueError):  # then no file counts as ours
            return cls()
        if isinstance(content, dict):
            return cls(content["result"], content["loose"])
        # Release 0.1 listed all paths alike. These are surely a result's, and not uploads.
        arrays = {f"{path.partition('/')[0]}.npy" for path in content if "/" in path}
        reported = {"report.html", "report.json", "metrics.csv", "grid.png", *arrays}
        result = [path for path in content if "/" in path or path in reported]
        return cls(dict.fromkeys(result), dict.fromkeys(set(content) - set(result)))

    def write(self, folder: Path) -> None:
        (new := folder / STAGING / LEDGER).write_text(json.dumps(asdict(self), indent=0))
        new.replace(folder / LEDGER)


@contextmanager
def _alone_in(folder: Path) -> Iterator[Path]:
    """One download at a time has the folder, and a place in it for unfinished files."""
    staging = folder / STAGING
    with FileLock(folder / LOCK):
        shutil.rmtree(staging, ignore_errors=True)  # a killed download's
        staging.mkdir()
        try:
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _is_unchanged(file: Path, sha256: str | None) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as opened:
        return sha256 in (None, hashlib.file_digest(opened, "sha256").hexdigest())


def _refuse_to_harm(folder: Path, paths: list[str], ledger: Ledger, remedy: str) -> None:
    written = ledger.loose | ledger.result
    for path in {*paths, *written}:
        if not (folder / path).parent.resolve().is_relative_to(folder.resolve()) or (
            Path(path).name == ".."
        ):
            raise VoxelsightError(f"{path} would be outside {folder}.")
    for path in paths:
        file = folder / path
        for parent in Path(path).parents:
            if (folder / parent).is_file():
                raise InputError(f"{folder / parent} is a file, where a folder must go.\n{remedy}")
        if not os.path.lexists(file):
            continue
        if path not in written:
            raise InputError(f"{file} exists, and Voxelsight did not write it.\n{remedy}")
        if not _is_unchanged(file, written[path]):
            raise InputError(f"{file} was changed after Voxelsight wrote it.\n{remedy}")


def _remove(folder: Path, path: str) -> None:
    (folder / path).unlink(missing_ok=True)
    for parent in Path(path).parents[:-1]:
        with suppress(OSError):  # unless it holds something else
            (folder / parent).rmdir()


def save(
    connection: Connection,
    routes: Mapping[str, str],
    folder: Path,
    remedy: str,
    loose: bool = False,
) -> None:
    """Fetch each route to its path in `folder`.

    Together they replace the result that was saved there before, unless they are `loose` files.
    Nothing changes until all have come. Then the old go before the new appear, so that even a kill
    never leaves some of each. A file that the user has changed is theirs.
    """
    folder.mkdir(parents=True, exist_ok=True)
    paths = sorted(routes, key=lambda path: path.endswith(".html"))  # a page comes after its parts
    with _alone_in(folder) as staging:
        ledger = Ledger.read(folder)
        _refuse_to_harm(folder, paths, ledger, remedy)
        staged = {path: staging / str(place) for place, path in enumerate(paths)}
        with ThreadPoolExecutor(4) as pool:
            checksums = pool.map(lambda p: downloads.fetch(connection, routes[p], staged[p]), paths)
            fetched: dict[str, str | None] = dict(zip(paths, checksums, strict=True))
        if not loose:
            for path, sha256 in reversed(ledger.result.items()):
                if _is_unchanged(folder / path, sha256):
                    _remove(folder, path)
            ledger.result = {}
        for path in paths:
            _remove(folder, path)
            ledger.result.pop(path, None)
            ledger.loose.pop(path, None)
        (ledger.loose if loose else ledger.result).update(fetched)
        ledger.write(folder)
        for path in paths:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            staged[path].replace(folder / path)
