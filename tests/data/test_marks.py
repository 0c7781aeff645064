"""What a lab marks in its own way: tests, bad trials, practice, regions and repeats."""

import numpy as np
import pytest
import scipy.io

from tests.data.planted import (
    IMAGES,
    NAMES,
    NOISE,
    RESPONSES,
    SPLIT,
    TRIALS,
    VOXELS,
    assert_right,
    trials_in,
    volumes,
)
from voxelsight.schemas.errors import InputError

ROWS = np.arange(TRIALS)
ORDER = np.random.default_rng(3).permutation(TRIALS)


@pytest.mark.parametrize("name", ["test_idx", "testidx", "train_indices"])
@pytest.mark.parametrize("matlab", [False, True])
def test_one_list_of_trials_makes_the_split(study, name, matlab):
    tests = ROWS % 6 == 2
    arrays = {"betas": RESPONSES, name: np.flatnonzero(tests == ("test" in name))}
    file = study.npz("data.npz", **arrays)
    if matlab:
        scipy.io.savemat(file := study.path("data.mat"), arrays | {name: arrays[name] + 1})
    dataset = study.usual(file)
    assert_right(dataset)
    assert dataset.trials.split == np.where(tests, "test", "train").tolist()
    assert not study.summary["unused"]
    assert study.usual(file, columns={"split": "none"}).trials.split != dataset.trials.split


def test_trials_on_neither_list_are_on_neither_side(study):
    file = study.npz("data.npz", betas=RESPONSES, train_idx=ROWS[:38], test_idx=ROWS[40:])
    assert study.usual(file).trials.split == ["train"] * 38 + ["exclude"] * 2 + ["test"] * 8


@pytest.mark.parametrize("lists", [{"test_idx": [300, 400]}, {"test_stimuli": NAMES[40:]}])
def test_a_list_of_tests_that_we_cannot_read_stops_the_import(study, lists):
    file = study.npz("data.npz", betas=RESPONSES, **lists)
    with pytest.raises(InputError, match="seems to make a split"):
        study.usual(file)
    assert_right(study.usual(file, columns={"split": "none"}))
    assert_right(study.usual(file, trials=study.csv(stimulus=NAMES, split=SPLIT)), split=True)


def test_a_list_of_bad_trials(study):
    scipy.io.savemat(file := study.path("data.mat"), {"betas": RESPONSES, "badTrials": [2, 5]})
    study.usual(file)
    assert study.summary["dropped_rows"] == {"excluded_trials": [1, 4]}


def test_a_vague_column_that_would_leave_out_very_many(study):
    table = study.csv(stimulus=NAMES, bad=ROWS % 2)
    with pytest.raises(InputError, match=r"columns\.exclude=bad"):
        study.usual(trials=table)
    assert trials_in(study.usual(trials=table, columns={"exclude": "bad"})) == list(ROWS[::2])


def test_jitters_are_not_the_trials_times(study):
    table = study.csv(stimulus=NAMES, stim_onset=0.5 + ORDER / 50)
    dataset = study.usual(study.matrix(responses=NOISE), trials=table)
    np.testing.assert_array_equal(dataset.responses, NOISE)


def test_the_split_in_the_names_of_a_files_own_images(study):
    names = [f"{side}_{row}.png" for row, side in enumerate(SPLIT)]
    file = study.npz("data.npz", responses=RESPONSES, images=IMAGES, image_names=names)
    assert_right(study.load(file), split=True)


@pytest.mark.parametrize("sides", [("trn", "tst"), ("estimation", "validation")])
def test_other_words_for_the_sides(study, sides):
    table = study.csv(stimulus=NAMES, fold=np.where(SPLIT == "train", *sides))
    assert_right(study.usual(trials=table), split=True)


def test_arrays_called_xtrain_and_xtest(study):
    file = study.npz("data.npz", Xtrain=RESPONSES[:40], Xtest=RESPONSES[40:])
    assert_right(study.usual(file, responses_array="X"), split=True)


@pytest.mark.parametrize(
    ("header", "out", "kept"), [("exclude", 1, 0), ("Bad trial", "x", ""), ("include", "no", "yes")]
)
@pytest.mark.parametrize("answered", [0, 3])
def test_a_column_of_trials_to_leave_out(study, header, out, kept, answered):
    table = study.csv(stimulus=NAMES, **{header: [out] * 3 + [kept] * (TRIALS - 3)})
    dataset = study.usual(study.matrix(responses=RESPONSES[answered:]), trials=table)
    assert trials_in(dataset) == dataset.trials.row == list(range(3, TRIALS))
    assert study.summary["dropped_rows"] == {"excluded_trials": [0, 1, 2]}
    assert_right(study.usual(trials=table, columns={"exclude": "none"}))


def test_an_array_of_trials_to_leave_out_beside_a_table(study):
    file = study.npz("data.npz", betas=RESPONSES, bad=ROWS < 3)
    dataset = study.usual(file, trials=study.csv(stimulus=NAMES, split=SPLIT))
    assert trials_in(dataset) == list(range(3, TRIALS))


