"""The summaries of reconstructions, reports and comparisons."""

from typing import Annotated

from pydantic import (
    BaseModel,
    Field,
    SerializeAsAny,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
)

from voxelsight.planning.catalogue import resolve
from voxelsight.schemas.options import Options
from voxelsight.schemas.summaries import StepSummary

ANY_OBJECT = WithJsonSchema({"type": "object"})


class StepRecord(BaseModel):
    """One of the steps that made a model."""

    id: str = Field(description="Of its job.")
    kind: str = Field(description="Its name in the catalogue, which decides the last two fields.")
    key: str = Field(description="The hash of its request, and so of its inputs.")
    seed: int = Field(description="Of its random numbers.")
    options: Annotated[SerializeAsAny[Options], ANY_OBJECT] = Field(
        description="Every option of the step, as it ran."
    )
    summary: Annotated[SerializeAsAny[StepSummary], ANY_OBJECT] = Field(
        description="What the step said of its output."
    )

    @field_validator("options", "summary", mode="before")
    @classmethod
    def _as_the_catalogue_declares(cls, stored: object, info: ValidationInfo) -> object:
        # The catalogue imports this module, so it is looked up when a record is read.
        step = resolve("voxelsight.planning.catalogue.steps:step_of")(info.data.get("kind"))
        declared = step.options if info.field_name == "options" else step.summary
        return declared.model_validate(stored)


class ReconstructionSummary(StepSummary):
    """Of one method's pictures, made here or elsewhere."""

    method: str = Field(description="What reports call the pictures, and the name of their folder.")
    model: str | None = Field(description="The model's id. None for pictures made elsewhere.")
    dataset: str = Field(description="The key of the dataset whose trials they show.")
    targets: int = Field(description="How many pictures there are.")
    seen_in_training: int = Field(
        description="Test stimuli that the model was trained on, or on duplicates of."
    )
    steps: list[StepRecord] = Field(description="Those behind the model, with its own last.")
