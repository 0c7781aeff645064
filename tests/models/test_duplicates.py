import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.conftest import SMALL_SUBJECT, TINY
from tests.data.conftest import encoded, write_zip
from tests.data.scenes import as_jpeg, scenes
from tests.models.conftest import as_npz, opened, read_report, reconstruct
from voxelsight.planning.presets import resolve_options
from voxelsight.schemas.errors import InputError
from voxelsight_data.dataset import Dataset
from voxelsight_data.io.images import squared
from voxelsight_data.thumbnails import make_thumbnails
from voxelsight_models.image_pool import at_most
from voxelsight_models.scaling import Scaling
from voxelsight_models.training.compute import best_compute, gather

PHOTOGRAPHS = scenes(92)  # the last 12 are the test stimuli
GENERATOR = resolve_options("quick", TINY)["generator"].model_dump()


def image_set(direct, folder, images):
    members = {f"{i:03}.png": encoded(image, "PNG") for i, image in enumerate(images)}
    return direct.step("import-images", files=[write_zip(folder / "images.zip", members)])


def crop(image):
    """89 % of its side, off centre, saved as JPEG and imported at its old size."""
    return squared(Image.fromarray(as_jpeg(image[2:59, 6:63])), 64, "crop")


@pytest.fixture(scope="module")
def recording(direct, tmp_path_factory):
    """A subject who saw the photographs, in the form in which new trials can be given too."""
    folder = tmp_path_factory.mktemp("recording")
    stimuli = image_set(direct, folder, PHOTOGRAPHS)
    simulated = Dataset.open(direct.step("simulate", SMALL_SUBJECT, images=[stimuli]).path)
    return direct.step("import-dataset", files=[as_npz(folder / "d.npz", simulated)])


def new_trials(direct, recording, folder, stimuli, images):
    """The responses to `stimuli` again, as test trials that are said to show `images`."""
    dataset = Dataset.open(recording.path)
    responses = dataset.responses[[dataset.trials.stimulus.index(s) for s in stimuli]]
    np.savez(folder / "new.npz", responses=responses, images=images, split=["test"] * len(images))
    return direct.step("import-dataset", {"new_trials": True}, files=[folder / "new.npz"])


def model_of(direct, dataset, extra, method):
    return direct.made[reconstruct(direct, dataset, extra, method, TINY).summary.model]


def test_copies_of_test_images_are_left_out_and_counted(direct, subject, shapes, tmp_path):
    images = [
        *np.load(shapes.path / "images.npy")[:20],
        *Dataset.open(subject.path).images[[3, 85, 90]],
    ]
    members = {
        f"{i}.jpg": encoded(np.kron(image, np.ones((2, 2, 1), np.uint8)), "JPEG", quality=70)
        for i, image in enumerate(images)
    }
    extra = direct.step("import-images", files=[write_zip(tmp_path / "extra.zip", members)])
    content = read_report(direct.experiment(subject, [extra], ["hsgan", "bvrm"], TINY))
    assert [
        (m["test_copies_left_out"], m["copies_left_out"]) for m in content["methods"].values()
    ] == [(2, 3)] * 2
    summaries = {step["kind"]: step["summary"] for step in content["steps"]}
    assert summaries["train-generator"]["images"] == summaries["build-bank"]["candidates"] == 20


def test_a_near_copy_of_a_test_image_is_not_trained_on_unless_that_is_meant(
    direct, subject, tmp_path
):
    dataset = Dataset.open(subject.path)
    images = np.array(dataset.images)
    images[3] = images[85] ^ 1
    file, row = as_npz(tmp_path / "d.npz", dataset, images=images), dataset.trials.stimulus.index(3)
    for meant in (False, True):
        imported = direct.step("import-dataset", {"allow_overlap": meant}, files=[file])
        content = read_report(direct.experiment(imported, [], ["ridge"], TINY))
        scaling = Scaling.load(direct.made[content["methods"]["ridge"]["model"]].path)
        assert (Dataset.open(imported.path).trials.hashes[3] in scaling.trained_on) == meant
        assert (row in content["split"]["train"] + content["split"]["validation"]) == meant
        assert ("left out as near copies" in content["methods_paragraph"]) != meant


def test_scores_on_training_stimuli_get_no_verdict(direct, subject, tmp_path):
    dataset = Dataset.open(subject.path)
    file = as_npz(
        tmp_path / "d.npz",
        dataset,
        split=["test"] * 10 + dataset.trials.split[10:],
        stimulus=dataset.trials.stimulus[10:20] + dataset.trials.stimulus[10:],
    )
    leaky = direct.step("import-dataset", {"allow_overlap": True}, files=[file])
    ridge = direct.experiment(leaky, [], ["ridge"], TINY).summary.methods["ridge"]
    assert (ridge.verdict, "on 10 of the test" in ridge.reason) == ("not a fair test", True)


