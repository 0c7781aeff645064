"""Which files of a BIDS folder make each run. Only their names matter here."""

import pytest

from voxelsight.bids.gathering import gather, stimuli_shown
from voxelsight.bids.layout import find_runs
from voxelsight.paths import is_bids_folder
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.estimate_options import EstimateOptions
from voxelsight_data.timeseries.run_sources import pair

DERIVED = "derivatives/fmriprep/sub-01/func/sub-01_"
RAW = "sub-01/func/sub-01_"


def runs_of(*names, **options):
    return find_runs(names, EstimateOptions(**options)).runs


def bold(entities, ending="desc-preproc_bold.nii.gz"):
    return f"{DERIVED}{entities}_{ending}"


def test_a_run_gets_its_own_files_and_inherits_the_rest():
    own = "task-see_run-1_space-T1w"
    (run,) = runs_of(
        bold(own),
        bold(own, "desc-preproc_bold.json"),
        bold(own, "desc-brain_mask.nii.gz"),
        bold(own, "desc-aseg_dseg.nii.gz"),
        bold("task-see_run-1", "desc-brain_mask.nii.gz"),
        bold("task-see_run-1", "desc-confounds_regressors.tsv"),
        "derivatives/fmriprep/sub-01/anat/sub-01_space-T1w_desc-brain_mask.nii.gz",
        "derivatives/other/sub-01/func/sub-01_task-see_run-1_events.tsv",
        f"{RAW}task-see_run-01_bold.json",
        f"{RAW}task-see_run-02_bold.json",
        "task-rest_bold.json",
        "task-see_bold.json",
        "task-see_events.tsv",
    )
    assert run.sidecars == [
        "task-see_bold.json",
        f"{RAW}task-see_run-01_bold.json",
        bold(own, "desc-preproc_bold.json"),
    ]
    assert run.events == "task-see_events.tsv"
    assert run.confounds == bold("task-see_run-1", "desc-confounds_regressors.tsv")
    assert run.mask == bold(own, "desc-brain_mask.nii.gz")


def test_runs_go_by_session_and_number_and_take_the_nearest_events():
    order = ["ses-2_task-a_run-2", "ses-2_task-a_run-10", "ses-10_task-a_run-1"]
    nearest = f"{RAW}ses-2_task-a_run-10_events.tsv"
    runs = runs_of(*sorted(map(bold, order)), "task-a_events.tsv", nearest)
    assert [run.series for run in runs] == [[bold(own)] for own in order]
    assert [run.events for run in runs] == ["task-a_events.tsv", nearest, "task-a_events.tsv"]


@pytest.mark.parametrize(
    ("order", "task"),
    [
        ("task-a_dir-AP_run-1 task-a_dir-PA_run-2 task-a_dir-AP_run-3", "a"),
        ("task-b_run-1 task-a_run-2 task-b_run-3", "a,b"),
        ("task-train_run-1 task-train_run-2 task-test_run-1", "train,test"),
        ("task-a_acq-x_run-1 task-a_acq-x_run-2 task-a_acq-y_run-1", "a"),
    ],
)
def test_numbers_that_count_a_sessions_runs_give_their_order(order, task):
    names = list(map(bold, order.split()))
    assert [run.series[0] for run in runs_of(*sorted(names), task=task)] == names


def test_events_of_an_echo_serve_the_combined_run_and_another_modalitys_never():
    others = [f"sub-01/{kind}/sub-01_task-a_events.tsv" for kind in ("beh", "meg")]
    assert runs_of(bold("task-a"), *others)[0].events is None
    own = [f"{RAW}task-a_echo-{echo}_events.tsv" for echo in (1, 2)]
    layout = find_runs([bold("task-a"), *others, *own], EstimateOptions())
    assert layout.runs[0].events in own
    assert not layout.events_without_run


def test_single_echoes_phases_and_denoised_copies_are_no_further_runs():
    others = [
        bold("task-a_echo-1"),
        bold("task-a_echo-2"),
        bold("task-a_part-phase_space-T1w"),
        bold("task-a_space-MNI152NLin6Asym", "desc-smoothAROMAnonaggr_bold.nii.gz"),
    ]
    assert runs_of(bold("task-a_space-T1w"), *others)[0].series == [bold("task-a_space-T1w")]
    with pytest.raises(InputError, match=r"single echoes.*\nCombine them"):
        runs_of(*others[:2])


