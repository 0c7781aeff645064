import nibabel
import numpy as np
import pytest

from tests.data import formats
from tests.data.conftest import RESPONSES, assert_is_the_dataset
from voxelsight import InputError
from voxelsight.schemas.regions import by_area


@pytest.mark.parametrize("name", formats.WRITERS)
def test_every_format_gives_the_same_dataset(lab, name):
    assert_is_the_dataset(lab.load(**formats.WRITERS[name](lab)))


@pytest.mark.parametrize("name", ["our_npz", "horikawa", "shen", "vim1", "neuromatch", "algonauts"])
def test_regions_come_with_the_files(lab, name):
    dataset = lab.load(**formats.WRITERS[name](lab))
    assert by_area(dataset.voxels.rois)["V1"] == list(range(10))
    assert dataset.columns(["v1"]).tolist() == list(range(10))


def test_content_decides_and_not_the_ending(lab):
    arguments = formats.nifti_series(lab)
    arguments["files"] = arguments["files"].rename(lab.folder / "betas.mat")
    assert_is_the_dataset(lab.load(**arguments))


@pytest.mark.parametrize("held_as", [np.int16, np.float64])  # floats are saved with a slope
def test_an_atlas_gives_regions_by_code(lab, held_as):
    atlas, file = np.zeros(formats.INSIDE.shape, held_as), lab.folder / "atlas.nii"
    atlas[formats.INSIDE] = np.arange(24) // 8 + 1
    nibabel.save(nibabel.Nifti1Image(atlas, formats.AFFINE, dtype=np.int16), file)
    lab.load(**formats.nifti_series(lab), rois={"hV4:1+3": file, "parcel": file})
    assert lab.summary["rois"] == {
        "hV4": 16,
        "parcel_1": 8,
        "parcel_2": 8,
        "parcel_3": 8,
        "parcel": 24,
    }
    assert lab.summary["areas"] == {"hV4": "V4, early"}


def test_sessions_are_labelled_and_keep_their_units(lab):
    dataset = lab.load(**formats.nsd_nifti(lab))
    assert_is_the_dataset(dataset)
    assert dataset.trials.session == ["session01"] * 7 + ["session02"] * 7


def test_sessions_that_are_not_to_be_corrected_count_as_runs(lab):
    trials = lab.load(**formats.nsd_nifti(lab), zscore_sessions=False).trials
    assert (trials.session, trials.run) == (None, ["session01"] * 7 + ["session02"] * 7)


def test_nan_and_constant_voxels_are_dropped_and_counted(lab):
    padded = np.column_stack([np.ones(14), RESPONSES, np.r_[np.arange(13), np.nan]])
    dataset = lab.load(**formats.beside(lab, lab.npy("d.npy", padded)))
    assert_is_the_dataset(dataset)
    assert dataset.voxels.ids == list(range(1, 25))
    assert (lab.summary["dropped"]["nan_voxels"], lab.summary["dropped"]["constant_voxels"]) == (
        1,
        1,
    )


@pytest.mark.parametrize("name", formats.WRITERS)
def test_a_cut_or_corrupt_file_gives_a_dataset_or_a_refusal(lab, name):
    arguments = formats.WRITERS[name](lab)
    file = arguments["files"][0] if isinstance(arguments["files"], list) else arguments["files"]
    whole, rng, refusals = file.read_bytes(), np.random.default_rng(0), 0
    for attempt in range(16):
        damaged = np.frombuffer(whole, np.uint8).copy()
        reach = len(whole) if attempt % 2 else min(len(whole), 1000)
        damaged[rng.integers(reach, size=4)] = rng.integers(256, size=4)
        file.write_bytes(whole[: rng.integers(len(whole))] if attempt < 6 else damaged.tobytes())
        try:
            assert np.isfinite(lab.load(**arguments).responses).all()
        except InputError as error:
            refusals += 1
            assert str(lab.folder) not in str(error)
    assert refusals
