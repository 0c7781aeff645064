"""Users' own methods, which their packages announce as entry points in `voxelsight.methods`."""

import hashlib
import importlib
import re
import sys
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path

from voxelsight.planning.catalogue.model_steps import METHODS, MODEL_STEPS
from voxelsight.schemas.custom import METHOD_NAME
from voxelsight.schemas.errors import InputError

GROUP = "voxelsight.methods"
# Groups of options, and what a report calls its own rows and files.
TAKEN = {step.group for step in MODEL_STEPS.values()} | {"selection", "reconstruct", "report"}
TAKEN |= {"stimulus", "reconstructions", "noise", "ceiling", "candidates"}
_imported: dict[str, str] = {}  # each package's digest when this process last imported it


def installed() -> dict[str, EntryPoint]:
    """By name. None replaces a method of ours."""
    return {entry.name: entry for entry in entry_points(group=GROUP) if entry.name not in METHODS}


def _entry(name: str) -> EntryPoint:
    entries = installed()
    if name not in entries:
        raise InputError(
            f"There is no method {name}. Choose from {', '.join([*METHODS, *entries])}.\n"
            "A method of your own must be installed wherever the service and its workers run."
        )
    if name in TAKEN or not re.match(METHOD_NAME, name):
        raise InputError(
            f"A method cannot be called {name}.\nGive its entry point another name, in lower-case "
            "letters, digits, - and _."
        )
    return entries[name]


def _package(entry: EntryPoint) -> str:
    return entry.module.partition(".")[0]


def source_digest(name: str) -> str:
    """The SHA-256 of the Python files in a method's package, which is not imported for it.

    It is part of a job's key, so that an edited method is never answered with an old result.
    """
    importlib.invalidate_caches()
    package = _package(_entry(name))
    if not (spec := find_spec(package)):
        raise InputError(
            f"The method {name} is in the package {package}, which cannot be found.\n"
            "If you installed it while the service ran, restart that, as with `voxelsight stop`."
        )
    folders = map(Path, spec.submodule_search_locations or [])
    files = [file for folder in folders for file in sorted(folder.rglob("*.py")) if file.is_file()]
    digest = hashlib.sha256()
    for file in files or [Path(spec.origin or "")]:
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def method_class[BaseT](name: str, base: type[BaseT]) -> type[BaseT]:
    """The method's class as its source stands now, though a worker outlives many edits."""
    entry, digest = _entry(name), source_digest(name)
    package = _package(entry)
    if _imported.get(package, digest) != digest:
        for module in [own for own in sys.modules if own.partition(".")[0] == package]:
            del sys.modules[module]
    _imported[package] = digest
    found = entry.load()
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(
            f"The method {name} is {entry.value}, which is no subclass of {base.__name__}.\n"
            f"Derive it from voxelsight_models.{base.__name__}."
        )
    return found
