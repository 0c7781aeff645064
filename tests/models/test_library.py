"""Methods fitted to arrays, with no service."""

import gc
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from tests.conftest import SMALL_SUBJECT, TINY
from tests.models.conftest import pictures
from voxelsight import InputError
from voxelsight_data.dataset import Dataset
from voxelsight_models import (
    EncodingModel,
    GanBvrm,
    HsGan,
    HsGanGenerator,
    Hybrid,
    Inversion,
    Ridge,
    progress,
)

NETWORKS = {"size": 32, "steps": 4, "batch": 8, "generator": {"latent": 16, "width": 8}}
OPTIONS = {
    Ridge: {"size": 32},
    HsGan: NETWORKS | {"decoder.hidden": 32},
    GanBvrm: NETWORKS | {"input_size": 32, "candidates": 100},
    Hybrid: NETWORKS | {"input_size": 32, "decoder.hidden": 32},
    Inversion: {"size": 32, "input_size": 32, "steps": 4, "batch": 8},
}
ENCODER = {"input_size": 32}


@dataclass
class Lab:
    """A simulated subject as a researcher holds it: one image for each trial."""

    responses: np.ndarray
    images: np.ndarray
    runs: np.ndarray
    categories: np.ndarray
    stimuli: np.ndarray
    is_test: np.ndarray
    rois: dict

    def fit(self, model, **more):
        train = ~self.is_test
        labels = {"runs": self.runs[train], "categories": self.categories[train]}
        return model.fit(self.responses[train], self.images[train], rois=self.rois, **labels | more)

    @property
    def new(self):
        return self.responses[self.is_test]

    def save(self, file):
        masks = {f"roi_{name}": np.isin(range(140), own) for name, own in self.rois.items()}
        split = np.where(self.is_test, "test", "train")
        arrays = {"responses": self.responses, "images": self.images, "split": split}
        np.savez(file, **arrays, run=self.runs, category=self.categories, **masks)
        return file


@pytest.fixture(scope="module")
def lab(subject):
    dataset = Dataset.open(subject.path)
    trials = dataset.trials
    return Lab(
        np.array(dataset.responses),
        dataset.images[trials.stimulus],
        np.array(trials.run),
        np.array(trials.category),
        np.array(trials.stimulus),
        np.array(trials.split) == "test",
        dataset.voxels.rois,
    )


@pytest.fixture(scope="module")
def extra(shapes):
    return np.load(shapes.path / "images.npy")


@pytest.mark.parametrize(
    ("method", "with_extra"),
    [
        (Ridge, False),
        (HsGan, True),
        (GanBvrm, True),
        (GanBvrm, False),
        (Hybrid, True),
        (Inversion, False),
    ],
)
def test_a_seed_gives_the_steps_pictures_and_models_pass_both_ways(
    direct, lab, extra, tmp_path, method, with_extra
):
    dataset = direct.step("import-dataset", files=[lab.save(tmp_path / "lab.npz")])
    np.save(tmp_path / "extra.npy", extra)
    sets = [direct.step("import-images", files=[tmp_path / "extra.npy"])] if with_extra else []
    model = method("quick", seed=5, **OPTIONS[method])
    plan = direct.plan(dataset, sets, [model.name], TINY, seed=5)
    expected = pictures(direct.run(plan.inputs["reconstructions"][0]))

    lab.fit(model, extra_images=extra if with_extra else None)
    made = model.reconstruct(lab.new, average=lab.stimuli[lab.is_test])
    assert (made.shape, made.dtype) == ((12, 32, 32, 3), np.uint8)
    assert np.array_equal(made, expected)

    model.save(tmp_path / "saved")
    loaded = method.load(tmp_path / "saved")
    archive = shutil.make_archive(tmp_path / "model", "zip", tmp_path / "saved")
    shutil.rmtree(tmp_path / "saved")
    del model
    gc.collect()
    assert np.array_equal(loaded.reconstruct(lab.new, average=lab.stimuli[lab.is_test]), expected)
    imported = direct.step("import-model", file=[tmp_path / archive])
    again = direct.step("reconstruct", {"controls": False}, dataset=[dataset], model=[imported])
    assert np.array_equal(pictures(again), expected)


