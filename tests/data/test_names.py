"""What the names of files, folders and regressors say."""

import nibabel
import numpy as np
import pytest

from tests.data import formats
from tests.data.planted import (
    AFFINE,
    IMAGES,
    KINDS,
    NAMES,
    NOISE,
    ONSETS,
    RESPONSES,
    RUNS,
    SPLIT,
    TRIALS,
    VOXELS,
    assert_right,
    trials_in,
    volumes,
)
from voxelsight import InputError
from voxelsight.paths import with_folders
from voxelsight_data.prepare.ordering import order_files


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("b1 b10 b2", "b1 b2 b10"),
        ("b10.nii b1.nii b2.nii", "b1.nii b2.nii b10.nii"),  # as most locales sort them
        ("r1/b1 r1/b10 r1/b2 r2/b1", "r1/b1 r1/b2 r1/b10 r2/b1"),
        ("r9/b1 r9/b10 r9/b2 r10/b1", "r9/b1 r9/b2 r9/b10 r10/b1"),
        ("b1 b10 b2 b1 b10 b2", "b1 b2 b10 b1 b2 b10"),
        ("train1 train10 train2 test1", "train1 train2 train10 test1"),
        ("b10_cat b1_dog b2_cat", "b1_dog b2_cat b10_cat"),
        ("cat3 dog1 cat1", "cat3 dog1 cat1"),
        ("Z/b1 Z/b10 Z/b2 a/b1", "Z/b1 Z/b2 Z/b10 a/b1"),
        ("Late early", "Late early"),
    ],
)
def test_only_a_shells_sorting_is_undone(given, meant):
    names = given.split()
    for order in order_files(names):
        assert [names[place] for place in order] == meant.split()


def test_only_the_folders_that_differ_leave_the_machine(tmp_path):
    paths = [
        tmp_path / "me/r1/stats/b.hdr",
        tmp_path / "me/r1/stats/b.img",
        tmp_path / "me/r2/b.nii",
    ]
    assert with_folders(paths) == [(paths[0], "r1/stats/"), (paths[2], "r2/")]
    assert with_folders(paths[2:]) == [(paths[2], "")]


@pytest.mark.parametrize("as_folders", [False, True])
def test_maps_of_the_same_names_in_run_folders(study, as_folders):
    files = sorted(
        study.nifti(f"run{RUNS[i]}/cope{i % 16 + 1}.nii", volumes(RESPONSES[[i]]))
        for i in range(TRIALS)
    )
    dataset = study.usual(sorted({file.parent for file in files}) if as_folders else files)
    assert trials_in(dataset) == list(range(TRIALS))
    assert dataset.trials.run == [f"run{run}" for run in RUNS]


def test_both_halves_of_nifti_pairs_as_a_shell_lists_them(study):
    for run in (1, 2, 3):
        pair = nibabel.Nifti1Pair(volumes(RESPONSES[run == RUNS]), AFFINE)
        nibabel.save(pair, study.path(f"run{run}/betas.hdr"))
    assert_right(study.usual(sorted(study.folder.glob("run*/betas.*"))))


@pytest.mark.parametrize("table_follows", ["names", "given"])
def test_an_order_that_was_typed_against_the_names(study, table_follows):
    rows = np.r_[16:32, 0:16, 32:48] if table_follows == "given" else np.arange(TRIALS)
    trials = study.csv(rows=rows, stimulus=NAMES)

    def files(responses):
        return [study.matrix(f"part{run}.npy", responses[run == RUNS]) for run in (2, 1, 3)]

    assert_right(study.usual(files(RESPONSES), trials=trials))
    with pytest.raises(InputError, match="`file_order=names` or `file_order=given`"):
        study.usual(files(NOISE), trials=trials)
    dataset = study.usual(files(NOISE), trials=trials, file_order=table_follows)
    np.testing.assert_array_equal(dataset.responses, NOISE[rows])


@pytest.mark.parametrize(
    ("column", "labels", "name"),
    [
        ("trial_type", KINDS, "sub-1_task-cat_desc-{}_betas.npy"),
        ("animacy", KINDS, "{}s/betas.npy"),
        ("run", 4 - RUNS, "run-0{}.npy"),
        ("split", SPLIT, "betas_{}.npy"),
        ("stimulus", np.array([name[:-4] for name in NAMES]), "beta_{}.npy"),
    ],
)
def test_files_go_to_the_rows_that_their_names_describe(study, column, labels, name):
    files = sorted(study.matrix(name.format(own), NOISE[labels == own]) for own in set(labels))
    dataset = study.usual(files, trials=study.csv(**{"stimulus": NAMES, column: labels}))
    np.testing.assert_array_equal(dataset.responses, NOISE)


def test_files_named_by_the_number_of_a_condition(study):
    codes = 1 + (KINDS == "cat")
    files = [study.matrix(f"cond{code}.npy", RESPONSES[codes == code]) for code in (1, 2)]
    assert_right(study.usual(files, trials=study.csv(stimulus=NAMES, condition=codes)))


