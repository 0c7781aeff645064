from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch

from benchmarks.sessions import Shown, simulated
from voxelsight import InputError
from voxelsight.schemas.selection import NO_IMAGE, Trials
from voxelsight_data.dataset import Dataset, Voxels, pixel_hash
from voxelsight_models.regression import correlate, fit_linear
from voxelsight_models.scaling import Scaling
from voxelsight_models.sessions.corrections import without_offsets


def dataset_of(*parts, labels=None):
    """The parts one after another, each with its label as its session."""
    images = np.concatenate([part.images for part in parts])
    responses = np.concatenate([part.responses for part in parts]).astype(np.float32)
    trials = Trials(
        stimulus=list(range(len(images))),
        split=["train"] * len(images),
        session=labels and np.repeat(labels, [len(part.images) for part in parts]).tolist(),
        names=list(map(str, range(len(images)))),
        hashes=list(map(pixel_hash, images)),
    )
    voxels = Voxels(space="columns", ids=list(range(responses.shape[1])), rois={})
    return Dataset(responses, images, trials, voxels)


def every(dataset):
    return range(len(dataset.responses))


def pixels(images):
    return torch.from_numpy(images[:, 1::4, 1::4] / 255).float().flatten(1)


class Ridge:
    def __init__(self, dataset, rows=None):
        rows = list(rows or every(dataset))
        columns, hashes = dataset.columns([]), [dataset.trials.hashes[row] for row in rows]
        self.scaling = Scaling.fit(dataset, rows, columns, hashes)
        scaled = self.scaling.apply(dataset, rows)
        self.weight, self.bias = fit_linear(scaled, pixels(dataset.images[rows]))

    def scaled(self, shown, label=None):
        dataset = dataset_of(shown, labels=label and [label])
        return self.scaling.apply(dataset, every(dataset))

    def r_of(self, scaled, images):
        made = (scaled @ self.weight + self.bias).clamp(0, 1)
        return float(correlate(made, pixels(images), 1).mean())

    def r(self, shown, label=None):
        """The mean pixel correlation of new trials."""
        return self.r_of(self.scaled(shown, label), shown.images)


class Person:
    def __init__(self, voxels):
        self.train, self.others = simulated(7, voxels, train=360)
        self.rng, self.spread = np.random.default_rng(voxels), self.train.responses.std(0)
        self.plain = Ridge(dataset_of(self.train))
        self.offsets = {label: self.offset(2) for label in "123"}
        thirds = [self.train[start : start + 120] for start in (0, 120, 240)]
        self.days = [self.on(label, third) for label, third in zip("123", thirds, strict=True)]
        self.with_days = Ridge(dataset_of(*self.days, labels=["1", "2", "3"]))

    def offset(self, size, seed=None):
        rng = self.rng if seed is None else np.random.default_rng(seed)
        return rng.normal(0, size * self.spread)

    def on(self, label, shown):
        return shown.shifted(self.offsets[label])


@pytest.fixture(scope="module", params=[33, 89, 500])
def anyone(request):
    return Person(request.param)


@pytest.fixture(scope="module")
def person():
    return Person(500)


def test_a_session_keeps_what_its_images_share(anyone):
    reddish, model = anyone.others.reddest(), anyone.plain
    values = torch.from_numpy(reddish.responses)
    z_scored = model.r_of((values - values.mean(0)) / values.std(0), reddish.images)
    assert model.r(reddish, "new") > model.r(reddish) - 0.03 > z_scored


@pytest.mark.parametrize("size", [1, 3, 300])
def test_a_model_trained_without_sessions_removes_a_new_ones_offset(anyone, size):
    test, model = anyone.others[:60], anyone.plain
    shifted = test.shifted(anyone.offset(size, seed=1))
    assert model.r(shifted, "new") > model.r(test) - 0.03 > model.r(shifted)


def test_an_offset_goes_and_shared_content_stays(person):
    reddish = person.others.reddest()
    shifted = reddish.shifted(person.offset(1, seed=2))
    assert person.plain.r(shifted, "new") > person.plain.r(reddish) - 0.05


@pytest.mark.parametrize("trials", [1, 2, 5, 60])
def test_a_session_with_no_offset_comes_to_no_harm(anyone, trials):
    batches = [anyone.others[start : start + trials] for start in range(0, 5 * trials, trials)]
    losses = [anyone.plain.r(batch) - anyone.plain.r(batch, "new") for batch in batches]
    assert np.mean(losses) < 0.02


