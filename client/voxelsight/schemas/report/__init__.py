"""The content of report.json: `experiment.Report`, or `study.StudyReport`.

Their fields are the file's keys, and docs/report.schema.json is written from them.
"""

from typing import Any

from pydantic import Field


def omitted_if_none(description: str) -> Any:
    """A field whose key is written only where it has a value."""
    return Field(None, exclude_if=lambda value: value is None, description=description)
