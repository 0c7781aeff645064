"""What a step is handed of a stored output."""

import json
import math
from pathlib import Path

import pytest

from voxelsight.planning.artifacts import StoredArtifact, open_artifact
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import EncoderOptions, GeneratorOptions
from voxelsight.schemas.provenance import Provenance
from voxelsight.schemas.resources import Failure
from voxelsight.schemas.summaries.models import EncoderSummary, RegionAccuracy

ENCODER = EncoderSummary(
    space="9 columns",
    session_scaled=False,
    shuffled=False,
    voxels=9,
    train_trials=20,
    validation_trials=2,
    median_r=math.nan,
    threshold=0.1,
    voxels_kept=3,
    voxels_modelled=9,
    grey=False,
    aperture=None,
    regions={"V1": RegionAccuracy(voxels=9, r=[0.5, math.nan])},
    curves={"loss": [(1, math.inf)]},
)


def opened(kind="fit-encoder", failure=None, **fields):
    about = Provenance(kind=kind, name="a", key="0", **fields)
    return open_artifact(StoredArtifact(id="it", path=Path(), provenance=about, failure=failure))


def test_a_nan_is_stored_as_null_and_read_as_nan():
    stored = json.loads(json.dumps(ENCODER.as_stored(), allow_nan=False))
    assert (stored["median_r"], stored["regions"]["V1"]["r"]) == (None, [0.5, None])
    summary = opened(summary=stored).summary_as(EncoderSummary)
    assert math.isnan(summary.median_r) and math.isnan(summary.regions["V1"].r[1])
    assert (summary.aperture, summary.curves["loss"]) == (None, [(1, None)])
    assert summary.as_stored() == stored


def test_options_are_of_the_catalogues_class_whatever_a_later_release_added():
    encoder = opened(options={"input_size": 32, "later": 1}, summary=ENCODER.as_stored())
    assert encoder.options == EncoderOptions(input_size=32)
    with pytest.raises(TypeError):
        encoder.options_as(GeneratorOptions)


def test_a_file_and_a_failed_job_have_no_options_or_summary():
    failed = opened(options={"input_size": 32}, failure=Failure(message="It broke."))
    for artifact in (opened("file"), failed):
        assert (artifact.options, artifact.summary) == (None, None)
    assert failed.failure.message == "It broke."


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("fit-encoder", {"format": 99, "voxels": "many"}, "it was made by a newer Voxelsight"),
        ("fit-later", {}, "it was made by a newer Voxelsight"),
        ("fit-encoder", {"voxels": None}, "record of it cannot be read at voxels"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(kind, change, message):
    with pytest.raises(InputError, match=message):
        opened(kind, summary=ENCODER.as_stored() | change)
