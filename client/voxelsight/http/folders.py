"""Saving into a user's folder, which then holds one whole result beside their own files."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from voxelsight.http import downloads
from voxelsight.http.connection import Connection
from voxelsight.schemas.errors import InputError, VoxelsightError

OURS = ".voxelsight"  # begins the name of everything that we keep in a folder for ourselves
LEDGER, LOCK, STAGING = f"{OURS}.json", f"{OURS}.lock", f"{OURS}.part"
LOOSE = "loose"  # the kind of files that do not go together, and stay until written again
FIRST_LOOK = "first-look"  # the kind and the folder of an early report, until a result replaces it
# The files that we wrote: for each kind, each path's SHA-256 if that is known.
Ledger = dict[str, dict[str, str | None]]


def _read_ledger(folder: Path) -> Ledger:
    try:
        content = json.loads((folder / LEDGER).read_bytes())
    except (FileNotFoundError, ValueError):  # then no file counts as ours
        return {}
    if isinstance(content, dict):
        return content
    # Release 0.1 listed all paths alike. These are surely a result's, and not uploads.
    arrays = {f"{path.partition('/')[0]}.npy" for path in content if "/" in path}
    reported = {"report.html", "report.json", "metrics.csv", "grid.png", *arrays}
    result = [path for path in content if "/" in path or path in reported]
    return {"result": dict.fromkeys(result), LOOSE: dict.fromkeys(set(content) - set(result))}


def _write_ledger(folder: Path, ledger: Ledger) -> None:
    (new := folder / STAGING / LEDGER).write_text(json.dumps(ledger, indent=0))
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
    written = {path: sha256 for own in ledger.values() for path, sha256 in own.items()}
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


def _displaced(ledger: Ledger, kind: str, paths: list[str]) -> list[str]:
    """The kinds that make way whole: the same one, and any that would be partly overwritten."""
    if kind == LOOSE:
        return []
    replaced = (kind, FIRST_LOOK) if kind == "result" else (kind,)
    in_the_way = (other for other, own in ledger.items() if other in replaced or own.keys() & paths)
    return [other for other in in_the_way if other != LOOSE]


def save(
    connection: Connection, routes: Mapping[str, str], folder: Path, kind: str, remedy: str
) -> None:
    """Fetch each route to its path in `folder`. `kind` is what their job makes, or LOOSE.

    A result replaces the result that was saved there before, a model the model, and so on.
    Nothing changes until all have come. Then the old go before the new appear, so that even a kill
    never leaves some of each. A file that the user has changed is theirs.
    """
    folder.mkdir(parents=True, exist_ok=True)
    paths = sorted(routes, key=lambda path: path.endswith(".html"))  # a page comes after its parts
    with _alone_in(folder) as staging:
        ledger = _read_ledger(folder)
        _refuse_to_harm(folder, paths, ledger, remedy)
        staged = {path: staging / str(place) for place, path in enumerate(paths)}
        with ThreadPoolExecutor(4) as pool:
            checksums = pool.map(lambda p: downloads.fetch(connection, routes[p], staged[p]), paths)
            fetched = dict(zip(paths, checksums, strict=True))
        for other in _displaced(ledger, kind, paths):
            for path, sha256 in reversed(ledger.pop(other).items()):
                if _is_unchanged(folder / path, sha256):
                    _remove(folder, path)
        for path in paths:
            _remove(folder, path)
            for own in ledger.values():
                own.pop(path, None)
        ledger.setdefault(kind, {}).update(fetched)
        _write_ledger(folder, ledger)
        for path in paths:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            staged[path].replace(folder / path)
