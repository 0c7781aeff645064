import numpy as np
import pytest

from tests.data import formats
from tests.data.conftest import IMAGES, NAMES, RESPONSES, STIMULUS
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight_data.prepare.conditions import read_conditions
from voxelsight_data.prepare.onsets import read_onsets

TWICE = [0, 1, 2, 3] * 2
HALVES = ["seen"] * 4 + ["imagined"] * 4


def table(lab, name="t.csv", **columns):
    lines = [columns, *zip(*columns.values(), strict=True)]
    return lab.text(name, "".join(";".join(map(str, line)) + "\n" for line in lines))


def load(lab, tables, **options):
    return lab.load(lab.npy("d.npy", RESPONSES), lab.images(), tables, **options).trials


def named(stimuli, names=NAMES):
    return [names[stimulus] if stimulus != NO_IMAGE else "n/a" for stimulus in stimuli]


def shown(trials):
    return named(trials.stimulus, trials.names)


@pytest.mark.parametrize("column", ["condition", "trial_type"])
@pytest.mark.parametrize(
    ("seen", "imagined"),
    [
        ("Seen", "IMAGINED"),
        ("perception", "imagery"),
        ("viewed", "Imagine"),
        ("stimulus", "MentalImagery"),
        ("face_perceived", "face_imagined"),
        ("", "mental imagery"),
    ],
)
def test_the_usual_words_become_seen_and_imagined(column, seen, imagined):
    assert read_conditions({column: [seen] * 4 + [imagined] * 4}, TWICE) == HALVES


@pytest.mark.parametrize(
    "labels",
    [
        ["face", "face", "house", "house"] * 2,
        ["Face", "Face", "House", "House", "face", "face", "house", "house"],
        ["a.png", "b.png", "imagenet_1.png", "d.png"] * 2,
        [f"event{row}" for row in range(8)],
        ["stimulus"] * 8,
        ["stimulus"] * 4 + ["one-back"] * 4,
        ["face"] * 4 + ["face_repeat"] * 4,
        ["rep1"] * 4 + ["rep2"] * 4,
        ["face"] * 4 + ["face", "face", "face", "house"],
    ],
)
def test_categories_names_and_marks_are_no_conditions(labels):
    assert read_conditions({"condition": labels}, TWICE) is None


def test_labels_that_cross_with_stimuli_are_conditions():
    labels = ["localiser"] * 2 + ["Attended"] * 4 + ["unattended"] * 4
    found = read_conditions({"trial_type": labels}, [8, 9, *TWICE])
    assert found == ["seen"] * 2 + ["attended"] * 4 + ["unattended"] * 4


def test_either_column_may_hold_the_conditions():
    categories = ["face", "house"] * 4
    assert read_conditions({"condition": categories, "trial_type": HALVES}, TWICE) == HALVES
    assert read_conditions({"condition": HALVES, "trial_type": categories}, TWICE) == HALVES


def test_imagery_in_an_event_file_is_neither_a_rest_nor_a_catch_trial(lab):
    stimuli = [*range(11), 10, NO_IMAGE, NO_IMAGE]
    events = table(
        lab,
        onset=[f"{2 * row},5" for row in range(15)],
        stim_file=named([*stimuli, NO_IMAGE]),
        trial_type=["Perception"] * 11 + ["Imagery"] * 3 + ["rest"],
    )
    trials = load(lab, events)
    assert shown(trials) == named(stimuli)
    assert trials.condition == ["seen"] * 11 + ["imagined"] * 3
    assert trials.onset == [2 * row + 0.5 for row in range(14)]


def test_arrays_give_conditions_and_onsets(lab):
    arrays = {"responses": RESPONSES, "images": IMAGES, "stimulus": STIMULUS}
    conditions, onsets = ["seen"] * 12 + ["imagined"] * 2, np.arange(14.0)[::-1]
    trials = lab.load(lab.npz("d.npz", **arrays, condition=conditions, onset=onsets)).trials
    assert (trials.condition, trials.onset) == (conditions, onsets.tolist())
    trials = lab.load(lab.npz("e.npz", **arrays, condition="pilot", onset=[0.0, 300.0])).trials
    assert (trials.condition, trials.onset) == (None, None)


def test_bdata_marks_its_imagined_trials(lab):
    trials = lab.load(**formats.horikawa(lab, imagined=[12, 13])).trials
    assert trials.condition == ["seen"] * 12 + ["imagined"] * 2


@pytest.mark.parametrize(
    "cell", ["1204.75", "1204,75", "1,204.75", "1.204,75", "1 204,75", "\uff11204\uff0e75"]
)
def test_onsets_are_read_as_spreadsheets_write_them(cell):
    assert read_onsets({"onset": ["1", cell]}) == [1, 1204.75]


def test_only_some_of_the_files_need_a_condition(lab):
    files = [
        table(lab, "run-1.tsv", onset=range(12), stimulus=NAMES),
        table(lab, "run-2.tsv", onset=[0, 1], stimulus=NAMES[:2], condition=["imagery"] * 2),
    ]
    trials = load(lab, files)
    assert trials.condition == ["seen"] * 12 + ["imagined"] * 2
    assert trials.onset == [*range(12), 0, 1]


def test_catch_trials_are_found_in_time_order_and_not_in_the_rows(lab):
    stimuli, onsets = [0, 0, *range(1, 12), 5], [0, 40, *range(2, 24, 2), 11]
    trials = load(lab, table(lab, stimulus=named(stimuli), onset=onsets), trial_order="rows")
    assert (shown(trials), trials.onset) == (named(stimuli[:-1]), onsets[:-1])


@pytest.mark.parametrize(
    "onsets",
    [[*range(7)] * 2, [*range(0, 28, 4), *np.arange(0.1, 35, 5)], [*range(13), "n/a"]],
    ids=["unlabelled runs", "unlabelled jittered runs", "one is missing"],
)
def test_onsets_that_cannot_order_the_trials_are_set_aside(lab, onsets):
    assert load(lab, table(lab, stimulus=named(STIMULUS), onset=onsets)).onset is None
    assert "taken to be in time order" in lab.summary["notes"][0]


def test_files_with_no_run_in_their_names_do_not_share_a_clock(lab):
    files = [
        table(lab, "a.tsv", onset=range(0, 14, 2), stimulus=named(STIMULUS[:7])),
        table(lab, "b.tsv", onset=range(1, 15, 2), stimulus=named(STIMULUS[7:])),
    ]
    assert load(lab, files).onset is None
