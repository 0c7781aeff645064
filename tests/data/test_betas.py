"""From runs to betas and on to a dataset, with no service."""

import io
import shutil

import nibabel
import numpy as np
import pytest
from nibabel.cifti2 import BrainModelAxis, SeriesAxis
from PIL import Image

from tests.data.scans import SPACE, Scan, read_table, resave, write_table
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import Trials
from voxelsight_data.dataset import Dataset
from voxelsight_data.io.recording import Grid
from voxelsight_data.prepare.estimates import reliability
from voxelsight_data.timeseries import Events, Run, estimate_responses, load_runs, write_betas
from voxelsight_data.timeseries.delay_map import draw_delays


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return Scan.simulate(tmp_path_factory.mktemp("scan"), test_repeats=4)


@pytest.fixture(scope="module")
def betas(scan, tmp_path_factory):
    write_betas(scan.root, folder := tmp_path_factory.mktemp("betas"), subject="01")
    return folder


def volume(path):
    return nibabel.load(path).get_fdata(dtype=np.float32)


def in_brain(scan, folder):
    """(trials, voxels)."""
    return volume(folder / "betas.nii.gz")[volume(scan.masks[0]) > 0].T


def by_hand(lab, scan, folder, files=("betas.nii.gz",), **more):
    paths = [folder / name for name in files]
    return lab.load(paths, scan.root / "stimuli", folder / "trials.tsv", **more)


def test_betas_hold_the_estimate_for_every_voxel_of_the_mask(scan, betas):
    runs, shown = [], []
    for run, path in enumerate(scan.events):
        rows, confounds = read_table(path), read_table(scan.confounds[run])
        events = Events.of(
            [float(row["onset"]) for row in rows],
            [float(row["duration"]) for row in rows],
            [row["trial_type"] == "image" for row in rows],
            "button",
        )
        motion = [
            [float(row[k].replace("n/a", "nan")) for k in row if k.startswith(("trans", "rot"))]
            for row in confounds
        ]
        usable = np.arange(len(motion)) > 1
        runs.append(Run(scan.series(run), 2, events, 0.96, usable, np.array(motion)))
        shown += [row | {"run": str(run + 1)} for row in rows if row["trial_type"] == "image"]
    np.testing.assert_allclose(in_brain(scan, betas), estimate_responses(runs).values, atol=1e-4)
    image = nibabel.load(betas / "betas.nii.gz")
    np.testing.assert_array_equal(image.affine, nibabel.load(scan.bolds[0]).affine)
    assert not image.get_fdata()[volume(scan.masks[0]) == 0].any()
    written = read_table(betas / "trials.tsv")
    assert [row | {"onset": float(row["onset"])} for row in written] == [
        row | {"onset": float(row["onset"])} for row in shown
    ]


def test_betas_import_as_the_folder_does(scan, betas, lab):
    direct, imported = load_runs(scan.root), by_hand(lab, scan, betas)
    np.testing.assert_array_equal(direct.responses, imported.responses)
    np.testing.assert_array_equal(direct.images, imported.images)
    assert (direct.trials, direct.voxels) == (imported.trials, imported.voxels)
    rows = read_table(betas / "trials.tsv")
    assert direct.trials.onset == [float(row["onset"]) for row in rows]
    assert direct.trials.run == [row["run"] for row in rows]
    assert direct.trials.split == [row["split"] for row in rows]
    assert [direct.trials.names[s] + ".png" for s in direct.trials.stimulus] == [
        row["stim_file"] for row in rows
    ]
    assert lab.summary["unused"] == []
    quality = lab.summary["quality"]
    assert quality["reliability"]["stimuli"] == 12
    assert 4 < quality["delay"]["median"] < 6.5


@pytest.mark.parametrize(("signal", "expected"), [(0, 0), (1, 0.5), (2, 0.8)])
def test_reliability_is_the_signals_share_whatever_the_runs_levels(signal, expected):
    rng = np.random.default_rng(0)
    stimulus, run = np.tile(range(200), 2), np.repeat(range(4), 100)
    responses = signal * rng.normal(size=(200, 300))[stimulus] + rng.normal(size=(400, 300))
    responses += 5 * (run % 2)[:, None]  # the same stimuli fall in the high runs both times
    trials = Trials(
        stimulus=stimulus.tolist(), split=[], run=run.astype(str).tolist(), names=[], hashes=[]
    )
    dataset = Dataset(responses, None, trials, None)
    assert reliability(dataset).r.median == pytest.approx(expected, abs=0.03)
    trials.run = ["1"] * 400  # repeats within a run share its noise
    assert reliability(dataset) is None


def test_listed_runs_give_what_their_folder_gives(scan, betas, tmp_path):
    write_betas(scan.bolds, tmp_path, scan.root / "sub-01", scan.masks[0], scan.confounds[::-1])
    np.testing.assert_array_equal(in_brain(scan, tmp_path), in_brain(scan, betas))
    assert read_table(tmp_path / "trials.tsv") == read_table(betas / "trials.tsv")
    with pytest.raises(InputError, match="is not an empty folder"):
        write_betas(scan.root, tmp_path)


