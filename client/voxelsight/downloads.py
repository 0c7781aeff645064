"""Saving what the server holds, without harming the user's own files."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from voxelsight.connection import Connection
from voxelsight.schemas.errors import InputError, VoxelsightError

LEDGER = ".voxelsight.json"  # the files in a folder that we wrote, and so may replace


def fetch(connection: Connection, route: str, target: Path) -> None:
    """Stream a route's body to a file, which appears only once it is whole."""
    partial = target.with_name(f".{target.name}.part")

    def attempt() -> None:
        with (
            closing(connection.send("GET", route, stream=True)) as response,
            partial.open("wb") as file,
        ):
            file.writelines(response.iter_bytes())

    connection.patiently(attempt)
    partial.replace(target)


def save(connection: Connection, routes: Mapping[str, str], folder: Path, remedy: str) -> None:
    """Fetch each route to its path in `folder`. An earlier download's files give way."""
    ledger = folder / LEDGER
    ours = set(json.loads(ledger.read_bytes())) if ledger.exists() else set()
    for path in {*routes, *ours}:
        if not (folder / path).resolve().is_relative_to(folder.resolve()):
            raise VoxelsightError(f"{path} would be outside {folder}.")
        if path not in ours and (folder / path).exists():
            raise InputError(f"{folder / path} exists, and Voxelsight did not write it.\n{remedy}")
    # A method's folder must not mix this result's pictures with an earlier one's.
    inner = {Path(path).parent for path in routes} - {Path()}
    stale = {path for path in ours - routes.keys() if Path(path).parent in inner}
    for path in stale:
        (folder / path).unlink(missing_ok=True)
    for parent in (Path(), *inner):
        (folder / parent).mkdir(parents=True, exist_ok=True)
    ledger.write_text(json.dumps(sorted({*routes, *ours} - stale)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: fetch(connection, routes[path], folder / path), routes))
