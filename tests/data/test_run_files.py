"""What is read from runs, sidecars, events and confounds, and what is refused."""

import json
import re
import shutil

import numpy as np
import pytest

from tests.data.scans import Scan, read_table, resave, write_table
from voxelsight.bids.gathering import gather, named_files
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.estimate_options import EstimateOptions
from voxelsight_data.io.archives import scratch_beside
from voxelsight_data.io.sources import Source
from voxelsight_data.timeseries import load_runs, write_betas
from voxelsight_data.timeseries.from_files import open_runs
from voxelsight_data.timeseries.run_sources import RunUploads


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return Scan.simulate(tmp_path_factory.mktemp("scan"))


@pytest.fixture
def scan(original, tmp_path):
    return original.copy(tmp_path / "study")


@pytest.fixture
def opened(scan, tmp_path):
    """Opens the folder's runs, or those listed. Its `account` is the last call's."""

    def sources(files):
        return [Source(*file) for file in files]

    def call(runs=None, trials=(), confounds=(), **options):
        settings = EstimateOptions(**options)
        uploads = RunUploads(
            sources(gather(runs or [scan.root], None, settings).files),
            sources(named_files(trials, "trials")),
            sources(named_files(confounds, "confounds")),
        )
        return open_runs(uploads, settings, scratch)

    with scratch_beside(tmp_path / "out") as scratch:
        call.account = scratch.account
        yield call


def test_a_run_is_what_fmriprep_wrote(scan, opened):
    found = opened()
    run, table, events = found.runs[1], read_table(scan.confounds[1]), read_table(scan.events[1])
    np.testing.assert_array_equal(run.series(), scan.series(1))
    assert (run.tr, run.start_time) == (2, 0.96)
    assert np.flatnonzero(~run.usable).tolist() == [0, 1]
    motion = [name for name in table[0] if name.startswith(("trans_", "rot_"))]
    expected = [[float(row[name].replace("n/a", "nan")) for name in motion] for row in table]
    np.testing.assert_array_equal(run.confounds, expected)
    assert run.events.onsets.tolist() == [float(row["onset"]) for row in events]
    assert run.events.is_trial.tolist() == [row["stim_file"] != "n/a" for row in events]
    assert set(run.events.kinds[~run.events.is_trial]) == {"button"}
    displacements = [float(row["framewise_displacement"]) for row in table[1:]]
    assert found.motions[1].mean == pytest.approx(np.mean(displacements))


@pytest.mark.parametrize(("corrected", "start_time"), [(True, 1.0), (False, 0.0)])
def test_without_a_start_time_corrected_slices_refer_to_the_middle(
    scan, opened, corrected, start_time
):
    scan.change_sidecars(StartTime=None, SliceTimingCorrected=corrected)
    assert opened().runs[0].start_time == start_time


@pytest.mark.parametrize(("corrected", "start_time"), [(None, 0.75), (True, 0.75), (False, 0.0)])
def test_fmriprep_20_corrected_to_the_middle_slice_without_saying_so(
    scan, opened, corrected, start_time
):
    scan.change_sidecars(StartTime=None, SliceTimingCorrected=corrected)
    (scan.root / "task-images_bold.json").write_text(json.dumps({"SliceTiming": [0, 1, 0.5, 1.5]}))
    assert opened().runs[0].start_time == start_time


@pytest.mark.parametrize(
    ("step", "unit"), [(2000, "msec"), (1, "unknown"), (2, "unknown"), (2000, "sec"), (2, "msec")]
)
def test_the_tr_is_inherited_and_the_header_has_its_units(scan, opened, step, unit):
    scan.change_sidecars(RepetitionTime=None)
    resave(scan.bolds[0], tr=step, unit=unit)
    assert opened().runs[0].tr == 2


def test_a_given_tr_settles_a_disagreement(scan, opened):
    resave(scan.bolds[0], tr=2.5)
    assert [run.tr for run in opened(tr=2).runs] == [2, 2, 2]


def set_first_run(scan, *lines):
    rows = ["onset duration trial_type stim_file", *lines]
    scan.events[0].write_text("\n".join(row.replace(" ", "\t") for row in rows))


