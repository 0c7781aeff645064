"""The summaries of datasets and image sets."""

from pydantic import Field

from voxelsight.schemas.base import Schema
from voxelsight.schemas.summaries import StepSummary
from voxelsight.schemas.summaries.quality import ResponseQuality


def _is_absent(value: object) -> bool:
    return value is None


class FileRecord(Schema):
    """One of the files that an import was given."""

    name: str = Field(description="As it was uploaded.")
    sha256: str = Field(description="Of its bytes, in hexadecimal.")


class ImportSummary(StepSummary):
    """Of a step that may have taken in files. What a step does not record is None."""

    files: list[FileRecord] | None = Field(
        None, exclude_if=_is_absent, description="The files that it was given."
    )
    unused: list[str] | None = Field(
        None, exclude_if=_is_absent, description="Columns, arrays and files that played no part."
    )


class ImageSetSummary(ImportSummary):
    """Of images without responses."""

    images: int = Field(description="How many it holds.")
    image_size: int = Field(description="The side at which they are stored, in pixels.")
    notes: list[str] | None = Field(
        None, exclude_if=_is_absent, description="What the import inferred."
    )


class DatasetSummary(ImportSummary):
    """Of one subject's trials."""

    simulated: bool = Field(description="No brain made its responses.")
    trials: int = Field(description="Those kept, in all splits.")
    voxels: int = Field(description="Those kept.")
    space: str = Field(description="What its voxels are counted in: columns, or a grid's cells.")
    stimuli: int = Field(description="The different images that its trials show.")
    image_size: int | None = Field(description="The stimuli's side in pixels, if there are any.")
    train_trials: int = Field(description="Those whose split is train.")
    validation_trials: int = Field(description="Those on which models choose their settings.")
    validation_is_cut_from_training: bool = Field(description="If so, `train_trials` has them.")
    test_trials: int = Field(description="Those that no model trains on.")
    test_stimuli: int = Field(description="The different images that those show.")
    trials_without_image: int = Field(description="They can be reconstructed, but not scored.")
    repeats: tuple[int, int] = Field(description="The fewest and most showings of a stimulus.")
    sessions: int = Field(description="0 if the trials name none.")
    sessions_corrected: bool = Field(True, description="Models correct each one's offset and gain.")
    runs: int = Field(description="Of all sessions, or 0 if the trials name none.")
    categories: int = Field(description="0 if the trials name none.")
    session_scaled: bool = Field(description="It holds z-scores within sessions.")
    rois: dict[str, int] = Field(description="The voxels in each region.")
    areas: dict[str, str] = Field(description="The visual area that each region counts as.")
    dropped: dict[str, int] = Field(description="Dropped rows and voxels, counted by cause.")
    dropped_rows: dict[str, list[int]] = Field({}, description="The first of them, by cause.")
    dropped_voxels: dict[str, list[int]] = Field({}, description="The first of them, by cause.")
    notes: list[str] = Field(description="What the import inferred.")
    warnings: list[str] = Field(description="What looks wrong, and should be checked.")
    quality: ResponseQuality | None = Field(
        None, exclude_if=_is_absent, description="Of responses that were estimated from runs."
    )


class EstimateSummary(ImportSummary):
    """Of the responses that were estimated from one subject's runs."""

    trials: int = Field(description="The maps in the betas, and the rows of trials.tsv.")
    betas: list[str] = Field(description="The files of responses: one, or one for each hemisphere.")
    quality: ResponseQuality = Field(description="How far to trust the responses.")
    notes: list[str] = Field(description="What the estimate inferred.")
    warnings: list[str] = Field(description="What looks wrong, and should be checked.")
