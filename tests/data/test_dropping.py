"""Only what cannot be used is dropped, and the user's own rows say what went."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.data.planted import (
    IMAGES,
    KINDS,
    NAMES,
    NOISE,
    RESPONSES,
    RUNS,
    SPLIT,
    TRIALS,
    VOXELS,
    assert_right,
    trials_in,
)
from voxelsight import InputError
from voxelsight.cli.display import dataset_lines
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight.schemas.summaries.data import DatasetSummary
from voxelsight_data.prepare import inspection

EVERY = np.arange(TRIALS)
ONE_BACK = np.sort(np.r_[EVERY, 5, 20, 30, 41])


def load_events(study, shown, answered=None, **options):
    trials = study.csv(onset=4 * np.arange(len(shown)), stim_file=np.array(NAMES)[shown])
    responses = RESPONSES[shown if answered is None else answered]
    return study.usual(study.matrix(responses=responses), trials=trials, **options)


@pytest.mark.parametrize(
    "shown",
    [
        EVERY.repeat(3),
        EVERY.repeat(2),
        EVERY.repeat([1] * 45 + [4] * 3),
        np.random.default_rng(0).permutation(np.arange(12).repeat(8)),
    ],
    ids=["thrice", "twice", "a few four times", "by chance"],
)
def test_a_design_that_repeats_images_keeps_its_trials(study, shown):
    assert (np.diff(shown) == 0).any()
    assert trials_in(load_events(study, shown)) == shown.tolist()


def test_a_one_back_tasks_repeats_are_dropped_unless_they_are_wanted(study):
    assert trials_in(load_events(study, ONE_BACK)) == EVERY.tolist()
    assert study.summary["dropped_rows"] == {"catch_trials": [6, 22, 33, 45]}
    assert trials_in(load_events(study, ONE_BACK, catch_trials="keep")) == ONE_BACK.tolist()
    assert trials_in(load_events(study, EVERY.repeat(2), catch_trials="drop")) == EVERY.tolist()


def test_one_response_may_stand_for_an_images_showings_in_a_row(study):
    assert load_events(study, EVERY.repeat(3), EVERY).trials.row == (3 * EVERY).tolist()


def test_a_task_called_one_back_marks_no_catch_trials(study):
    assert_right(study.usual(trials=study.csv(stimulus=NAMES, trial_type=["oneback"] * TRIALS)))


@pytest.mark.parametrize("column", ["label", "trial_type", "condition"])
@pytest.mark.parametrize(
    "names", [NAMES, [name[:-4] for name in NAMES], None], ids=["files", "stems", "in turn"]
)
def test_a_baseline_with_images_is_no_rest(study, column, names):
    labels = {column: np.where(KINDS == "cat", "baseline", "attend")}
    trials = study.csv(**labels, **({"stimulus": names} if names else {}))
    assert_right(
        study.usual(
            trials=trials, images=study.photos() if names else study.matrix("i.npy", IMAGES)
        )
    )


@pytest.mark.parametrize("mark", ["", "+", "0", "fixation"])
def test_a_rest_with_a_mark_for_a_stimulus_is_dropped(study, mark):
    trials = study.csv(stimulus=[mark, *NAMES], trial_type=["rest", *KINDS])
    assert study.usual(trials=trials).trials.row == (EVERY + 1).tolist()


@pytest.mark.parametrize("gap", [{"stimulus": ""}, {"stimulus": "gone.png", "split": "exclude"}])
def test_rows_that_can_have_no_response_need_none(study, gap):
    columns = {"stimulus": NAMES, "split": SPLIT, "run": RUNS, "key": [""] * TRIALS}
    gap = gap | {"key": "space"}
    columns = {
        name: np.insert(np.array(own, object), [0, 16], gap.get(name, ""))
        for name, own in columns.items()
    }
    assert_right(study.usual(trials=study.csv(**columns)), split=True)
    assert list(study.summary["dropped_rows"].values()) == [[0, 17]]


def test_rows_without_a_response_that_could_be_of_two_kinds(study):
    trials = study.csv(stimulus=["", *NAMES], split=["test", "exclude", *SPLIT[1:]])
    with pytest.raises(InputError, match="its blank or its excluded rows"):
        study.usual(trials=trials)


@pytest.mark.parametrize("missing", [pd.NA, None, np.nan])
def test_a_missing_stimulus_in_a_data_frame_is_a_trial_without_an_image(study, missing):
    frame = pd.DataFrame({"stimulus": pd.Series([missing, *NAMES[1:]], dtype=object)})
    trials = study.usual(trials=frame).trials
    assert (len(trials.stimulus), trials.stimulus[0]) == (TRIALS, NO_IMAGE)


@pytest.mark.parametrize(
    ("gaps", "rows", "voxels"),
    [
        ([np.s_[45, 5:]], [45], []),
        ([np.s_[3, :]], [3], []),
        ([np.s_[:, 2], np.s_[7, 10:], np.s_[9, :20]], [7, 9], [2]),
        ([np.s_[::4, 6]], [], [6]),
        ([np.s_[40:, :20]], [], [*range(20)]),
    ],
    ids=["a bad trial", "an empty one", "both", "a bad voxel", "every test trial"],
)
def test_nan_costs_the_fewest_values(study, gaps, rows, voxels):
    responses = NOISE.copy()
    for gap in gaps:
        responses[gap] = np.nan
    trials = study.csv(stimulus=NAMES, split=SPLIT)
    dataset = study.usual(study.matrix(responses=responses), trials=trials)
    np.testing.assert_array_equal(
        dataset.responses, np.delete(np.delete(NOISE, rows, 0), voxels, 1)
    )
    assert dataset.trials.row == np.delete(EVERY, rows).tolist()
    assert dataset.voxels.ids == np.delete(np.arange(VOXELS), voxels).tolist()
    listed = json.loads((study.made.path / "dropped.json").read_text())
    assert (listed["rows"].get("nan_trials", []), listed["voxels"].get("nan_voxels", [])) == (
        rows,
        voxels,
    )


def test_the_contact_sheet_gives_the_users_rows(study, monkeypatch):
    captions = []
    monkeypatch.setattr(inspection, "contact_sheet", lambda images, own, path: captions.extend(own))
    study.usual(trials=study.csv(stimulus=NAMES, split=["exclude"] * 5 + [*SPLIT[5:]]))
    assert captions[8][1] == f"row 13, train\n{NAMES[13][:-4]}"


def test_the_summary_in_words(study):
    trials = study.csv(stimulus=NAMES, session=RUNS, split=["exclude", *SPLIT[1:]], mood=KINDS)
    study.usual(trials=trials, zscore_sessions=False)
    lines = [" ".join(line.split()) for line in dataset_lines(DatasetSummary(**study.summary))]
    assert "Stimuli 47 at 16 px, each shown once" in lines
    assert "Labels 3 sessions (not corrected), 3 runs, 0 categories" in lines
    assert lines[-3:] == [
        "Dropped 1 excluded trial: row 0",
        f"Not used 1 image of photos.zip: {NAMES[0]}",
        "Not used 1 column of trials.csv: mood",
    ]


@pytest.mark.parametrize("labelled_in", ["the file", "a table"])
@pytest.mark.parametrize("numbers", [{}, {"stimulus": EVERY}], ids=["in turn", "numbered"])
def test_a_baseline_whose_images_lie_beside_its_responses(study, labelled_in, numbers):
    labels = {"label": np.where(KINDS == "cat", "baseline", "attend")}
    own, trials = (labels, None) if labelled_in == "the file" else ({}, study.csv(**labels))
    file = study.npz("d.npz", responses=RESPONSES, images=IMAGES, **numbers, **own)
    assert_right(study.load(file, trials=trials))