def test_only_timed_events_with_an_image_are_trials(scan, opened):
    set_first_run(
        scan,
        "20 n/a image image02.png",
        "-30 2 image image03.png",
        "-1.5 2 image image01.png",
        "n/a 2 image image04.png",
        "4 6 fixation n/a",
        "10 1 image n/a",
        "12 1 sound beep.wav",
        "14 2 imagery n/a",
        "16 2 image fixation.png",
        "9000 1 button n/a",
    )
    found = opened()
    events = found.runs[0].events
    assert events.onsets.tolist() == [-30, -1.5, 10, 12, 14, 20]
    assert events.durations.tolist() == [2, 2, 1, 1, 2, 0]
    assert events.is_trial.tolist() == [False, True, False, False, True, True]
    assert found.trials[0].cells("stimulus") == ["image01.png", "", "image02.png"]
    untimed, early = opened.account.unused
    assert untimed.endswith("with no onset: line 5")
    assert early.endswith("from before the first volume: line 3")


@pytest.mark.parametrize("images", [("a.png", "b.png", "cross.png"), ("n/a",) * 3])
def test_answers_and_pauses_are_no_trials_though_their_rows_name_an_image(scan, opened, images):
    first, second, cross = images
    set_first_run(
        scan,
        f"10 1 face {first}",
        f"10.7 0 response {first}",
        f"11 5 ITI {cross}",
        f"16 1 house {second}",
        f"16.8 0 left_button {second}",
        f"17 5 ITI {cross}",
    )
    events = opened(scan.bolds[:1], scan.events[:1]).runs[0].events
    assert events.onsets.tolist() == [10, 10.7, 16, 16.8]
    assert events.is_trial.tolist() == [True, False, True, False]


@pytest.mark.parametrize("kinds", [("response", "no_response"), ("response", "passive")])
def test_trials_may_be_labelled_by_whether_they_need_an_answer(scan, opened, kinds):
    set_first_run(scan, f"10 1 {kinds[0]} a.png", f"16 1 {kinds[1]} b.png")
    assert opened().runs[0].events.is_trial.tolist() == [True, True]


def test_runs_that_name_a_column_differently_keep_their_trials(scan):
    before = load_runs(scan.root).trials
    renamed = scan.events[1].read_text().replace("stim_file", "Image").replace("onset", "Onsets")
    scan.events[1].write_text(renamed)
    assert load_runs(scan.root).trials == before


def test_a_row_that_was_logged_twice_is_one_event(scan, opened):
    set_first_run(scan, "10 1 image a.png", "16 1 image a.png", "10 1 image a.png")
    assert opened().runs[0].events.onsets.tolist() == [10, 16]
    assert re.fullmatch(r"1 repeated row of \S+: line 4", *opened.account.unused)


def test_the_other_runs_masks_serve_one_that_has_none(scan, opened):
    resave(scan.masks[1], lambda mask: mask * (np.arange(mask.shape[2]) > 2))
    scan.masks[2].unlink()
    found = opened()
    assert 0 < found.always_inside.sum() < found.inside.sum()


def test_listed_runs_go_in_the_order_of_a_folders(scan, opened):
    for path in list(scan.root.rglob("*_run-*")):
        direction = "PA" if "run-02" in path.name else "AP"
        path.rename(path.with_name(path.name.replace("_run-", f"_dir-{direction}_run-")))
    for found in (opened(), opened(scan.bolds, scan.events)):
        assert [re.search(r"run-(\d+)", run.name)[1] for run in found.runs] == ["01", "02", "03"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("desc-preproc", "desc-smoothAROMAnonaggr", "seem to be one run"),
        ("MNI152NLin2009cAsym", "T1w", "seem to be one run"),
        ("sub-01", "sub-02", "several subjects: 01, 02"),
    ],
)
def test_a_list_holds_each_run_of_one_subject_once(scan, opened, old, new, message):
    scan.duplicate(old, new)
    with pytest.raises(InputError, match=message):
        opened(scan.bolds, scan.events[:1])


