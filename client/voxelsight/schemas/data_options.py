"""The options of the steps that import files or simulate data, declared once."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, model_validator

from voxelsight.schemas.options import Name, Names, Options, Size

IMAGE_ENDINGS = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif")
ARCHIVE_ENDINGS = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
Column = Literal["stimulus", "split", "session", "run", "category", "condition", "onset", "exclude"]
Fit = Literal["crop", "pad", "stretch"]


@dataclass(frozen=True)
class Flag:
    """How an import's option is typed, where that does not follow from its name and type."""

    name: str | None = None
    metavar: str | None = None
    hidden: bool = False  # the command sets it itself


OwnColumns = Annotated[
    dict[Column, Name],
    Flag("--column", "OURS=YOURS"),
    Field(description="Your own name for any of the table's columns, or `none` to use none."),
]


class ImageOptions(Options):
    """How images are read and stored."""

    fit: Fit = Field("crop", description="How an image that is not square is made square.")
    image_size: int = Field(
        256, ge=8, le=512, description="Larger images are reduced to this side when stored."
    )
    image_axis: Literal["first", "last"] | None = Field(
        None, description="Which axis of an array counts its images, when nothing else tells."
    )
    bit_depth: int | None = Field(
        None, ge=1, le=16, description="Bits in use in 16-bit images. Default: the brightest's."
    )


class ImageSetOptions(ImageOptions):
    """Of importing images without responses."""

    image_size: int = Field(
        128, ge=8, le=512, description="Larger images are reduced to this side when stored."
    )
    images_array: Name | None = Field(None, description="The array that holds the images.")


class ImportOptions(ImageOptions):
    """Of importing a dataset. Most settle what its files leave in doubt."""

    subject: Name | None = Field(
        None, description="Whom to read from a BIDS folder, or a file with several subjects."
    )
    responses_array: Name | None = Field(None, description="The array that holds the responses.")
    images_array: Name | None = Field(None, description="The array that holds the images.")
    rows: Literal["trials", "voxels"] | None = Field(
        None, description="What a matrix's rows are, when its shape does not tell."
    )
    join: Literal["trials", "voxels"] | None = Field(
        None, description="How several files join, when their shapes and names do not tell."
    )
    pixel_order: Literal["rows", "columns"] | None = Field(
        None, description="How flattened images are laid out. MATLAB files default to columns."
    )
    count_from: Annotated[int | None, Flag(metavar="{0,1}")] = Field(
        None, ge=0, le=1, description="The number of the first image, when the table does not tell."
    )
    columns: OwnColumns = Field({})
    trial_order: Literal["rows", "onsets"] | None = Field(
        None, description="What the responses follow, when a table's onsets are out of order."
    )
    file_order: Literal["names", "given"] | None = Field(
        None, description="Whether several files join as their names say, or just as given."
    )
    voxel_order: Literal["numpy", "matlab"] | None = Field(
        None, description="How a volume became columns: z changing fastest, or x as in MATLAB."
    )
    catch_trials: Literal["keep", "drop"] | None = Field(
        None, description="For immediate repeats. Default: drop them if they are a one-back task's."
    )
    keep_voxels: Literal["responding", "all"] | None = Field(
        None, description="Of estimated responses. Default: a region's, or else those that respond."
    )
    roi_names: Annotated[Names, Flag(hidden=True)] = Field(
        [], description="A name for each file of the `rois` input."
    )
    zscore_sessions: bool = Field(
        True,
        description="Correct each session's offset and gain. If not, sessions count only as runs.",
    )
    allow_overlap: bool = Field(False, description="Accept an image, or a near copy, on two sides.")
    space: Annotated[Name | None, Flag(hidden=True)] = Field(
        None, description="A model's `space`, which settles how new trials are turned."
    )
    new_trials: Annotated[bool, Flag(hidden=True)] = Field(
        False, description="The trials are for a trained model: without a split, all are tests."
    )


class DrawOptions(Options):
    """Of drawing shapes as extra images."""

    count: int = Field(3000, ge=2, le=100_000, description="Pictures to draw.")
    size: Size = 64


class SimulateOptions(Options):
    """Of the simulated subject."""

    train_stimuli: int = Field(1000, ge=6, le=50_000, description="Images shown for training.")
    test_stimuli: int = Field(48, ge=2, le=5000, description="Images shown for testing.")
    train_repeats: int = Field(1, ge=1, le=100, description="Showings of each training image.")
    test_repeats: int = Field(8, ge=1, le=100, description="Showings of each test image.")
    voxels: int = Field(3000, ge=14, le=50_000, description="Voxels, over seven regions.")
    signal: float = Field(
        0.6,
        ge=0,
        lt=1,
        description="Median correlation of a voxel's single trials with its signal.",
    )
    shared_noise: float = Field(
        0.3, ge=0, le=1, description="Share of the noise that voxels have in common."
    )
    drift: float = Field(
        0.2, ge=0, le=10, description="Slow drift, in standard deviations of noise."
    )
    run_length: int = Field(50, ge=2, le=10_000, description="Trials in a run.")
    blocked: bool = Field(False, description="Show the categories in blocks, one after another.")
    subject: int = Field(0, ge=0, description="Which brain. The seed alone decides the stimuli.")
    size: Size = 64

    @model_validator(mode="after")
    def _fits_in_memory(self) -> "SimulateOptions":
        trials = self.train_stimuli * self.train_repeats + self.test_stimuli * self.test_repeats
        if trials * self.voxels > 1e9:
            raise ValueError("trials times voxels may be at most 1,000,000,000")
        return self
