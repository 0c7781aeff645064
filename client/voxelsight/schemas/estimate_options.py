"""The options of estimating responses from runs."""

from typing import Annotated, Any

from pydantic import Field

from voxelsight.schemas.data_options import Flag, OwnColumns
from voxelsight.schemas.options import Name, Names, Options


class EstimateOptions(Options):
    """Of estimating responses from runs."""

    subject: Name | None = Field(None, description="Whom to read from a BIDS folder.")
    task: Names = Field([], description="The task, or several with commas, if it holds more.")
    space: Name | None = Field(
        None, description="One of fMRIPrep's, such as T1w or MNI152NLin6Asym:res-2, if it has more."
    )
    tr: Annotated[float | None, Flag(metavar="SECONDS")] = Field(
        None, gt=0, le=30, description="Time between volumes. Default: the sidecar's and header's."
    )
    onset_shift: Annotated[float, Flag(metavar="SECONDS")] = Field(
        0.0, description="Add this to every onset, as when first volumes were removed."
    )
    columns: OwnColumns = Field({})
    new_trials: Annotated[bool, Flag(hidden=True)] = Field(
        False, description="The runs are for a trained model, so their brain masks are widened."
    )


def split_options(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Of options for runs that become a dataset: the estimate's, and then the import's."""
    own = EstimateOptions.model_fields.keys() - {"columns", "new_trials"}
    for_estimate = {name: given[name] for name in given.keys() & EstimateOptions.model_fields}
    return for_estimate, {name: value for name, value in given.items() if name not in own}