SPACES = {
    "MNI152NLin6Asym:res-1": [bold("task-a_space-MNI152NLin6Asym_res-1")],
    "MNI152NLin6Asym_res-2": [bold("task-a_space-MNI152NLin6Asym_res-2")],
    "MNI152NLin2009cAsym:res-2": [bold("task-a_space-MNI152NLin2009cAsym_res-02")],
    "T1w": [bold("task-a_space-T1w")],
    "func": [bold("task-a")],
    "fsLR": [bold("task-a_space-fsLR_den-91k", "bold.dtseries.nii")],
    "fsaverage": [bold(f"task-a_hemi-{h}_space-fsaverage", "bold.func.gii") for h in "LR"],
    "fsaverage5": [bold(f"task-a_hemi-{h}_space-fsaverage5", "bold.func.gii") for h in "LR"],
}
EVERY_SPACE = [name for names in SPACES.values() for name in names]


@pytest.mark.parametrize("space", SPACES)
def test_a_space_is_chosen_as_fmriprep_spells_it(space):
    assert [run.series for run in runs_of(*EVERY_SPACE, space=space)] == [SPACES[space]]


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (EVERY_SPACE, {}, r"several spaces: .*MNI152NLin6Asym:res-1, .*T1w.*\n.*`space="),
        (EVERY_SPACE, {"space": "MNI152NLin6Asym"}, r"spaces: \w+:res-1, \w+:res-2\.\n"),
        (SPACES["T1w"], {"space": "MNI"}, "not in the space MNI. They are in T1w"),
        ([bold("task-a"), bold("task-b")], {}, r"several tasks: a, b.\n.*`task=a`"),
        ([bold("task-rest"), bold("task-see"), "task-see_events.tsv"], {}, "`task=see`"),
        ([bold("task-a")], {"task": "b"}, "no runs of the task b. It has a"),
        ([bold("task-a"), bold("task-a").replace("01", "02")], {}, "several subjects: 01, 02"),
        ([bold("task-a")], {"subject": "02"}, "of the subject 02, only of 01"),
        ([*SPACES["fsaverage"], SPACES["fsaverage"][0].replace("a_", "a_run-2_")], {}, "lacks its"),
        ([bold("task-a"), bold("task-a")[:-3]], {}, "are the same run"),
        ([f"{RAW}task-a_bold.nii.gz"], {}, r"no preprocessed runs.\n.*`derivatives`"),
    ],
)
def test_what_must_be_chosen_is_named(names, options, message):
    with pytest.raises(InputError, match=message):
        runs_of(*names, **options)


@pytest.mark.parametrize("subject", ["01", "sub-01", 1])
def test_a_subject_and_tasks_are_taken_as_people_type_them(subject):
    names = [bold("task-a"), bold("task-b"), bold("task-c"), bold("task-a").replace("01", "10")]
    runs = runs_of(*names, subject=subject, task="task-a,c")
    assert [run.series[0] for run in runs] == [names[0], names[2]]


@pytest.fixture
def folder(tmp_path):
    names = [bold("task-a"), bold("task-rest"), bold("task-a").replace("01", "02")]
    names += [f"{RAW}task-a_bold.nii.gz", "sub-01/anat/sub-01_T1w.nii.gz", "participants.tsv"]
    names += ["stimuli/set/a.png", "stimuli/set/b.png", "stimuli/set/c.png", "stimuli/beep.wav"]
    names += ["stimuli/sub-02/a.png", bold("task-b", "desc-confounds_timeseries.tsv")]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / f"{RAW}task-a_events.tsv").write_text(
        "onset\tstim_file\n0\tset/a.png\n1\tn/a\n2\tbeep.wav\n3\tset/c.png\n"
    )
    return tmp_path


CHOSEN = EstimateOptions(subject="01", task="a")


def test_only_the_subjects_needed_files_leave_the_machine(folder):
    gathered = gather([folder], None, CHOSEN)
    assert [name for name, _ in gathered.files] == [bold("task-a"), f"{RAW}task-a_events.tsv"]
    assert list(stimuli_shown(gathered, CHOSEN)) == ["set/a.png", "set/c.png"]


def test_stimuli_that_are_numbered_are_all_sent_since_a_number_is_a_place(folder):
    (folder / f"{RAW}task-a_events.tsv").write_text("onset\tstim_file\n0\t1\n3\t3\n")
    assert len(stimuli_shown(gather([folder], None, CHOSEN), CHOSEN)) == 4


