"""Files, tables and images that each say something of the trials, read together."""

import h5py
import hdf5storage
import numpy as np
import pytest
import scipy.io

from tests.data.planted import (
    BRAIN,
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
    volumes,
)
from voxelsight.schemas.errors import InputError

ORDER = np.random.default_rng(3).permutation(TRIALS)  # each trial's place among the images
STACK = IMAGES[np.argsort(ORDER)]
STEMS = [name.removesuffix(".png") for name in NAMES]
HALVES = slice(24), slice(24, None)


def cell(values):
    cells = np.empty((1, len(values)), object)
    for place, value in enumerate(values):
        cells[0, place] = value
    return cells


def mat(study, **arrays):
    scipy.io.savemat(study.path("data.mat"), arrays)
    return study.folder / "data.mat"


def test_each_task_goes_with_its_own_table(study):
    rows = np.arange(TRIALS).reshape(4, -1)
    names = [f"task-{task}_run-{run}" for task in ("scenes", "faces") for run in (1, 2)]
    files = []
    for name, own in zip(names, rows, strict=True):
        files.append(study.matrix(f"{name}_betas.npy", RESPONSES[own]))
        study.csv(f"bids/{name}_events.tsv", own, "\t", stim_file=NAMES)
    assert_right(study.usual(files, trials=study.folder / "bids"))


def test_training_and_test_tables_in_another_order_than_their_responses(study):
    files = [study.matrix(f"{side}.npy", RESPONSES[side == SPLIT]) for side in ("train", "test")]
    tables = [study.csv(f"{side}.csv", side == SPLIT, stimulus=NAMES) for side in ("test", "train")]
    assert_right(study.usual(files, trials=tables), split=True)


def test_a_folder_lists_test_before_train_but_the_table_does_not(study):
    for side in ("train", "test"):
        study.matrix(f"betas/{side}.npy", RESPONSES[side == SPLIT])
    assert_right(study.usual(study.folder / "betas"), split=True)


@pytest.mark.parametrize(("numbers", "is_read"), [((1, 2, 4), False), ((0, 1, 2), True)])
def test_responses_of_other_runs_than_the_tables(study, numbers, is_read):
    files = [
        study.matrix(f"run{n}.npy", RESPONSES[run == RUNS]) for run, n in enumerate(numbers, 1)
    ]
    tables = [study.csv(f"run{run}.csv", run == RUNS, stimulus=NAMES) for run in (1, 2, 3)]
    if not is_read:
        with pytest.raises(InputError, match="have a run 4, and the tables a run 3"):
            study.usual(files, trials=tables)
    assert_right(study.usual(files, trials=tables, file_order=None if is_read else "given"))


def test_logs_named_by_months(study):
    for date, rows in zip(("2023_Nov_28", "2023_Dec_05"), HALVES, strict=True):
        study.csv(f"logs/p1_{date}.csv", rows, stimulus=NAMES)
    assert_right(study.usual(trials=study.folder / "logs"))


def test_a_table_sorted_by_stimulus_that_numbers_its_trials(study):
    trials = study.csv(rows=np.argsort(NAMES), stimulus=NAMES, trial=range(1, TRIALS + 1))
    assert_right(study.usual(trials=trials))
    with pytest.raises(InputError, match="a trial number that is out of order"):
        study.usual(study.matrix(responses=NOISE), trials=trials)


@pytest.mark.parametrize(
    "names", [("run1", "run2"), ("rep1", "rep2"), ("attended", "unattended"), ("sub-01", "sub-02")]
)
def test_other_trials_are_not_taken_for_more_voxels(study, names):
    files = [study.matrix(f"{name}.npy") for name in names]
    with pytest.raises(InputError, match="`join=voxels`"):
        study.usual(files)
    assert study.usual(files, join="voxels").responses.shape == (TRIALS, 2 * VOXELS)


def test_attention_in_the_names_of_files(study):
    files = [study.matrix(f"{name}.npy") for name in ("attended", "unattended")]
    dataset = study.usual(files, trials=study.csv(stimulus=NAMES * 2))
    assert dataset.trials.condition == ["attended"] * TRIALS + ["unattended"] * TRIALS


@pytest.mark.parametrize("save", [scipy.io.savemat, hdf5storage.savemat])
@pytest.mark.parametrize("ends", [[16, 32], [10, 30]])
@pytest.mark.parametrize("is_whole", [False, True])
def test_a_cell_for_each_run(study, save, ends, is_whole):
    stim = ORDER + 1.0 if is_whole else cell(np.split(ORDER + 1.0, ends))
    betas = cell([run.T for run in np.split(RESPONSES, ends)])
    save(str(study.path("data.mat")), {"betas": betas, "stim": stim, "images": STACK})
    dataset = study.load(study.folder / "data.mat")
    assert_right(dataset)
    assert len(set(dataset.trials.run)) == 3


def test_a_struct_for_each_run(study):
    runs = np.zeros((1, 3), [("B", "O"), ("image", "O")])
    for run in range(3):
        runs[0, run] = RESPONSES[run + 1 == RUNS], cell(np.array(NAMES)[run + 1 == RUNS])
    assert_right(study.usual(mat(study, runs=runs), trials=None))


