"""What each step says of its output. Summaries are stored, so a new field needs a default."""

from pydantic import BaseModel, Field


class StepSummary(BaseModel):
    """What every step's summary has."""

    format: int = Field(1, description="The layout of the step's files and of this summary.")
    fallbacks: dict[str, str] = Field(
        {}, exclude_if=lambda given: not given, description="Why each fast path was given up."
    )