def test_names_that_contradict_the_table(study):
    files = [study.matrix("cat.npy", RESPONSES[:20]), study.matrix("tool.npy", RESPONSES[20:])]
    trials = study.csv(stimulus=NAMES, trial_type=KINDS)
    with pytest.raises(InputError, match=r"trial_type: 20 against 24 for cat.\n.*file_order=given"):
        study.usual(files, trials=trials)
    assert_right(study.usual(files, trials=trials, file_order="given"))


def test_a_table_may_split_the_trials_of_training_and_test_files_anew(study):
    files = [study.matrix("train.npy", RESPONSES[:40]), study.matrix("test.npy", RESPONSES[40:])]
    anew = np.random.default_rng(0).permutation(SPLIT).tolist()
    dataset = study.usual(files, trials=study.csv(stimulus=NAMES, split=anew))
    assert (trials_in(dataset), dataset.trials.split) == (list(range(TRIALS)), anew)


@pytest.mark.parametrize("as_arrays", [False, True])
@pytest.mark.parametrize("labels", [SPLIT, KINDS], ids=["sides", "kinds"])
def test_without_a_table_images_follow_the_responses_names(study, labels, as_arrays):
    kinds = sorted(set(labels))
    files = [study.matrix(f"fmri_{kind}.npy", RESPONSES[labels == kind]) for kind in kinds[::-1]]
    if as_arrays:
        images = [study.matrix(f"x_{kind}.npy", IMAGES[labels == kind]) for kind in kinds]
    else:
        images = study.photos([f"{kind}/{i}.png" for i, kind in enumerate(labels)])
    assert_right(study.load(files, images), split=labels is SPLIT)