def test_a_score_called_outlier_leaves_nothing_out(study):
    assert_right(study.usual(trials=study.csv(stimulus=NAMES, outlier=ROWS / 50)))


def test_a_trial_of_zeros_is_dropped_unless_it_is_new(study):
    responses = np.where(ROWS[:, None] == 7, 0, RESPONSES)
    responses[9] = np.nan
    file = study.matrix(responses=responses)
    assert trials_in(study.usual(file)) == [row for row in ROWS if row not in (7, 9)]
    assert study.summary["dropped_rows"] == {"nan_trials": [9], "empty_trials": [7]}
    assert 7 in study.usual(file, new_trials=True).trials.row


@pytest.mark.parametrize(
    "marks",
    [{"practice.thisN": [0, 1] + [""] * TRIALS}, {"Running": ["PracList"] * 2 + ["Main"] * TRIALS}],
)
def test_practice_without_responses(study, marks):
    dataset = study.usual(trials=study.csv(image=["a.png", "b.png", *NAMES], **marks))
    assert_right(dataset)
    assert study.summary["dropped_rows"] == {"unanswered_rows": [0, 1]}


def test_a_log_sorted_by_something_else_than_its_own_times(study):
    table = study.csv(rows=ORDER, Image=NAMES, **{"Stim.OnsetTime": ROWS * 4000})
    assert_right(study.usual(trials=table))


def test_names_that_give_the_trial_before_the_run(study):
    names = [f"trial{row % 4 + 1}_run{row // 4 + 1}.nii" for row in ROWS]
    files = [study.nifti(name, volumes(RESPONSES[[row]])) for row, name in enumerate(names)]
    assert_right(study.usual(sorted(files)))


def test_a_category_whose_whole_folder_is_missing(study):
    names = [f"{row // 2}.png" for row in ROWS]
    images = study.photos([f"cat/{name}" for name in names[::2]], IMAGES[::2])
    table = study.csv(stimulus=names, category=["cat", "dog"] * (TRIALS // 2))
    with pytest.raises(InputError, match=r"lacks, such as dog/0\.png"):
        study.usual(images=images, trials=table)


def test_another_ending_does_not_stand_in_where_the_table_names_both(study):
    table = study.csv(stimulus=[*NAMES[:-1], NAMES[0].replace(".png", ".bmp")])
    with pytest.raises(InputError, match=r"lacks, such as photo\d+\.bmp"):
        study.usual(trials=table)


@pytest.mark.parametrize(
    ("name", "region"),
    [("s1_V1_betas", "V1"), ("lh.ffa", "ffa"), ("betas_v2", "all"), ("V1_and_V2", "all")],
)
def test_a_region_in_the_name_of_one_file(study, name, region):
    assert study.usual(study.matrix(f"{name}.npy")).voxels.rois == {region: list(range(VOXELS))}


def test_an_array_for_each_region(study):
    dataset = study.usual(study.npz("data.npz", V1=RESPONSES[:, :9], V2=RESPONSES[:, 9:]))
    assert_right(dataset)
    assert dataset.voxels.rois == {"V1": list(range(9)), "V2": list(range(9, VOXELS))}


@pytest.mark.parametrize("names", [("V2", "V1", "FFA"), ("V3/betas", "V2/betas", "V1/betas")])
def test_regions_keep_the_places_that_a_stored_model_knows(study, names):
    parts = np.split(RESPONSES, [9, 18], axis=1)
    files = [study.matrix(f"{name}.npy", part) for name, part in zip(names, parts, strict=True)]
    assert_right(study.usual(files))


@pytest.mark.parametrize(
    "headers",
    [
        [f"{place % 7}_{place}_3" for place in range(VOXELS)],
        ["ACC", *(f"Gyrus{chr(97 + place // 9)}{'x' * (place % 9)}" for place in range(1, VOXELS))],
    ],
    ids=["coordinates", "cingulate"],
)
def test_every_column_of_responses_keeps_its_place(study, headers):
    columns = dict(zip(headers, RESPONSES.T, strict=True))
    assert_right(study.usual(study.csv("betas.csv", accuracy=ROWS / TRIALS, **columns)))


def test_columns_that_we_sort_do_not_pass_for_those_of_another_order(study):
    columns = {f"v{place}": values for place, values in enumerate(RESPONSES.T)}
    dataset = study.usual(study.csv("betas.csv", **dict(sorted(columns.items()))))
    assert dataset.voxels.space != study.usual().voxels.space


@pytest.mark.parametrize("as_array", [False, True])
def test_stimuli_by_repeats_by_voxels(study, as_array):
    file = study.matrix(responses=NOISE.reshape(16, 3, VOXELS))
    names = [f"{place + 1}.png" for place in range(16)]
    images = study.npy("images.npy", IMAGES[:16]) if as_array else study.photos(names, IMAGES[:16])
    dataset = study.load(file, images)
    np.testing.assert_array_equal(dataset.responses, NOISE)
    shown = dataset.images[dataset.trials.stimulus][..., 0]
    np.testing.assert_array_equal(shown, IMAGES[ROWS // 3])
    with pytest.raises(InputError, match="reshape"):
        study.load(file, images, study.csv(stimulus=names))
