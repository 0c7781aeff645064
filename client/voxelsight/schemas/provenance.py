"""What is kept on record of a step's output."""

from typing import Any

from pydantic import Field

from voxelsight.schemas.options import Options


class Provenance(Options):
    """The step that made something. For an uploaded file, `kind` is "file" and `key` its SHA-256.

    `options` and `summary` are as they were stored, since only `kind` says what they are.
    """

    kind: str
    name: str
    key: str
    seed: int = 0
    options: dict[str, Any] = Field({})
    summary: dict[str, Any] | None = None  # a file or a failed job has none