@pytest.mark.parametrize(
    "columns",
    [
        {"phase": np.char.add(SPLIT, "ing")},
        {"label": SPLIT},
        {"block": [f"natural{side.title()}{run}" for side, run in zip(SPLIT, RUNS, strict=True)]},
        {"is_test": SPLIT == "test"},
        {"train": (SPLIT == "train").astype(int)},
        {"subset": np.where(SPLIT == "test", "val", "trn")},
        {"set": RUNS, "trial_type": SPLIT},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_a_split_in_any_column(study, columns):
    dataset = study.usual(trials=study.csv(stimulus=NAMES, **columns))
    assert_right(dataset, split=True)
    assert dataset.trials.category is None


def test_a_split_in_the_names_of_tables_or_of_images(study):
    tables = [study.csv(f"{side}.csv", side == SPLIT, stimulus=NAMES) for side in ("train", "test")]
    assert_right(study.usual(trials=tables), split=True)
    folders = study.photos([f"{side}/{name}" for side, name in zip(SPLIT, NAMES, strict=True)])
    for name in NAMES:
        (folders / name).unlink()
    assert_right(study.usual(images=folders), split=True)


def test_trains_among_other_things_are_no_split(study):
    things = np.resize(["train", "test tube", "cat"], TRIALS)
    dataset = study.usual(trials=study.csv(stimulus=NAMES, category=things))
    assert dataset.trials.split.count("test") == 5


def test_two_splits_that_differ(study):
    trials = study.csv(stimulus=NAMES, phase=SPLIT, fold=SPLIT[::-1])
    with pytest.raises(InputError, match=r"phase and its fold.\n.*columns.split=phase"):
        study.usual(trials=trials)
    assert_right(study.usual(trials=trials, columns={"split": "phase"}), split=True)
    assert study.usual(trials=trials, columns={"split": "none"}).trials.split.count("test") == 5


def test_imagery_in_a_files_name(study):
    files = [
        study.matrix("s1_perception.npy", RESPONSES[:40]),
        study.matrix("s1_imagery.npy", RESPONSES[40:]),
    ]
    assert study.usual(files).trials.condition == ["seen"] * 40 + ["imagined"] * 8


@pytest.mark.parametrize("sessions", [["all"], ["ses-1", "ses-2"]], ids=len)
@pytest.mark.parametrize("regions", [["V1", "FFA"], ["lh.V1", "rh.V1", "lh.V2", "rh.V2"]], ids=len)
def test_a_file_for_each_region(study, regions, sessions):
    columns = dict(zip(regions, np.array_split(np.arange(VOXELS), len(regions)), strict=True))
    files = [
        study.matrix(f"{session}/{region}.betas.npy", part[:, own])
        for session, part in zip(sessions, np.split(RESPONSES, len(sessions)), strict=True)
        for region, own in columns.items()
    ]
    dataset = study.usual(files)
    assert list(dataset.voxels.rois) == regions
    for region, own in columns.items():
        np.testing.assert_array_equal(
            dataset.responses[:, dataset.voxels.rois[region]], RESPONSES[:, own]
        )


def test_an_spm_folder_with_regressors_grouped_by_condition(study):
    maps = []
    for run in (1, 2, 3):
        for kind in ("cat", "tool"):
            for count, row in enumerate(np.flatnonzero((run == RUNS) & (kind == KINDS))):
                maps += [(f"Sn({run}) {kind}_{count}*bf(1)", RESPONSES[row])]
        others = ["cat_0*bf(2)", "cat_0xsize^1*bf(1)", "button*bf(1)", "R1", "constant"]
        maps += [(f"Sn({run}) {name}", NOISE[run]) for name in others]
    for number, (name, values) in enumerate(maps, 1):
        header = f"spm_spm:beta ({number:04}) - {name}"
        study.nifti(f"glm/beta_{number:04}.nii", volumes(values[None])[..., 0], description=header)
    study.nifti("glm/ResMS.nii", volumes(NOISE[:1]), description="spm_spm:Residual sum-of-squares")
    formats.mat(study, "glm/SPM.mat", SPM={"swd": "glm"})
    trials = study.csv(stimulus=NAMES, trial_type=KINDS, run=RUNS)
    assert trials_in(study.usual(study.folder / "glm", trials=trials)) == list(range(TRIALS))
    assert "16 maps of the SPM model" in "".join(study.summary["unused"])


@pytest.mark.parametrize("follow", ["rows", "onsets"])
def test_onsets_that_are_out_of_order(study, follow):
    rows = np.argsort(NAMES)
    trials = study.csv(rows=rows, stimulus=NAMES, run=RUNS, onset=ONSETS)
    order = rows if follow == "rows" else np.arange(TRIALS)
    dataset = study.usual(study.matrix(responses=RESPONSES[order]), trials=trials)
    assert trials_in(dataset) == rows[dataset.trials.row].tolist() == order.tolist()
    assert dataset.trials.onset == ONSETS[order].tolist()

    noise = study.matrix(responses=NOISE[order])
    with pytest.raises(InputError, match=r"Line \d+ of trials.csv .*\n.*`trial_order=onsets`"):
        study.usual(noise, trials=trials)
    dataset = study.usual(noise, trials=trials, trial_order=follow)
    np.testing.assert_array_equal(dataset.responses, NOISE[rows[dataset.trials.row]])


PATHS = [f"{kind}/{(KINDS[:i] == kind).sum()}.png" for i, kind in enumerate(KINDS)]


@pytest.mark.parametrize("spelling", ["{}", "D:\\lab\\{}", "../stimuli/{}"])
def test_images_of_the_same_names_in_folders(study, spelling):
    trials = study.csv(stimulus=[spelling.format(path[:-4]).upper() for path in PATHS])
    assert_right(study.usual(images=study.photos(PATHS), trials=trials))


@pytest.mark.parametrize("lost", ["one file", "a folder", "all but the other folder"])
def test_a_missing_image_is_not_replaced_by_its_namesake(study, lost):
    folder = study.photos(PATHS)
    for file in [folder / "tool/3.png"] if lost == "one file" else list(folder.glob("tool/*")):
        file.unlink()
    images = folder / "cat" if lost == "all but the other folder" else folder
    with pytest.raises(InputError, match=r"lacks, such as \w+/\d.png"):
        study.usual(images=images, trials=study.csv(stimulus=PATHS))


def test_file_names_outrank_the_numbers_beside_them(study):
    assert_right(study.usual(trials=study.csv(stimulus=range(TRIALS), path=NAMES)))


def test_names_without_endings_under_any_header(study):
    assert_right(study.usual(trials=study.csv(item=[name[:-4] for name in NAMES], run=RUNS)))


def test_another_column_may_give_an_images_folder(study):
    trials = study.csv(category=KINDS, image=[path.partition("/")[2] for path in PATHS])
    assert_right(study.usual(images=study.photos(PATHS), trials=trials))


def test_a_split_with_a_third_word_in_it(study):
    trials = study.csv(stimulus=NAMES, phase=["pilot", *SPLIT[1:]])
    with pytest.raises(InputError, match=r"Line 2 of trials.csv has the phase 'pilot'"):
        study.usual(trials=trials)
    assert_right(study.usual(trials=trials, columns={"split": "phase"}), split=True)


def test_an_afni_bucket_of_coefficients_and_statistics(study):
    bricks = {"Full_Fstat": NOISE[0], "Run#1Pol#0_Coef": NOISE[1]}
    for kind in ("tool", "cat"):
        for count, values in enumerate(RESPONSES[kind == KINDS]):
            bricks |= {f"{kind}#{count}_Coef": values, f"{kind}#{count}_Tstat": 2 * values}
    image = nibabel.Nifti1Image(volumes(np.array([*bricks.values()]))[:, :, :, None], AFFINE)
    labels = "~".join(bricks)
    text = f'<AFNI_atr atr_name="BRICK_LABS" >\n "{labels[:99]}"\n "{labels[99:]}"\n</AFNI_atr>'
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("afni", text.encode()))
    nibabel.save(image, study.path("stats.nii"))
    assert_right(
        study.usual(study.path("stats.nii"), trials=study.csv(stimulus=NAMES, trial_type=KINDS))
    )
