"""The summaries of fitted models."""

from typing import Annotated, Literal

from pydantic import Field

from voxelsight.schemas.base import Schema
from voxelsight.schemas.summaries import StepSummary

Curves = Annotated[
    dict[str, list[tuple[int, float | None]]],
    Field(description="For each loss, its (step, value) through training."),
]
Duplicates = Annotated[
    list[str],
    Field(description="For each image left out as a duplicate, the hash of that stimulus."),
]


class VoxelSummary(StepSummary):
    """Of a model that takes responses: the form in which it expects them."""

    space: str = Field(description="What its voxels are counted in: columns, or a grid's cells.")
    session_scaled: bool = Field(description="Its dataset held z-scores within sessions.")


class FitSummary(VoxelSummary):
    """Of a model that was fitted to a subject's trials."""

    shuffled: bool = Field(description="As a control, responses were paired with wrong images.")
    voxels: int
    train_trials: int
    validation_trials: int


class GeneratorSummary(StepSummary):
    """Of HS-GAN's first stage."""

    images: int
    curves: Curves
    trained_on: Literal["extra images", "training stimuli"]
    copies_left_out: Duplicates


class DecoderSummary(FitSummary):
    """Of HS-GAN's second stage."""

    gain: float = Field(description="How far decoded latents are stretched from their mean.")
    higher_voxels: int = Field(description="Voxels of higher areas, for the semantic vector.")
    curves: Curves


class RegionAccuracy(Schema):
    """How well an encoding model predicts one region."""

    voxels: int
    r: list[float] = Field(description="Held-out r at each twentieth, from worst voxel to best.")


class EncoderSummary(FitSummary):
    """Of an encoding model."""

    median_r: float = Field(description="Of the modelled voxels, on held-out stimuli.")
    threshold: float = Field(description="The r above which a voxel was kept.")
    voxels_kept: int
    voxels_modelled: int
    grey: bool = Field(description="Candidates are made grey, as the stimuli were.")
    aperture: float | None = Field(description="The stimuli's radius, if they were round.")
    regions: dict[str, RegionAccuracy]
    curves: Curves


class CategorySummary(FitSummary):
    """Of GAN-BVRM's category decoder."""

    majority: str = Field(description="The commonest category of the training trials.")
    categories: list[str]
    curves: Curves


class BankSummary(StepSummary):
    """Of one bank of GAN-BVRM's candidates."""

    prior: str
    candidates: int
    copies_left_out: Duplicates


class RankerSummary(VoxelSummary):
    """Of GAN-BVRM as a whole."""

    candidates: int = Field(description="In all of its banks.")
    by_category: bool = Field(description="A trial searches only its decoded category's bank.")


class HybridSummary(VoxelSummary):
    """Of the hybrid."""

    images: int = Field(description="Images whose predicted responses it learnt from.")
    copies_left_out: Duplicates
    curves: Curves = Field({})  # format 1 trained a network


class InversionSummary(VoxelSummary):
    """Of inversion."""

    images: int = Field(description="Training images whose predicted responses it learnt from.")
    views: int = Field(description="Those, with their mirrored and cropped versions.")


class CustomSummary(FitSummary):
    """Of a method from a user's own package."""

    description: str = Field(description="The first paragraph of its class's docstring.")
    copies_left_out: Duplicates
