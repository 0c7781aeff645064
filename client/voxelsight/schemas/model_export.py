"""An exported model: a manifest, the model's files, its dependencies', and a checksum of each.

The service gives it as a tar, and the library saves the same as a folder.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from voxelsight.schemas.provenance import Provenance
from voxelsight.schemas.resources import Slug
from voxelsight.schemas.summaries import StepSummary

MANIFEST = "voxelsight-model.json"
CHECKSUMS = "voxelsight-checksums.json"  # each other member's SHA-256, by name
EXPORT_FORMAT = 2  # 1 had no checksums


class ExportedModel(Provenance):
    """The manifest: what made the model, and under `parts` each dependency, by its slot."""

    summary: dict[str, Any]
    parts: dict[Slug, list["ExportedModel"]]

    def as_file(self) -> bytes:
        """The content of the manifest's file, which also gives the export's format."""
        return json.dumps({"format": EXPORT_FORMAT} | self.model_dump()).encode()


class ManifestSummary(ExportedModel, StepSummary):
    """Of the import of a model: the manifest, by which its job stands for that model."""


def part_folder(slot: str, place: int) -> str:
    """Where a dependency's files are, within the folder of the model that needs it."""
    return f"parts/{slot}/{place}/"


def seal_export(folder: Path, model: ExportedModel) -> None:
    """Add the manifest and the checksums to a folder that holds a model's files and no others."""
    (folder / MANIFEST).write_bytes(model.as_file())
    checksums = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path != folder / CHECKSUMS:
            with path.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            checksums[path.relative_to(folder).as_posix()] = sha256
    (folder / CHECKSUMS).write_text(json.dumps(checksums))


def find_damage(members: Mapping[str, Callable[[], Any]]) -> str | None:
    """What is wrong with an export, if anything. Each member comes with a way to open it."""
    if CHECKSUMS not in members:
        with members[MANIFEST]() as file:
            return None if json.load(file)["format"] == 1 else "its checksums are missing"
    with members[CHECKSUMS]() as file:
        expected = json.load(file)
    for name in sorted(expected):
        if name not in members:
            return f"{name} is missing"
        with members[name]() as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != expected[name]:
                return f"{name} does not match its checksum"
    if strays := sorted(members.keys() - {CHECKSUMS, *expected}):
        return f"{strays[0]} is not among its checksums, so it does not belong there"
    return None