def test_inversions_samples_differ_from_each_other_and_follow_their_own_response(lab):
    model = lab.fit(Inversion(**OPTIONS[Inversion]))
    new, labels = lab.new, lab.stimuli[lab.is_test]
    samples = model.sample(new, 4, average=labels).astype(float)
    made = model.reconstruct(new, average=labels).astype(float)
    assert samples.shape == (12, 4, 32, 32, 3)
    assert samples.std(1).mean() > 5
    deviations = (made - made.mean(0)).reshape(12, -1)
    likeness = (samples.mean(1) - samples.mean((0, 1))).reshape(12, -1) @ deviations.T
    assert (likeness.argmax(0) == np.arange(12)).mean() > 0.5

    alone = [model.sample(new[[trial]], 2)[0].astype(float) for trial in (0, 5)]
    assert abs(alone[1] - model.sample(new[[0, 5]], 2)[1]).mean() < 2
    assert abs(np.corrcoef([(first - second).ravel() for first, second in alone])[0, 1]) < 0.6

    mean_response = lab.responses[~lab.is_test].mean(0, keepdims=True)
    assert model.agreement(mean_response).max() < 0.1 < model.agreement(new).mean() < 1
    with pytest.raises(InputError, match="at least 1, not 0"):
        model.sample(new, 0)


def test_fitted_parts_are_shared_and_not_fitted_again(lab, tmp_path):
    generator = lab.fit(HsGanGenerator(**NETWORKS))
    hsgan = lab.fit(HsGan(generator=generator, steps=4, hidden=32))
    encoder = lab.fit(EncodingModel(**ENCODER))
    before = hsgan.reconstruct(lab.new[:2])
    hybrid = lab.fit(Hybrid(hsgan=hsgan, encoder=encoder, steps=2, input_size=32))
    assert [*hybrid.parts()] == [generator, hsgan, encoder, hybrid]
    hybrid.save(tmp_path)
    assert np.array_equal(HsGan.load(tmp_path).reconstruct(lab.new[:2]), before)
    with pytest.raises(InputError, match=r"holds a Hybrid \(hybrid\), and no Ridge"):
        Ridge.load(tmp_path)

    other = EncodingModel(**ENCODER).fit(lab.responses[:60], lab.images[:60])
    with pytest.raises(InputError, match="trained on different trials or voxels"):
        lab.fit(Hybrid(hsgan=hsgan, encoder=other))


@pytest.mark.parametrize("evaluator", ["whitened", "mse"])
def test_an_encoding_model_predicts_each_column_in_the_users_units(direct, tmp_path, evaluator):
    made = direct.step("simulate", SMALL_SUBJECT | {"train_stimuli": 300, "test_stimuli": 40})
    dataset = Dataset.open(made.path)
    responses = dataset.responses * np.linspace(1, 50, 140) + np.arange(140) * 100
    responses[:, 7] = 3
    images = dataset.images[dataset.trials.stimulus]
    model = EncodingModel(evaluator=evaluator, **ENCODER).fit(responses[:300], images[:300])
    predicted = model.predict(images[300:])
    assert np.flatnonzero(np.isnan(predicted).any(0)).tolist() == [7]
    explained = 1 - ((predicted - responses[300:]) ** 2).mean(0) / responses[300:].var(0).clip(1)
    assert np.nanmedian(explained) > 0.3
    model.save(tmp_path)
    np.testing.assert_array_equal(EncodingModel.load(tmp_path).predict(images[300:]), predicted)


def test_duplicates_of_test_images_are_not_learnt_from(lab, extra):
    tests = lab.images[lab.is_test]
    leaky = np.concatenate([extra, tests[:1], tests[-1:]])
    model = GanBvrm(**ENCODER, size=32, categories={"source": "none"})
    model.fit(lab.responses[:83], lab.images[:83], extra_images=leaky, test_images=tests)
    assert model.banks[None].summary.candidates == len(extra)
    assert model.encoder.summary.train_trials + model.encoder.summary.validation_trials == 80


