"""An exported model's file: a tar of a manifest, the model's files, and a checksum of each."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

MANIFEST = "voxelsight-model.json"
CHECKSUMS = "voxelsight-checksums.json"  # each other member's SHA-256, by name
EXPORT_FORMAT = 2  # 1 had no checksums


def find_damage(members: Mapping[str, Callable[[], Any]]) -> str | None:
    """What is wrong with an export, if anything. Each member comes with a way to open it."""
    if CHECKSUMS not in members:
        with members[MANIFEST]() as file:
            return None if json.load(file)["format"] == 1 else "its checksums are missing"
    with members[CHECKSUMS]() as file:
        expected = json.load(file)
    for name in sorted({*expected, *members} - {CHECKSUMS}):
        if name not in members:
            return f"{name} is missing"
        with members[name]() as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != expected.get(name):
                return f"{name} does not match its checksum"
    return None