@pytest.mark.parametrize(
    ("cell", "sent"),
    [
        ("stimuli/set/a.png", ["set/a.png"]),
        ("set\\a.png", ["set/a.png"]),
        ("a.png", ["set/a.png", "sub-02/a.png"]),
    ],
)
def test_a_stimulus_is_found_by_its_path_or_else_by_its_name(folder, cell, sent):
    (folder / f"{RAW}task-a_events.tsv").write_text(f"onset\tstim_file\n0\t{cell}\n")
    assert list(stimuli_shown(gather([folder], None, CHOSEN), CHOSEN)) == sent


def test_derivatives_may_lie_elsewhere(folder):
    before = [name for name, _ in gather([folder], None, CHOSEN).files]
    elsewhere = (folder / "derivatives/fmriprep").rename(folder / "derivatives/fmriprep-24")
    assert [name for name, _ in gather([folder], elsewhere, CHOSEN).files] == before
    (folder / "dataset_description.json").touch()
    with pytest.raises(InputError, match=r"fmriprep holds no .*\n.*`derivatives=.*fmriprep-24`"):
        gather([folder], None, CHOSEN)


@pytest.mark.parametrize("place", ["fmriprep", "fmriprep-24", "fmriprep-20/fmriprep"])
def test_fmripreps_own_folder_leads_to_the_bids_folder_around_it(folder, place):
    before = gather([folder], None, CHOSEN)
    own = folder / "derivatives" / place
    aside = (folder / "derivatives/fmriprep").rename(folder / "aside")
    own.parent.mkdir(exist_ok=True)
    aside.rename(own)
    (own / "dataset_description.json").touch()
    named = folder / "derivatives" / place.partition("/")[0]
    for gathered in (gather([own], None, CHOSEN), gather([folder], named, CHOSEN)):
        assert dict(gathered.files).keys() == dict(before.files).keys()
        assert (gathered.events, gathered.stimuli) == (before.events, before.stimuli)


def test_fmripreps_folder_alone_gives_its_runs(folder):
    alone = (folder / "derivatives/fmriprep").rename(folder / "out")
    (alone / "dataset_description.json").touch()
    assert [name for name, _ in gather([alone], None, CHOSEN).files] == [bold("task-a")]


@pytest.mark.parametrize("name", [bold("task-a"), "stimuli/set/a.png"])
def test_content_that_git_annex_has_not_fetched_is_named(folder, name):
    for missing in (name, bold("task-rest"), "stimuli/set/b.png"):
        (folder / missing).unlink()
        (folder / missing).symlink_to(".git/annex/objects/absent")
    with pytest.raises(InputError, match=rf"{name} is a link.*\n.*datalad get"):
        stimuli_shown(gather([folder], None, CHOSEN), CHOSEN)


def test_a_bids_folder_of_responses_is_no_time_series(tmp_path):
    (tmp_path / "sub-01/func").mkdir(parents=True)
    (tmp_path / "dataset_description.json").touch()
    (tmp_path / f"{RAW}task-a_run-1_statmap.nii.gz").touch()
    assert not is_bids_folder(tmp_path)


@pytest.mark.parametrize(
    ("runs", "tables", "places"),
    [
        ("run2.nii run10.nii", "Run_10.csv Run_02.csv", [1, 0]),
        ("s2/run1.nii s1/run1.nii", "b.csv a.csv", [0, 1]),
        ("ses2/run1.nii ses1/run1.nii", "ses1_run1.csv ses2_run1.csv", [1, 0]),
        ("task-b_bold.nii", "task-a_events.tsv task-b_events.tsv", [1]),
    ],
)
def test_listed_runs_find_their_tables_by_name_or_else_in_turn(runs, tables, places):
    assert pair(runs.split(), tables.split(), "events") == places


@pytest.mark.parametrize(
    ("runs", "tables", "message"),
    [
        ("run1.nii run2.nii", "run1.csv run3.csv", "run2.nii has no events"),
        ("sub-01_run-1_bold.nii", "sub-02_run-1_events.tsv", "has no events"),
        ("task-a_run-1_bold.nii", "task-b_run-1_events.tsv", "has no events"),
        ("a.nii b.nii c.nii", "a.csv b.csv", "events for 2 runs, but 3 runs were given"),
    ],
)
def test_a_run_never_takes_another_runs_table(runs, tables, message):
    with pytest.raises(InputError, match=message):
        pair(runs.split(), tables.split(), "events")
