"""The report on one experiment: each method's findings, and all that is needed to repeat them."""

from pydantic import ConfigDict, Field

from voxelsight.schemas.base import Schema
from voxelsight.schemas.report import omitted_if_none
from voxelsight.schemas.report.findings import (
    ConditionFindings,
    MethodFindings,
    PerImage,
    SharedFindings,
)
from voxelsight.schemas.selection import SEEN
from voxelsight.schemas.summaries.data import DatasetSummary
from voxelsight.schemas.summaries.results import StepRecord


class TargetRecord(Schema):
    """What one picture is of: a trial, or the repeats of a stimulus in one condition."""

    name: str = Field(description="That of its PNG file.")
    stimulus: int = Field(description="A row of the dataset's images, or -1 if it is not known.")
    rows: list[int] = Field(description="Its trials, as rows of your table from 0.")
    condition: str = Field(SEEN, description="How the stimulus was met, such as seen or imagined.")


class GroupedTarget(TargetRecord):
    """A target, and which others of its condition it may depend on."""

    group: int | None = omitted_if_none("Intervals and permutations treat a group as one.")


class DetailedTarget(TargetRecord):
    """A target, with what one method noted of it. A method may add keys of its own."""

    model_config = ConfigDict(extra="allow")

    scores: list[float] | None = omitted_if_none("Of its kept candidates. Lower is better.")
    copies_skipped: int | None = omitted_if_none("Candidates passed over as the stimulus's copies.")
    identified: bool | None = omitted_if_none("The encoding model picked its true image.")
    category: str | None = omitted_if_none("Its true category, or empty if it has none.")
    decoded_category: str | None = omitted_if_none("The category decoded from its response.")


class MethodOutput(Schema):
    """Where a method's pictures came from."""

    model: str | None = Field(description="The model's id. Null for pictures made elsewhere.")
    targets: list[DetailedTarget] = Field(description="In the order of its pictures.")
    copies_left_out: int = Field(description="Extra images kept out as duplicates of any stimulus.")
    test_copies_left_out: int = Field(description="Of those, the duplicates of test stimuli.")


class UnscoredMethod(MethodOutput):
    """A method in a report where no trial's image is known."""

    model_config = ConfigDict(extra="forbid")  # or a faulty ScoredMethod would pass for one


class ScoredMethod(MethodOutput, MethodFindings):
    """A method, with its findings on the first condition and its values on all."""

    per_image: PerImage


class DatasetRecord(DatasetSummary):
    """The dataset whose trials were reconstructed."""

    id: str = Field(description="Of its job.")
    name: str = Field(description="As it was given.")
    key: str = Field(description="The hash of its files and options.")


class SelectionRecord(Schema):
    """The part of the dataset that was used, besides its split."""

    regions: list[str] = Field(description="Those whose voxels were used. Empty for every voxel.")
    tuning: bool = Field(description="The test trials were a part of the training trials.")
    shuffle: bool = Field(description="Training responses were paired with the wrong images.")


class SplitRecord(Schema):
    """The trials of each kind, as rows of your table from 0."""

    train: list[int] = Field(description="Those that models were fitted to.")
    validation: list[int] = Field(description="Those on which their settings were chosen.")
    test: list[int] = Field(description="Those that were reconstructed.")


class RegionReliability(Schema):
    """Medians over the voxels of one region."""

    voxels: int = Field(description="How many it has.")
    reliability: float = Field(description="The signal's share of a single trial's variance.")
    noise_ceiling: float = Field(description="The highest r that an encoder could reach on means.")


class VoxelReliability(Schema):
    """How repeatable the responses are: the test trials', or else the training trials'."""

    condition: str = Field(description="The one whose repeats were counted.")
    stimuli: int = Field(description="Those that were repeated, up to 1,000.")
    repeats: float = Field(description="Their mean number of trials.")
    repeats_by_stimulus: dict[str, int] = Field(description="Each one's own number.")
    regions: dict[str, RegionReliability] = Field(description="By name.")


class Versions(Schema):
    """The software and the hardware that made the report."""

    voxelsight: str = Field(description="Its version.")
    python: str = Field(description="Its version.")
    torch: str = Field(description="Its version.")
    timm: str = Field(description="Its version.")
    numpy: str = Field(description="Its version.")
    device: str = Field(description="CPU, or the GPU's name.")
    precision: str = Field(description="That of networks on it. Scores are always in fp32.")


class Report(SharedFindings):
    """An experiment's report.json. Of several conditions, its own findings are the first's."""

    format: int = Field(description="The version of this layout.")
    warnings: list[str] = Field(description="What a reader must know before the figures.")
    methods: dict[str, ScoredMethod | UnscoredMethod] = Field(description="By name.")
    conditions: dict[str, ConditionFindings] = Field(
        description="Each one's findings. Empty for only one."
    )
    targets: list[GroupedTarget] = Field(
        description="In the order of every method's pictures. Known stimuli come first."
    )
    dataset: DatasetRecord = Field(description="Its summary, with the hashes of its files.")
    selection: SelectionRecord = Field(description="The regions, and the controls that were on.")
    split: SplitRecord = Field(description="The trials that were trained and tested on.")
    trained_on_conditions: list[str] = Field(description="Those of the training trials.")
    test_copies_left_out: int = Field(description="The most that any method left out.")
    training_copies_left_out: int = Field(
        description="Training stimuli that were left out as duplicates of test stimuli."
    )
    reliability: VoxelReliability | None = Field(
        description="Null with under three repeated stimuli."
    )
    steps: list[StepRecord] = Field(description="Those behind every method's model, once each.")
    seed: int = Field(description="Of the shuffled control.")
    resamples: int = Field(description="Bootstrap samples, and permutations.")
    versions: Versions = Field(description="What it ran on.")
    departures: list[str] = Field(description="Where the settings differ from the papers'.")
    methods_paragraph: str = Field(description="What was done, in words for a paper.")
