import pytest

from tests.data.conftest import RESPONSES
from voxelsight.cli.display import dataset_lines
from voxelsight.cli.parser import make_parser
from voxelsight.cli.values import data_flags
from voxelsight.schemas.summaries.data import DatasetSummary

ADDED_SINCE_0_1 = ("sessions_corrected", "dropped_rows", "dropped_voxels", "unused")
FLAGS_OF_0_1 = {
    "--subject S1": {"subject": "S1"},
    "--fit pad": {"fit": "pad"},
    "--rows voxels --join trials": {"rows": "voxels", "join": "trials"},
    "--count-from 0": {"count_from": 0},
    "--responses-array Y --images-array X": {"responses_array": "Y", "images_array": "X"},
    "--pixel-order columns": {"pixel_order": "columns"},
    "--column run=block --column split=none": {"columns": {"run": "block", "split": "none"}},
    "--image-size 64": {"image_size": 64},
    "--no-zscore-sessions": {"zscore_sessions": False},
    "--allow-overlap": {"allow_overlap": True},
}


def test_a_summary_without_later_fields_is_shown_without_claims_about_them(lab):
    lab.load(lab.npy("betas.npy", RESPONSES), lab.images(), lab.table())
    today = dataset_lines(DatasetSummary(**lab.summary))
    older = {name: value for name, value in lab.summary.items() if name not in ADDED_SINCE_0_1}
    assert today[-1].split() == ["Not", "used", "nothing"]
    assert dataset_lines(DatasetSummary(**older)) == today[:-1]


@pytest.mark.parametrize(("typed", "options"), FLAGS_OF_0_1.items())
def test_a_flag_sets_its_option_and_no_other(typed, options):
    plain = data_flags(make_parser().parse_args(["inspect", "a.npy"]))
    given = data_flags(make_parser().parse_args(["inspect", "a.npy", *typed.split()]))
    assert given == plain | options
    assert not plain.keys() & options.keys()