def test_a_list_of_another_subjects_runs_is_refused(scan, opened):
    with pytest.raises(InputError, match="of the subject 02, only of 01"):
        opened(scan.bolds, scan.events, subject="02")


def test_one_table_may_hold_every_runs_events(scan, opened, tmp_path):
    rows = [row | {"Run": run + 1} for run in (2, 0, 1) for row in read_table(scan.events[run])]
    listed = opened(scan.bolds, [write_table(tmp_path / "all.tsv", rows)])
    for ours, theirs in zip(listed.runs, opened().runs, strict=True):
        np.testing.assert_array_equal(ours.events.onsets, theirs.events.onsets)
        assert ours.start_time == 0.96  # from the sidecar beside it


def test_a_users_own_confounds_are_all_used(scan, opened, tmp_path):
    motion = np.random.default_rng(0).normal(size=(len(scan.series(0)), 6))
    np.savetxt(tmp_path / "rp_bold.txt", motion, "%16.7e")
    found = opened(scan.bolds[:1], scan.events[:1], [tmp_path / "rp_bold.txt"])
    np.testing.assert_allclose(found.runs[0].confounds, motion, rtol=1e-6)
    assert found.motions == [None]  # nothing says which columns are rotations


def test_columns_picked_from_fmripreps_table_are_all_used(scan, opened, tmp_path):
    picked = ["global_signal", "framewise_displacement", "trans_x"]
    rows = read_table(scan.confounds[0])
    own = write_table(tmp_path / "own.tsv", [{name: row[name] for name in picked} for row in rows])
    whole = write_table(tmp_path / "whole.tsv", rows)
    for table, count in ((own, 3), (whole, 24)):
        assert opened(scan.bolds[:1], scan.events[:1], [table]).runs[0].confounds.shape[1] == count


def test_runs_joined_into_one_file_are_refused(scan, opened, tmp_path):
    rows = [row | {"run": run} for run in (1, 2) for row in read_table(scan.events[run])]
    joined = shutil.copy(scan.bolds[0], tmp_path / "bold.nii.gz")
    with pytest.raises(InputError, match=r"events of 2 runs, but only bold.nii.gz.*\nGive each"):
        opened([joined], [write_table(tmp_path / "all.tsv", rows)], tr=2)


@pytest.mark.parametrize("mark", [True, None])
def test_a_sidecar_says_whether_the_subject_is_simulated(scan, opened, mark):
    scan.change_sidecars(Simulated=mark)
    opened()
    assert opened.account.simulated == bool(mark)


def test_sessions_of_one_run_each_are_called_sessions(scan, tmp_path):
    for path in list(scan.root.rglob("*_run-*")):
        path.rename(path.with_name(re.sub(r"(task-images)_run(-\d+)", r"ses\2_\1", path.name)))
    runs = write_betas(scan.root, tmp_path / "betas").quality.runs
    assert [run.name for run in runs] == ["session 1", "session 2", "session 3"]


def test_displacement_follows_from_named_motion(scan, opened):
    before = opened().motions[0]
    rows = read_table(scan.confounds[0])
    write_table(scan.confounds[0], [{k: r[k] for k in r if "framewise" not in k} for r in rows])
    assert opened().motions[0].largest == pytest.approx(before.largest, rel=1e-4)


def test_events_whose_run_was_not_preprocessed_are_warned_of(scan, opened):
    scan.bolds[1].unlink()
    assert len(opened().runs) == 2
    assert "run-02_events.tsv" in opened.account.warnings[0]


def no_tr(scan):
    scan.change_sidecars(RepetitionTime=None)
    (scan.root / "task-images_bold.json").unlink()
    resave(scan.bolds[0], tr=1, unit="unknown")


def in_milliseconds(cell):
    return 1000 * float(cell)