def test_a_shared_generator_avoids_every_subjects_stimuli(direct, tmp_path):
    subjects = [direct.step("simulate", SMALL_SUBJECT, seed) for seed in (0, 1)]
    seen = [Dataset.open(made.path).images[85] for made in subjects]
    np.save(
        tmp_path / "extra.npy",
        [*seen, *np.random.default_rng(0).integers(0, 256, (9, 32, 32, 3), np.uint8)],
    )
    extra = direct.step("import-images", files=[tmp_path / "extra.npy"])
    assert (
        direct.step("train-generator", GENERATOR, dataset=subjects, images=[extra]).summary.images
        == 9
    )


def test_crops_of_the_test_images_are_not_given_as_reconstructions(direct, recording, tmp_path):
    others = scenes(30, seed=1)
    extra = image_set(direct, tmp_path, [*others, *map(crop, PHOTOGRAPHS[80:])])
    content = read_report(direct.experiment(recording, [extra], ["bvrm", "hybrid"], TINY))
    summaries = {step["kind"]: step["summary"] for step in content["steps"]}
    assert [method["test_copies_left_out"] for method in content["methods"].values()] == [12, 12]
    assert summaries["build-bank"]["candidates"] == summaries["train-generator"]["images"] == 30
    assert summaries["make-hybrid"]["images"] == 30 + 80

    made = reconstruct(direct, recording, [extra], "bvrm", TINY)
    allowed = gather([(others, np.arange(30))], 32, best_compute()).numpy().astype(int)
    for picture in np.load(made.path / "reconstructions.npy"):
        assert np.abs(allowed - picture).max((1, 2, 3)).min() <= 1


def test_a_library_skips_its_crops_of_new_stimuli(direct, recording, tmp_path):
    new = scenes(3, seed=2)
    extra = image_set(direct, tmp_path, [*scenes(6, seed=1), *map(crop, new[:2, :, ::-1])])
    trials = new_trials(direct, recording, tmp_path, range(80, 83), new)
    made = direct.step(
        "reconstruct", dataset=[trials], model=[model_of(direct, recording, [extra], "bvrm")]
    )
    report = direct.step("report", dataset=[trials], reconstructions=[made])
    targets = read_report(report)["methods"]["bvrm"]["targets"]
    assert [target["copies_skipped"] for target in targets] == [1, 1, 0]
    assert report.summary.test_copies_left_out == 2
    different = [len(np.unique(own, axis=0)) for own in np.load(made.path / "candidates.npy")]
    assert different == [7, 7, 8]


@pytest.mark.parametrize("method", ["ridge", "hsgan", "bvrm", "hybrid"])
def test_training_images_saved_again_are_not_a_fair_test(direct, recording, tmp_path, method):
    images = [
        *map(as_jpeg, PHOTOGRAPHS[:4]),
        *map(crop, PHOTOGRAPHS[4:7]),
        *PHOTOGRAPHS[7:10, :, ::-1],
        *PHOTOGRAPHS[80:82],
    ]
    trials = new_trials(direct, recording, tmp_path, [*range(10), 80, 81], images)
    made = direct.step(
        "reconstruct", dataset=[trials], model=[model_of(direct, recording, [], method)]
    )
    assert made.summary.seen_in_training == 10
    report = direct.step("report", dataset=[trials], reconstructions=[made])
    assert report.summary.methods[method].verdict == "not a fair test"


def test_a_model_without_thumbnails_knows_what_the_dataset_shows_of_them(
    direct, recording, tmp_path
):
    model = model_of(direct, recording, [], "ridge")
    folder = shutil.copytree(model.path, tmp_path / "old")
    (folder / "thumbnails.npy").unlink()
    direct.made["old"] = old = replace(model, id="old", key="old", path=folder)
    images = [PHOTOGRAPHS[0], crop(PHOTOGRAPHS[0]), crop(PHOTOGRAPHS[1])]
    trials = new_trials(direct, recording, tmp_path, [0, 0, 1], images)
    seen = [
        direct.step("reconstruct", dataset=[trials], model=[own]).summary.seen_in_training
        for own in (old, model)
    ]
    assert seen == [2, 3]


def test_a_generator_that_saw_crops_of_the_test_images_is_refused(direct, recording, tmp_path):
    new = scenes(2, seed=2)
    extra = image_set(direct, tmp_path, [*scenes(9, seed=1), *map(crop, [*new, PHOTOGRAPHS[85]])])
    unchecked = direct.step("train-generator", GENERATOR, images=[extra])
    with pytest.raises(InputError, match="trained on 1 of these test images"):
        direct.step("train-decoder", {"steps": 1}, dataset=[recording], generator=[unchecked])
    model = model_of(direct, recording, [extra], "hsgan")
    trials = new_trials(direct, recording, tmp_path, [80, 81], new)
    with pytest.raises(InputError, match="trained on 2 of these test images"):
        direct.step("reconstruct", dataset=[trials], model=[model])