@pytest.mark.parametrize("name", ["run{}", "betas_run{}", "run{}/betas"])
def test_an_array_for_each_run_beside_one_list_of_stimuli(study, name):
    with h5py.File(study.path("data.h5"), "w") as file:
        for run in (1, 2, 3):
            file[name.format(run + 8)] = RESPONSES[run == RUNS]
        file.attrs["stimulus"] = NAMES
    assert_right(study.usual(study.folder / "data.h5", trials=None))


def test_names_of_images_under_any_header_beside_the_responses(study):
    assert_right(study.usual(mat(study, betas=RESPONSES.T, items=cell(STEMS)), trials=None))
    voxels = {f"v{place}": values for place, values in enumerate(RESPONSES.T)}
    assert_right(study.usual(study.csv("betas.csv", **{"": STEMS}, **voxels), trials=None))


def test_an_array_that_may_number_the_images(study):
    images = study.matrix("images.npy", STACK)
    assert_right(study.load(mat(study, betas=RESPONSES, order=ORDER + 1), images))
    assert not study.summary["unused"]
    in_turn = study.matrix("in_turn.npy", IMAGES)
    assert_right(study.load(mat(study, betas=RESPONSES, order=ORDER + 1), in_turn))
    with pytest.raises(InputError, match=r"`columns\.stimulus=order`"):
        study.load(mat(study, betas=NOISE, order=ORDER + 1), images)
    for name, shown in (("order", IMAGES), ("none", STACK)):
        dataset = study.load(study.folder / "data.mat", images, columns={"stimulus": name})
        assert (dataset.images[dataset.trials.stimulus][..., 0] == shown).all()


def test_a_first_column_that_numbers_the_images(study):
    images = study.matrix("images.npy", STACK)
    assert_right(study.load(study.matrix(responses=np.column_stack([ORDER, RESPONSES])), images))
    with pytest.raises(InputError, match="The first column of"):
        study.load(study.matrix(responses=np.column_stack([ORDER, NOISE])), images)


@pytest.mark.parametrize("ending", ["", ".png"])
@pytest.mark.parametrize("of_trials", [False, True])
def test_names_beside_numbers_are_of_the_images_or_of_the_trials(study, ending, of_trials):
    images = study.photos([f"p{place + 1}.png" for place in ORDER])
    study.photos(["p0.png"], IMAGES[:1] * 0)  # never shown
    names = [f"p{place + 1}{ending}" for place in (ORDER if of_trials else range(TRIALS))]
    file = study.npz("data.npz", responses=RESPONSES, stimulus=ORDER, image_names=names)
    assert_right(study.load(file, images))


def test_a_list_of_images_beside_their_order(study):
    names = [f"p{place}.png" for place in range(TRIALS)]
    file = mat(study, betas=RESPONSES, filenames=cell(names), order=ORDER + 1)
    assert_right(study.load(file, study.photos(names, STACK)))


def test_the_names_of_images_are_no_column_of_the_trials(study):
    names = [f"{SPLIT[row]}_{row}" for row in np.argsort(ORDER)]
    arrays = {"stimulus": ORDER, "images": STACK, "image_names": names}
    assert_right(study.load(study.npz("data.npz", responses=RESPONSES, **arrays)), split=True)
    assert not study.summary["unused"]
    assert study.summary["notes"] == ["Training and test trials were taken from the image names."]


def test_one_matrix_for_folders_of_training_and_test_images(study):
    images = study.photos([f"{side}/{row}.png" for row, side in enumerate(SPLIT)])
    assert_right(study.load(study.matrix(), images), split=True)
    with pytest.raises(InputError, match="test images come first by name"):
        study.load(study.matrix(responses=NOISE), images)
    for order, first in (("names", "train"), ("given", "test")):
        dataset = study.load(study.folder / "betas.npy", images, file_order=order)
        assert dataset.trials.split[0] == first


def test_a_stray_image_does_not_shift_the_numbers(study):
    images = study.photos([f"img_{place}.png" for place in ORDER])
    study.photos(["fixation.png"], IMAGES[:1] * 0)
    assert_right(study.usual(images=images, trials=study.csv(image_id=ORDER)))


@pytest.mark.parametrize("as_arrays", [False, True])
def test_numbers_that_start_again_in_each_category(study, as_arrays):
    numbers = [(KINDS[:row] == kind).sum() + 1 for row, kind in enumerate(KINDS)]
    if as_arrays:
        images = [study.matrix(f"{kind}.npy", IMAGES[kind == KINDS]) for kind in ("cat", "tool")]
    else:
        images = study.photos([f"{k}/{k}_{n}.png" for k, n in zip(KINDS, numbers, strict=True)])
    trials = study.csv(stimulus=numbers, answer=KINDS[::-1], category=KINDS)
    assert_right(study.usual(images=images, trials=trials))