REFUSALS = {
    "tasks": (
        lambda scan: scan.duplicate("task-images", "task-rest"),
        r"several tasks: images, rest\.\nChoose one, as with `task=images`",
    ),
    "spaces": (
        lambda scan: scan.duplicate("MNI152NLin2009cAsym", "T1w"),
        r"several spaces: MNI152NLin2009cAsym, T1w\.\nChoose one",
    ),
    "no events": (
        lambda scan: scan.events[1].unlink(),
        r"The run sub-01_task-images_run-02_\S+ has no events\.\nAdd its _events.tsv",
    ),
    "empty events": (lambda scan: set_first_run(scan), "run-01_events.tsv has a header but no"),
    "past the end": (
        lambda scan: resave(scan.bolds[0], lambda values: values[..., :40]),
        r"Line \d+ of \S+run-01_events.tsv has the onset [\d.]+, but \S+ ends at 80 s\.\n"
        r"\d+ trials lie past the end",
    ),
    "onsets in ms": (
        lambda scan: scan.change_events("onset", in_milliseconds),
        r"ends at \d+ s\.\nThe onsets seem to be in milliseconds",
    ),
    "durations in ms": (
        lambda scan: scan.change_events("duration", in_milliseconds),
        r"last 2000 s.*\nThe durations seem to be in milliseconds",
    ),
    "other durations in ms": (
        lambda scan: set_first_run(scan, "1 2 image a.png", "2 700 key n/a", "9 650 key n/a"),
        r"The key events of \S+ last 675 s.*\nThe durations seem to be in milliseconds",
    ),
    "start in ms": (
        lambda scan: scan.change_sidecars(StartTime=960),
        r"StartTime of 960 s.*\nIt seems to be in milliseconds",
    ),
    "text as onset": (
        lambda scan: set_first_run(scan, "1 2 image a.png", "soon 2 image b.png"),
        r"Line 3 of \S+ has the onset 'soon'",
    ),
    "negative duration": (
        lambda scan: set_first_run(scan, "1 -2 image a.png"),
        r"Line 2 of \S+ has a negative duration",
    ),
    "no onsets": (
        lambda scan: scan.events[0].write_text("start\tstim_file\n1\ta.png\n"),
        r"has no column onset. It has start, stim_file\.\n.*`columns.onset=NAME`",
    ),
    "two TRs": (
        lambda scan: resave(scan.bolds[2], tr=2.5),
        r"header of \S+run-03\S+ gives a TR of 2.5 s, but \S+run-03\S+json gives 2 s\.\n.*`tr=2`",
    ),
    "no TR": (no_tr, r"nor a sidecar gives its TR\.\n.*`tr`"),
    "TR as text": (
        lambda scan: scan.change_sidecars(RepetitionTime="2 s"),
        "gives RepetitionTime as '2 s'",
    ),
    "uneven volumes": (
        lambda scan: scan.change_sidecars(VolumeTiming=[0, 2, 7]),
        "unevenly spaced",
    ),
    "damaged sidecar": (
        lambda scan: scan.sidecars[0].write_text(json.dumps({"a": 1})[:-1]),
        r"run-01\S+json cannot be read",
    ),
    "another place": (
        lambda scan: resave(scan.bolds[1], shift=1.5),
        r"different grids: \S+run-01\S+ has a [\d x]+ grid at \w+, but \S+run-02\S+ has a",
    ),
    "another shape": (
        lambda scan: resave(scan.bolds[1], lambda values: values[1:]),
        "different grids",
    ),
    "short confounds": (
        lambda scan: write_table(scan.confounds[0], read_table(scan.confounds[0])[2:]),
        r"timeseries.tsv has \d+ rows, but \S+ has \d+ volumes",
    ),
    "annex pointer": (
        lambda scan: scan.bolds[0].write_text("/annex/objects/MD5E-s1--0.nii.gz\n"),
        r"is not a run in NIfTI, GIFTI or CIFTI\.\n.*datalad get",
    ),
    "not preprocessed": (
        lambda scan: shutil.rmtree(scan.root / "derivatives"),
        r"holds no preprocessed runs\.\n.*`derivatives`",
    ),
}


@pytest.mark.parametrize(("spoil", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_fault_is_refused_with_its_cause(scan, opened, spoil, message):
    spoil(scan)
    with pytest.raises(InputError, match=message):
        opened()


def test_one_runs_events_do_not_serve_the_others(scan, opened):
    with pytest.raises(InputError, match=r"run-02\S+ has no events"):
        opened(scan.bolds, scan.events[:1])
