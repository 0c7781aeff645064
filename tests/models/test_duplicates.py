import numpy as np

from tests.conftest import SMALL_SUBJECT, TINY
from tests.data.conftest import encoded, write_zip
from tests.models.conftest import as_npz, read_report
from voxelsight.presets import settle
from voxelsight_data.dataset import Dataset
from voxelsight_models.scaling import Scaling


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
    ridge = direct.experiment(leaky, [], ["ridge"], TINY).summary["methods"]["ridge"]
    assert (ridge["verdict"], "on 10 of the test" in ridge["reason"]) == ("not a fair test", True)


def test_a_shared_generator_avoids_every_subjects_stimuli(direct, tmp_path):
    subjects = [direct.step("simulate", SMALL_SUBJECT, seed) for seed in (0, 1)]
    seen = [Dataset.open(made.path).images[85] for made in subjects]
    np.save(
        tmp_path / "extra.npy",
        [*seen, *np.random.default_rng(0).integers(0, 256, (9, 32, 32, 3), np.uint8)],
    )
    extra = direct.step("import-images", files=[tmp_path / "extra.npy"])
    options = settle("quick", TINY)["generator"].model_dump()
    assert (
        direct.step("train-generator", options, dataset=subjects, images=[extra]).summary["images"]
        == 9
    )