def test_columns_that_were_named_for_the_betas_need_no_naming_again(scan, betas, lab, tmp_path):
    copy = scan.copy(tmp_path / "study")
    for path in copy.events:
        rows = read_table(path)
        for row in rows:
            row |= {"start": row.pop("onset"), "cue": row["stim_file"], "stim_file": "frame.png"}
        write_table(path, rows)
    write_betas(copy.root, tmp_path / "out", columns={"onset": "start", "stimulus": "cue"})
    assert by_hand(lab, scan, tmp_path / "out").trials == by_hand(lab, scan, betas).trials


@pytest.mark.filterwarnings("ignore:Only .* voxels respond")  # one short run
def test_a_run_may_be_a_nifti_pair(scan, tmp_path):
    image = nibabel.load(scan.bolds[0])
    nibabel.Nifti1Pair(image.dataobj, image.affine).to_filename(tmp_path / "pair.img")
    nibabel.save(image, tmp_path / "whole.nii")
    write_betas(tmp_path / "whole.nii", tmp_path / "whole", scan.events[0])
    for half in ("hdr", "img"):
        write_betas(tmp_path / f"pair.{half}", tmp_path / half, scan.events[0], tr=2)
        expected = in_brain(scan, tmp_path / "whole")
        np.testing.assert_allclose(in_brain(scan, tmp_path / half), expected, atol=1e-4)


def test_with_no_region_only_responding_voxels_reach_the_dataset(scan, betas, lab):
    visual = np.any([volume(path) > 0 for path in scan.root.glob("**/*label-*")], axis=0).ravel()
    ids = by_hand(lab, scan, betas).voxels.ids
    assert (~visual[ids]).sum() < 0.4 * (420 - visual.sum())
    assert visual[ids].sum() > 0.9 * visual.sum()
    assert lab.summary["dropped"]["unresponsive_voxels"] == 420 - len(ids)
    assert lab.summary["dropped"]["constant_voxels"] == 0


def test_a_region_a_small_mask_or_a_model_decides_the_voxels_instead(scan, betas, lab):
    brain, v1 = (np.flatnonzero(volume(p)).tolist() for p in (scan.masks[0], scan.region("V1")))
    assert by_hand(lab, scan, betas, rois={"V1": scan.region("V1")}).voxels.ids == v1
    for more in ({"mask": scan.masks[0]}, {"keep_voxels": "all"}, {"new_trials": True}):
        assert by_hand(lab, scan, betas, **more).voxels.ids == brain


def test_a_mask_as_large_as_a_brain_is_no_region(scan, betas, lab, monkeypatch):
    responding = by_hand(lab, scan, betas).voxels.ids
    monkeypatch.setattr("voxelsight_data.prepare.estimates.LARGEST_REGION", 400)
    assert by_hand(lab, scan, betas, mask=scan.masks[0]).voxels.ids == responding


def test_betas_that_were_moved_do_not_keep_the_old_choice_of_voxels(scan, betas, lab, tmp_path):
    folder = shutil.copytree(betas, tmp_path / "moved")
    resave(folder / "betas.nii.gz", lambda values: values[::-1], shift=3)
    assert len(by_hand(lab, scan, folder).voxels.ids) == 420
    assert "quality" not in lab.summary
    assert "no longer describes its voxels" in lab.summary["notes"][0]


def test_new_runs_cover_a_models_voxels_though_their_masks_are_smaller(scan, tmp_path):
    trained, later = load_runs(scan.root), scan.copy(tmp_path / "later")
    edge = np.flatnonzero(volume(scan.masks[0]).any((0, 2)))[0]
    for mask in later.masks:
        resave(mask, lambda values: values * (np.arange(values.shape[1]) > edge)[:, None])
    assert not set(trained.voxels.ids) <= set(np.flatnonzero(volume(later.masks[0])))
    new = load_runs(later.root, new_trials=True)
    assert new.voxels.space == trained.voxels.space
    assert set(trained.voxels.ids) <= set(new.voxels.ids)


def as_gifti(series, stem):
    for hemisphere, part in zip("LR", np.split(series, [200], axis=1), strict=True):
        arrays = [nibabel.gifti.GiftiDataArray(values) for values in part]
        name = f"{stem}hemi-{hemisphere}_space-fsnative_bold.func.gii"
        nibabel.GiftiImage(darrays=arrays).to_filename(name)


def as_cifti(series, stem):
    points = BrainModelAxis.from_surface(np.arange(series.shape[1]) * 2, 1000, "cortex_left")
    image = nibabel.Cifti2Image(series, (SeriesAxis(0, 2, len(series)), points))
    image.to_filename(f"{stem}space-fsLR_den-91k_bold.dtseries.nii")