def test_answers_that_name_categories_do_not_restart_the_numbers(study):
    images = [
        study.matrix(f"{k}.npy", IMAGES[own])
        for k, own in zip(("cat", "tool"), HALVES, strict=True)
    ]
    trials = study.csv(stimulus=[*range(TRIALS)] * 2, answer=[*KINDS, *KINDS[::-1]])
    dataset = study.load(study.matrix(responses=np.tile(RESPONSES, (2, 1))), images, trials)
    assert trials_in(dataset) == [*range(TRIALS)] * 2


def test_maps_named_after_images_that_each_run_shows(study):
    files = [
        study.nifti(f"run{run}/{stem}.nii", volumes(RESPONSES[row : row + 1])[..., 0])
        for run in (1, 2)
        for row, stem in enumerate(STEMS[:12])
    ]
    assert sorted(trials_in(study.usual(files, trials=None))) == sorted([*range(12)] * 2)


def test_a_folder_of_fsl_statistics(study):
    for row in range(TRIALS):
        for kind, values in (("cope", RESPONSES), ("zstat", NOISE)):
            study.nifti(f"stats/{kind}{row + 1}.nii.gz", volumes(values[row : row + 1])[..., 0])
    study.path("stats/dof").write_text("200")
    assert_right(study.usual(study.folder / "stats"))
    assert study.summary["unused"][0].startswith("49 files")


@pytest.mark.parametrize(
    ("header", "yes", "no"),
    [("is_test", "WAHR", "FALSCH"), ("is_test", "x", ""), ("test", 1, ""), ("held_out", 1, 0)],
)
def test_ways_to_mark_the_tests(study, header, yes, no):
    marks = [yes if side == "test" else no for side in SPLIT]
    assert_right(study.usual(trials=study.csv(stimulus=NAMES, **{header: marks})), split=True)


def test_a_column_that_marks_catch_trials(study):
    study.usual(trials=study.csv(stimulus=NAMES, is_catch=np.arange(TRIALS) % 20 == 3))
    assert study.summary["dropped_rows"] == {"catch_trials": [3, 23, 43]}
    assert "is_catch" not in str(study.summary["unused"])


@pytest.mark.parametrize("names", [NAMES, STEMS])
def test_a_log_of_presentation(study, names):
    lines = [f"{i}\tPulse\t99\n{i}\tPicture\t{name}\n" for i, name in enumerate(names)]
    log = study.text("s1.log", "Scenario - photos\n\nTrial\tEvent Type\tCode\n" + "".join(lines))
    assert_right(study.usual(trials=log))


def test_numbers_under_a_comment(study):
    np.savetxt(study.path("betas.1D"), RESPONSES, header="3dmaskdump")
    assert_right(study.usual(study.folder / "betas.1D"))


@pytest.mark.parametrize("kind", ["signed", "late", "among others"])
def test_a_voxel_of_whole_numbers_is_no_label(study, kind):
    responses, counts = RESPONSES.copy(), np.arange(TRIALS) % 5
    responses[:, 0] = counts - 2 * (kind == "signed")
    responses[40:, 0] += 0.5 * (kind == "late")
    responses[:, 9] = counts if kind == "among others" else responses[:, 9]
    assert study.usual(study.matrix(responses=responses)).responses.shape[1] == VOXELS


@pytest.mark.parametrize(
    "headers",
    [
        ["V1", "V2", "V3", "V4", "LOC", "FFA", "PPA", "MT", "IPS"],
        [*(f"V1_{n}" for n in range(8)), "MT_0"],
    ],
)
def test_columns_of_regions_that_we_do_not_know(study, headers):
    columns = dict(zip(headers, RESPONSES.T, strict=False))
    dataset = study.usual(study.csv("betas.csv", **columns, RT=NOISE[:, 0], pupil=NOISE[:, 1]))
    np.testing.assert_allclose(dataset.responses, RESPONSES[:, :9])
    assert study.summary["unused"] == ["2 columns of betas.csv: RT, pupil"]


def test_labels_of_voxels_are_listed_as_unused(study):
    study.usual(mat(study, betas=RESPONSES, tissue=cell(["grey"] * VOXELS)))
    assert study.summary["unused"] == ["1 column of data.mat: tissue"]


@pytest.mark.parametrize(("white", "stray"), [(1, 1.05), (1, -0.04), (255, 263.2), (255, 256)])
def test_floats_that_overshoot_after_resizing(study, white, stray):
    images = IMAGES * (white / 255)
    images[0, 0, 0] = stray
    dataset = study.load(study.matrix(), study.matrix("images.npy", images))
    assert (dataset.images[1:, ..., 0] == IMAGES[1:]).all()


def test_dark_images_widened_to_sixteen_bits_stay_dark(study):
    dataset = study.usual(images=study.photos(images=(IMAGES // 5).astype(np.uint16) * 257))
    assert dataset.images.max() == IMAGES.max() // 5


def test_a_mask_saved_with_an_identity_affine(study):
    betas = study.nifti("betas.nii", volumes(RESPONSES) + ~BRAIN[..., None] * NOISE[:, 0])
    assert_right(study.usual(betas, mask=study.nifti("mask.nii", BRAIN, np.eye(4))))