@pytest.mark.parametrize(
    "as_held",
    [lambda images: images / 255, lambda images: list(images), lambda images: torch.tensor(images)],
    ids=["floats", "list", "tensor"],
)
def test_images_as_researchers_hold_them_give_the_same_pictures(lab, as_held):
    def made(images):
        return Ridge(size=32).fit(lab.responses[:80], images).reconstruct(lab.new)

    assert np.array_equal(made(as_held(lab.images[:80])), made(lab.images[:80]))


def test_grey_images_give_grey_pictures_and_one_trial_gives_what_it_does_among_others(lab):
    model = Ridge().fit(lab.responses[:80], lab.images[:80, :, :, 0])
    made = model.reconstruct(lab.new)
    assert made.shape == (36, 64, 64, 3)
    assert np.ptp(made, axis=3).max() <= 1
    assert np.array_equal(model.reconstruct(lab.new[3:4]), made[3:4])


def test_mistakes_are_refused_with_their_cause(lab):
    responses, images = lab.responses[:80], lab.images[:80]
    model, gap = Ridge(size=32).fit(responses, images), lab.new.copy()
    gap[2] = np.nan
    mistakes = {
        r"\(140, 80\), but `images` has \(80, 32": lambda: Ridge().fit(responses.T, images),
        "must have one label for each of the 80": lambda: Ridge().fit(
            responses, images, runs=[1, 2]
        ),
        "V1 must be a boolean mask": lambda: Ridge().fit(responses, images, rois={"V1": [140]}),
        "140 columns, but these come from 139": lambda: model.reconstruct(lab.new[:, 1:]),
        r"must be \(trials, voxels\)": lambda: model.reconstruct(lab.new[0]),
        "such as row 2, hold NaN": lambda: model.reconstruct(gap),
        "is not fitted. Call `fit`": lambda: Ridge().reconstruct(lab.new),
        "no option sise. Did you mean size": lambda: Ridge(sise=32),
        "The option hidden is of decoder, categories": lambda: Ridge(hidden=32),
        "no preset fast": lambda: Ridge("fast"),
        "no part `encoder` that a Ridge": lambda: Hybrid(encoder=model),
        "given as `encoder` is not fitted": lambda: Hybrid(encoder=EncodingModel()),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(InputError, match=message):
            mistake()


def test_trials_that_are_left_out_or_wrongly_paired_are_warned_of(direct):
    made = direct.step("simulate", SMALL_SUBJECT | {"train_stimuli": 300, "test_stimuli": 40})
    dataset = Dataset.open(made.path)
    responses, images = (
        np.array(dataset.responses[:300]),
        dataset.images[dataset.trials.stimulus[:300]],
    )
    with pytest.warns(UserWarning, match="Shifting the rows by one"):
        Ridge(size=32).fit(responses, np.roll(images, 1, 0))
    responses[4] = np.nan
    with pytest.warns(UserWarning, match="1 of the 300 trials, such as row 4"):
        Ridge(size=32).fit(responses, images)


def test_saving_replaces_a_model_and_nothing_else(lab, tmp_path):
    lab.fit(HsGan(**OPTIONS[HsGan])).save(tmp_path)
    (model := lab.fit(Ridge(size=32))).save(tmp_path)
    assert np.array_equal(Ridge.load(tmp_path).reconstruct(lab.new), model.reconstruct(lab.new))
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"holds notes\.txt"):
        model.save(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_fit_leaves_the_users_random_numbers_alone(lab):
    state = torch.get_rng_state()
    with torch.no_grad():
        lab.fit(HsGan(**OPTIONS[HsGan]))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_a_long_fit_shows_its_progress(lab, monkeypatch, capsys, terminal):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    lab.fit(EncodingModel(**ENCODER), progress=False)
    assert capsys.readouterr().err == ""
    lab.fit(EncodingModel(**ENCODER))
    shown = capsys.readouterr().err
    assert "fitting the encoder" in shown
    assert ("━" in shown) == (terminal == "1")