@pytest.mark.parametrize(
    ("save", "space", "files"),
    [
        (as_gifti, "fsnative", ["betas_hemi-L.func.gii", "betas_hemi-R.func.gii"]),
        (as_cifti, "fsLR", ["betas.dscalar.nii"]),
    ],
)
def test_surfaces_come_back_in_their_own_format(scan, betas, lab, tmp_path, save, space, files):
    copy = scan.copy(tmp_path / "study")
    (copy.root / "task-images_bold.json").write_text('{"RepetitionTime": 2, "StartTime": 0.96}')
    for run, bold in enumerate(copy.bolds):
        save(scan.series(run), str(bold).partition(f"space-{SPACE}")[0])
    assert write_betas(copy.root, tmp_path / "out", space=space).betas == files
    images = [nibabel.load(tmp_path / "out" / name) for name in files]
    values = [np.array(i.agg_data()) if space == "fsnative" else i.get_fdata() for i in images]
    np.testing.assert_allclose(np.hstack(values), in_brain(scan, betas), atol=1e-4)
    on_surface = by_hand(lab, scan, tmp_path / "out", files)
    np.testing.assert_allclose(on_surface.responses, by_hand(lab, scan, betas).responses, atol=1e-4)

    listed = sorted(copy.prepared.glob(f"*space-{space}*"), key=lambda path: "hemi-R" in path.name)
    write_betas(listed, tmp_path / "listed", copy.events, confounds=copy.prepared, tr=2)
    assert read_table(tmp_path / "listed/trials.tsv") == read_table(betas / "trials.tsv")


def test_sessions_and_splits_in_the_names_reach_the_dataset(scan, tmp_path):
    copy = scan.copy(tmp_path / "study")
    copy.change_events("split", lambda _: "n/a")
    places = {"01": "Training_01", "02": "Training_02", "03": "Test_01", "04": "Test_02"}
    for path in list(copy.root.glob("**/func/*run-*")):
        number = path.name.partition("run-")[2][:2]
        session, run = places[number].split("_")
        name = path.name.replace("_task", f"_ses-{session}_task").replace(f"n-{number}", f"n-{run}")
        (folder := path.parents[1] / f"ses-{session}" / "func").mkdir(parents=True, exist_ok=True)
        path.rename(folder / name)
    trials = load_runs(copy.root).trials
    assert trials.run[::24] == ["test/1", "test/2", "training/1", "training/2"]
    assert trials.session[::24] == ["test", "test", "training", "training"]
    assert trials.split == ["test"] * 48 + ["train"] * 48
    assert trials.onset


def test_misaligned_events_are_warned_of_with_the_shift_that_mends_them(scan, betas, tmp_path):
    copy = scan.copy(tmp_path / "study")
    copy.change_events("onset", lambda cell: float(cell) - 6)
    with pytest.warns(UserWarning, match=r"misaligned.* s later.*`onset_shift=[\d.]+`"):
        assert write_betas(copy.root, tmp_path / "off").quality.shift == pytest.approx(6, abs=1)
    assert not write_betas(copy.root, tmp_path / "mended", onset_shift=6).warnings
    np.testing.assert_allclose(
        in_brain(scan, tmp_path / "mended"), in_brain(scan, betas), atol=1e-3
    )


@pytest.mark.parametrize("x_step", [3, -3])
def test_the_delay_map_has_the_left_on_the_left_however_the_file_is_stored(x_step):
    delay = np.full((8, 8, 1), np.nan)
    delay[:2], delay[-2:] = 3, 9  # early on the left
    grid = Grid(delay.shape, np.diag([x_step, 3, 3, 1.0]))
    picture = draw_delays(delay[:: np.sign(x_step)].ravel(), np.ones(64, bool), grid)
    left, right = np.array(Image.open(io.BytesIO(picture)))[50, [10, 110]]
    assert (left.argmax(), right.argmax()) == (2, 0)  # blue, then red


def test_a_real_run_and_its_events_are_read(real_data, tmp_path):
    folder = real_data / "forrest"
    summary = write_betas(list(folder.glob("*bold.nii.gz")), tmp_path, folder)
    assert nibabel.load(tmp_path / "betas.nii.gz").shape == (38, 24, 12, 192)
    assert summary.quality.runs[0].tr == pytest.approx(2)
    assert summary.quality.responding_voxels > 100
    assert not summary.warnings


def test_horikawas_rests_are_no_trials_and_his_catch_trials_are_dropped(real_data, lab, tmp_path):
    events = sorted((real_data / "formats/bids_god").glob("*events.tsv"))
    runs = [tmp_path / path.name.replace("events.tsv", "bold.nii") for path in events]
    for seed, run in enumerate(runs):
        values = np.random.default_rng(seed).normal(1000, 10, (4, 4, 4, 178)).astype(np.float32)
        nibabel.Nifti1Image(values, np.eye(4)).to_filename(run)
    with pytest.warns(UserWarning, match=r"Only \d of 64 voxels respond"):
        assert write_betas(runs, tmp_path / "out", events, tr=3).trials == 110
    trials = lab.load(
        tmp_path / "out/betas.nii.gz", None, tmp_path / "out/trials.tsv", new_trials=True
    ).trials
    assert lab.summary["dropped"]["catch_trials"] == 10
    assert trials.split.count("test") == 50
