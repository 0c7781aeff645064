"""What each step says of its output. Summaries are stored, so a new field needs a default."""

import json
import math
from copy import deepcopy
from typing import Any, Self

from pydantic import Field, ModelWrapValidatorHandler, ValidationError, model_validator

from voxelsight.schemas.base import Schema


def _put_nan(stored: Any, location: tuple[Any, ...]) -> None:
    """In place of the null at an error's location, which also names the members of unions."""
    for key in location:
        is_index = isinstance(key, int)
        if is_index or (isinstance(stored, dict) and key in stored):
            if stored[key] is None:
                stored[key] = math.nan
            stored = stored[key]


class StepSummary(Schema):
    """What every step's summary has."""

    format: int = Field(1, description="The layout of the step's files and of this summary.")
    fallbacks: dict[str, str] = Field(
        {}, exclude_if=lambda given: not given, description="Why each fast path was given up."
    )

    def as_stored(self) -> dict[str, Any]:
        """As a job's row and the API have it. JSON has no NaN or infinity, so those are null."""
        text = json.dumps(self.model_dump(mode="json"))
        stored: dict[str, Any] = json.loads(text, parse_constant=lambda _: None)
        return stored

    @model_validator(mode="wrap")
    @classmethod
    def _with_nan_restored(cls, stored: Any, parse: ModelWrapValidatorHandler[Self]) -> Self:
        """A null where only a number may stand is what `as_stored` made of a NaN."""
        try:
            return parse(stored)
        except ValidationError as refusal:
            errors = refusal.errors()
        restored = deepcopy(stored)
        for error in errors:
            if error["type"] == "float_type" and error["input"] is None:
                _put_nan(restored, error["loc"])
        return parse(restored)