def test_a_hybrid_knows_the_extra_images_that_its_generator_never_saw(direct, recording, tmp_path):
    others = scenes(9, seed=1)
    extra = image_set(direct, tmp_path, others)
    plan = direct.plan(recording, [extra], ["hybrid"], TINY | {"generator.extra_images": 0})
    model = direct.run(plan.inputs["reconstructions"][0].inputs["model"][0])
    trials = new_trials(direct, recording, tmp_path, [80, 81], others[:2])
    made = direct.step("reconstruct", dataset=[trials], model=[model])
    assert made.summary.seen_in_training == 2


def test_a_generators_smaller_thumbnails_still_find_crops_and_figures(direct, recording):
    made = direct.step("train-generator", GENERATOR, dataset=[recording])
    cells = np.random.default_rng(0).choice([0, 255], (6, 8, 8)).astype(np.uint8)
    figures = cells.repeat(8, 1).repeat(8, 2)
    small = make_thumbnails([*PHOTOGRAPHS[:5], *figures[:3]], 32)
    old = opened(made)
    old.seen = small
    assert old.count_seen(make_thumbnails(map(crop, PHOTOGRAPHS[:10]))) == 5
    assert old.count_seen(make_thumbnails(figures)) == 3


def test_a_generator_keeps_the_thumbnails_of_just_the_images_that_it_took(direct, tmp_path):
    extra = image_set(direct, tmp_path, PHOTOGRAPHS[:9])
    made = direct.step("train-generator", GENERATOR | {"extra_images": 3}, images=[extra])
    kept = opened(made).seen
    assert np.array_equal(kept, make_thumbnails(PHOTOGRAPHS[[0, 4, 8]]))
    sets = [(PHOTOGRAPHS, np.arange(4)), (PHOTOGRAPHS, np.arange(10, 15))]
    assert [rows.tolist() for _, rows in at_most(sets, 3)] == [[0], [10, 14]]


def test_a_cropped_test_image_is_left_out_of_training_but_counts_against_outside_pictures(
    direct, recording, tmp_path
):
    images = PHOTOGRAPHS.copy()
    images[3] = crop(images[85, :, ::-1])
    file = as_npz(tmp_path / "d.npz", Dataset.open(recording.path), images=images)
    leaky = direct.step("import-dataset", files=[file])
    assert any("such as 3 of 85" in warning for warning in leaky.summary.warnings)
    content = read_report(direct.experiment(leaky, [], ["ridge"], TINY))
    assert content["training_copies_left_out"] == 1
    assert content["methods"]["ridge"]["verdict"] != "not a fair test"

    np.save(tmp_path / "theirs.npy", scenes(12, seed=3))
    theirs = direct.step("import-images", files=[tmp_path / "theirs.npy"])
    seen = [
        direct.step("import-reconstructions", dataset=[own], images=[theirs]).summary
        for own in (leaky, recording)
    ]
    assert [summary.seen_in_training for summary in seen] == [1, 0]


def test_an_extra_image_that_copies_a_training_and_a_test_image_counts_for_the_test(
    direct, recording, tmp_path
):
    dataset, images = Dataset.open(recording.path), PHOTOGRAPHS.copy()
    images[91] = crop(images[80])
    split = [
        "train" if stimulus == 91 else side
        for stimulus, side in zip(dataset.trials.stimulus, dataset.trials.split, strict=True)
    ]
    file = as_npz(tmp_path / "d.npz", dataset, images=images, split=split)
    leaky = direct.step("import-dataset", files=[file])
    extra = image_set(direct, tmp_path, [*scenes(9, seed=1), as_jpeg(images[80])])
    made = direct.step("train-generator", GENERATOR, dataset=[leaky], images=[extra])
    assert made.summary.copies_left_out == [dataset.trials.hashes[80]]


def film(direct, folder, tests):
    """Sixty frames of a panning shot."""
    (wide,) = scenes(1, 64, 304)
    np.savez(
        folder / "film.npz",
        responses=np.random.default_rng(0).normal(size=(60, 30)),
        images=[wide[:, 4 * frame : 4 * frame + 64] for frame in range(60)],
        split=["test" if frame in tests else "train" for frame in range(60)],
    )
    return direct.step("import-dataset", files=[folder / "film.npz"])


def test_a_film_loses_the_frames_beside_its_test_frames(direct, tmp_path):
    made = film(direct, tmp_path, range(48, 60))
    split = read_report(direct.experiment(made, [], ["ridge"], TINY))["split"]
    assert 48 - 16 <= max(split["train"] + split["validation"]) < 48 - 4


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("fit-ridge", "48 of the 48 training images are copies.*\nTest on whole films"),
        ("train-generator", "0 images to train on, once 48 copies.*\nGive extra images, or test"),
    ],
)
def test_a_film_with_interleaved_test_frames_is_refused(direct, tmp_path, step, message):
    with pytest.raises(InputError, match=message):
        direct.step(step, dataset=[film(direct, tmp_path, range(2, 60, 5))])