@pytest.mark.parametrize("change", ["a constant", "other units", "a gain for each voxel"])
def test_levels_and_gains_are_corrected(anyone, change):
    test = anyone.others[:60]
    changed = {
        "a constant": test.responses + 5,
        "other units": 300 * test.responses + 1000,
        "a gain for each voxel": test.responses
        * np.exp(anyone.offset(1, seed=3) / anyone.spread / 2),
    }
    moved = replace(test, responses=changed[change])
    truth = anyone.plain.scaled(test)
    errors = [(anyone.plain.scaled(moved, label) - truth).square().mean() for label in ("2", None)]
    assert errors[0] < 0.1 < errors[1]


def test_a_small_session_loses_most_of_its_offset(person):
    batches = [person.others[start : start + 3] for start in range(0, 30, 3)]
    shifted = [batch.shifted(person.offset(3, seed=4)) for batch in batches]
    gains = [person.plain.r(batch, "new") - person.plain.r(batch) for batch in shifted]
    assert np.mean(gains) > 0.1


@pytest.mark.parametrize("label", ["2", None])
def test_a_trial_of_a_known_session_is_the_same_alone_as_among_others(anyone, label):
    model, test = anyone.with_days, anyone.on("2", anyone.others.reddest())
    together = model.scaled(test, label)
    assert torch.equal(torch.cat([model.scaled(test[[i]], label) for i in range(20)]), together)
    assert model.r(test, label) > anyone.plain.r(anyone.others.reddest()) - 0.05


def test_unlabelled_trials_may_mix_the_known_sessions(person):
    parts = [person.on(label, person.others[int(label) :: 10]) for label in "123"]
    mixed = dataset_of(*parts)
    labelled = dataset_of(*parts, labels=["1", "2", "3"])
    apply = person.with_days.scaling.apply
    assert torch.equal(apply(mixed, every(mixed)), apply(labelled, every(mixed)))


@pytest.mark.parametrize("label", ["1", "4", None], ids=["reused label", "new label", "no label"])
def test_another_day_is_corrected_whatever_it_is_called(anyone, label):
    test = anyone.others[:60]
    shifted = test.shifted(anyone.offset(2, seed=5))
    assert anyone.with_days.r(shifted, label) > anyone.plain.r(test) - 0.04


@pytest.mark.parametrize("size", [0, 1])
def test_training_sessions_keep_their_different_content(person, size):
    dark_first = np.argsort(person.train.images.mean((1, 2, 3)))
    halves = [
        person.train[rows].shifted(person.offset(size, seed))
        for seed, rows in enumerate(np.split(dark_first, 2))
    ]
    dataset = dataset_of(*halves, labels=["dark", "light"])
    scaled, truth = Ridge(dataset).scaling.apply(dataset, every(dataset)), person.plain
    dark, light = truth.scaled(person.train[dark_first]).chunk(2)
    content, kept = light.mean(0) - dark.mean(0), scaled[180:].mean(0) - scaled[:180].mean(0)
    assert 0.7 < kept @ content / content.square().sum() < 1.2
    assert (kept - content).square().mean() < 0.1  # the offsets differ by 2 in this measure


def test_test_sessions_of_the_same_file_are_corrected_and_touch_no_training(person):
    test, labels = person.others[:60], ["1", "2", "3", "3", "4", "4"]
    validation = person.others[60:80].shifted(person.offset(2, seed=6))
    scaled = []
    for size in (2, 50):
        shifted = test.shifted(person.offset(size, seed=6))
        dataset = dataset_of(*person.days, shifted[:9], validation, shifted, labels=labels)
        learned = [*range(360), *range(369, 389)]
        hashes = [dataset.trials.hashes[row] for row in learned]
        scaling = Scaling.fit(dataset, range(360), dataset.columns([]), hashes)
        scaled.append(scaling.apply(dataset, learned))
    assert torch.equal(*scaled)

    dataset = dataset_of(*person.days, shifted, labels=["1", "2", "3", "4"])
    model = Ridge(dataset, range(360))
    together = model.scaling.apply(dataset, range(360, 420))
    assert model.r_of(together, test.images) > person.plain.r(test) - 0.03
    assert torch.equal(model.scaling.apply(dataset, [361]), together[1:2])


def test_imagery_does_not_move_its_sessions_seen_trials(person):
    seen = person.others[:40].shifted(person.offset(2, seed=7))
    imagined = replace(seen, responses=seen.responses - 1)
    dataset = dataset_of(seen, imagined, labels=["new", "new"])
    dataset.trials.condition = ["seen"] * 40 + ["imagined"] * 40
    scaled = person.plain.scaling.apply(dataset, range(40))
    assert torch.equal(scaled, person.plain.scaled(seen, "new"))


