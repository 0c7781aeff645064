import csv
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.direct import Direct
from tests.conftest import TINY
from tests.data.conftest import encoded, write_zip
from tests.models.conftest import as_npz, pictures, read_report, reconstruct
from voxelsight.planning.catalogue.model_steps import METHODS
from voxelsight.schemas.errors import Stopped
from voxelsight.schemas.options import Schedule
from voxelsight.schemas.selection import Selection
from voxelsight.schemas.steps import Monitor
from voxelsight_data.dataset import Dataset
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.loop import train
from voxelsight_models.training.optimiser_step import Training


def test_models_depend_on_the_seed_and_never_on_test_trials(subject, tmp_path):
    dataset, rng = Dataset.open(subject.path), np.random.default_rng(0)
    responses, images = np.array(dataset.responses), np.array(dataset.images)
    responses[80:], images[80:] = (
        rng.normal(5, 9, responses[80:].shape),
        rng.integers(0, 256, images[80:].shape),
    )

    def trained(name, seed, **changes):
        direct = Direct(tmp_path / name)
        imported = direct.step(
            "import-dataset", files=[as_npz(tmp_path / "d.npz", dataset, **changes)]
        )
        extra = direct.step("draw-images", {"count": 30, "size": 32})
        for result in direct.plan(imported, [extra], [], TINY, seed=seed).inputs["reconstructions"]:
            direct.run(result.inputs["model"][0])
        models = [
            made for made in direct.made.values() if made.kind not in ("file", "import-dataset")
        ]
        return {
            (made.kind, file.name): file.read_bytes()
            for made in models
            for file in made.path.iterdir()
        }

    first = trained("first", 0)
    assert len({kind for kind, _ in first}) == 10
    assert trained("changed", 0, responses=responses, images=images) == first
    assert (
        trained("reseeded", 1)["train-decoder", "weights.safetensors"]
        != first["train-decoder", "weights.safetensors"]
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_trial_looks_the_same_alone_as_in_a_batch(direct, subject, shapes, method):
    plan = direct.plan(
        subject, [shapes], [method], TINY | {"repeats": "single", "controls": False}
    ).inputs["reconstructions"][0]
    together, alone = direct.run(plan), direct.run(replace(plan, selection=Selection(test=[97])))
    (file,) = (alone.path / method).iterdir()
    assert len(pictures(together)) == 36
    assert file.read_bytes() == (together.path / method / file.name).read_bytes()


def test_training_that_was_stopped_ends_as_if_it_never_was(tmp_path):
    def run(monitor):
        torch.manual_seed(0)
        model = torch.nn.Sequential(
            torch.nn.Linear(4, 9), torch.nn.Dropout(), torch.nn.Linear(9, 1)
        )
        training = Training(
            "toy",
            model,
            lambda x: {"loss": (model(x) - x[:, :1]).square().mean()},
            [torch.randn(20, 4)],
            Schedule(steps=130, batch=6),
        )
        return train(training, Compute(torch.device("cpu")), monitor, 0), model[0].weight

    seen = []
    with pytest.raises(Stopped):
        run(Monitor(lambda *news: seen.append(news), lambda: len(seen) == 37, tmp_path))
    resumed, whole = (
        run(Monitor(lambda *news: seen.append(news), checkpoints=tmp_path)),
        run(Monitor()),
    )
    assert len(seen) == 130
    assert resumed[0] == whole[0]
    assert torch.equal(resumed[1], whole[1])


def test_the_report_holds_every_control_and_file(report):
    content = read_report(report)
    assert list(content["floors"]) == ["the mean training image", "ridge to pixels"]
    assert content["floors"]["the mean training image"]["judged_two_way"]["mean"] == pytest.approx(
        0.5
    )
    assert list(content["methods"]["hybrid"]["controls"]) == [
        "shuffled responses",
        "Gaussian noise",
        "true latents",
    ]
    assert content["reliability"]["repeats"] == 3
    assert "simulated" in content["warnings"][0]
    assert "for 4 steps" in content["methods_paragraph"]
    for method in METHODS:
        assert sorted(file.stem for file in (report.path / method).iterdir()) == [
            str(n) for n in range(80, 92)
        ]
        assert np.load(report.path / f"{method}.npy").shape == (12, 32, 32, 3)
    assert len((report.path / "metrics.csv").read_text().splitlines()) == 1 + 5 * 12


def test_names_stay_text_and_missing_weights_are_said(direct, subject, tmp_path):
    dataset = Dataset.open(subject.path)
    names = [*map(str, range(90)), "<script>", "=1+1"]
    images = write_zip(
        tmp_path / "i.zip",
        {f"{name}.png": encoded(image) for name, image in zip(names, dataset.images, strict=True)},
    )
    named = as_npz(
        tmp_path / "d.npz", dataset, stimulus=[f"{names[s]}.png" for s in dataset.trials.stimulus]
    )
    made = direct.experiment(
        direct.step("import-dataset", files=[named], images=[images]),
        [],
        ["ridge"],
        TINY | {"metrics": "clip"},
    )
    page = (made.path / "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "The metric clip is unavailable" in page
    assert {"<script>", "'=1+1"} < {
        row[1] for row in csv.reader((made.path / "metrics.csv").open())
    }


def test_pictures_reports_and_selections_go_by_the_users_own_rows(direct, subject, tmp_path):
    dataset = Dataset.open(subject.path)
    stimulus = [*dataset.trials.stimulus[:-1], -1]
    split = ["exclude"] * 5 + dataset.trials.split[5:]
    file = as_npz(tmp_path / "d.npz", dataset, stimulus=stimulus, split=split)
    imported = direct.step("import-dataset", files=[file])
    made = direct.experiment(imported, [], ["ridge"], TINY | {"repeats": "single"})
    content = read_report(made)
    assert (made.path / "ridge/trial-115.png").exists()
    assert content["split"]["test"] == list(range(80, 116))
    assert sorted(content["split"]["train"] + content["split"]["validation"]) == list(range(5, 80))
    for target in content["targets"]:
        (row,) = target["rows"]
        assert target["name"].endswith(f"trial-{row}")
        assert row == 115 or target["name"].startswith(f"{stimulus[row]}_")
    chosen = reconstruct(direct, imported, [], "ridge", TINY | {"selection.test": [2, 115]})
    assert [path.name for path in (chosen.path / "ridge").iterdir()] == ["trial-115.png"]


def test_trials_without_an_image_get_pictures_and_no_metrics(direct, subject, tmp_path):
    dataset = Dataset.open(subject.path)
    stimulus = [*dataset.trials.stimulus[:-2], -1, -1]
    imagined = direct.step(
        "import-dataset", files=[as_npz(tmp_path / "d.npz", dataset, stimulus=stimulus)]
    )
    made = reconstruct(direct, imagined, [], "ridge", TINY)
    assert (made.path / "ridge/trial-115.png").exists()
    content = read_report(direct.experiment(imagined, [], ["ridge"], TINY))
    assert (len(content["targets"]), len(content["methods"]["ridge"]["per_image"]["mse"])) == (
        14,
        12,
    )


def test_miyawakis_file_runs_as_it_is_with_the_methods_that_it_can_support(direct, real_data):
    dataset = direct.step("import-dataset", files=[real_data / "miyawaki/V1_mean_figure.mat"])
    summary = direct.experiment(dataset, [], [], TINY).summary
    assert list(summary.methods) == ["ridge", "hsgan"]
    assert "With 8 training stimuli" in summary.warnings[0]


def test_a_method_with_larger_pictures_changes_no_others_scores(direct, subject, shapes, report):
    beside = direct.experiment(
        subject, [shapes], ["ridge", "inversion"], TINY | {"inversion.size": 64}
    )
    found, expected = read_report(beside)["methods"], read_report(report)["methods"]
    assert np.load(beside.path / "inversion.npy").shape == (12, 64, 64, 3)
    assert found["ridge"]["per_image"] == expected["ridge"]["per_image"]