def test_a_saved_scaling_corrects_alike_and_equals_only_its_own_kind(person, tmp_path):
    person.with_days.scaling.save(tmp_path)
    loaded, new = Scaling.load(tmp_path), dataset_of(person.others[:30], labels=["4"])
    assert torch.equal(
        loaded.apply(new, range(30)), person.with_days.scaled(person.others[:30], "4")
    )
    assert loaded == person.with_days.scaling != person.plain.scaling
    assert loaded != loaded.model_copy(update={"mean": [mean + 0.1 for mean in loaded.mean]})


@pytest.mark.parametrize("voxels", [1, 2, 5])
@pytest.mark.parametrize("each", [1, 2, 6])
def test_the_smallest_data_gives_finite_responses(person, voxels, each):
    narrow = Shown(person.train.responses[:, :voxels], person.train.images)
    parts = [narrow[start : start + each] for start in range(0, 24, each)]
    dataset = dataset_of(*parts, labels=list(map(str, range(len(parts)))))
    model, flat = Ridge(dataset), Shown(np.ones((3, voxels)), narrow.images[:3])
    for new in (narrow[30:31], narrow[30:33], flat):
        assert all(model.scaled(new, label).isfinite().all() for label in ("0", "new", None))


def test_a_voxel_that_only_tells_the_session_is_dropped(person):
    parts = [replace(day, responses=day.responses.copy()) for day in person.days]
    for level, part in enumerate(parts):
        part.responses[:, 0] = level
    assert Ridge(dataset_of(*parts, labels=["1", "2", "3"])).scaling.ids == list(range(1, 500))


def test_figures_that_need_no_model_get_sessions_made_alike(person):
    dataset = dataset_of(*person.days, labels=["1", "2", "3"])
    error = without_offsets(dataset, every(dataset)) - person.train.responses
    assert (error.std(0) / person.spread).mean() < 0.15


@pytest.mark.parametrize("size", [1, 0.5])
def test_real_offsets_which_resemble_noise_go_as_well_as_by_z_scoring(real_data, size):
    """Haxby's runs as sessions. Each shows every category, so z-scoring loses nothing here."""
    labels, runs = np.loadtxt(real_data / "haxby/attributes_literal.txt", str).T
    inside = nibabel.load(real_data / "haxby/mask.nii.gz").get_fdata() > 0
    bold = nibabel.load(real_data / "haxby/bold.nii.gz").get_fdata(dtype=np.float32)[inside].T
    bold, labels, runs = (values[labels != "rest"] for values in (bold, labels, runs))
    by_run = bold.reshape(12, 72, -1)
    means = by_run.mean(1, keepdims=True)
    z_scores = ((by_run - means) / by_run.std(1, keepdims=True)).reshape(bold.shape)
    raw = (by_run - (1 - size) * (means - bold.mean(0))).reshape(bold.shape)
    dataset = dataset_of(Shown(raw, np.zeros((864, 1, 1, 3), np.uint8)))
    dataset.trials.session, dataset.trials.category = runs.tolist(), labels.tolist()
    dataset.trials.stimulus = [NO_IMAGE] * 864
    category = torch.from_numpy(np.unique(labels, return_inverse=True)[1])

    def accuracy(values):
        weight, bias = fit_linear(values[:576], torch.eye(8)[category[:576]])
        return ((values[576:] @ weight + bias).argmax(1) == category[576:]).float().mean()

    corrected = Scaling.fit(dataset, range(576), dataset.columns([]), []).apply(dataset, range(864))
    assert accuracy(corrected) > accuracy(torch.from_numpy(z_scores)) - 0.03 > 0.3


def test_a_model_trained_on_z_scores_gets_z_scores(person):
    days = [
        replace(day, responses=(day.responses - day.responses.mean(0)) / day.responses.std(0))
        for day in person.days
    ]
    stored = dataset_of(*days, labels=["1", "2", "3"])
    stored.voxels.session_scaled = True
    model, raw = Ridge(stored), dataset_of(*person.days, labels=["1", "2", "3"])
    rows = [0, 200, 1]
    expected = model.scaling.apply(stored, rows)
    torch.testing.assert_close(model.scaling.apply(raw, rows), expected, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="name no session"):
        model.scaled(person.others[:9])
    with pytest.raises(InputError, match=r"only 4 different images.*\n.*train again"):
        model.scaled(person.others[:4], "1")
