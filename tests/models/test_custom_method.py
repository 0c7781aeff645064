"""What a user's own class is held to."""

import numpy as np
import pytest
import torch

from voxelsight import InputError, VoxelsightError
from voxelsight_models import CustomMethod

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(256, size=(30, 32, 32, 3), dtype=np.uint8)
RESPONSES = IMAGES.reshape(30, -1)[:, :40] + RNG.normal(size=(30, 40))
pytestmark = pytest.mark.filterwarnings("ignore:In a quick check")


class Mean(CustomMethod):
    def learn_from(self, examples):
        self.weights = {"mean": examples.images.mean(0) / 255, "gain": 0.5, "one": torch.ones(1)}

    def pictures_for(self, responses):
        noise = np.random.rand(len(responses), 32, 32, 1) * float(self.weights["one"])
        return self.weights["gain"] * (self.weights["mean"] + noise)


class Forgetful(Mean):
    def learn_from(self, examples):
        self.mean = examples.images[:1]

    def pictures_for(self, responses):
        return self.mean.repeat(len(responses), 0)


class Untrained(Forgetful):
    mean = np.zeros((1, 32, 32, 3), np.uint8)


def fitted(method):
    return method(size=32).fit(RESPONSES, IMAGES)


def test_it_is_saved_and_loaded_without_an_entry_point(tmp_path):
    (model := fitted(Mean)).save(tmp_path)
    assert np.array_equal(Mean.load(tmp_path).reconstruct(RESPONSES), model.reconstruct(RESPONSES))
    with pytest.raises(InputError, match=r"\(mean\), and no Forgetful"):
        Forgetful.load(tmp_path)
    with pytest.raises(InputError, match="There is no method mean"):
        CustomMethod.load(tmp_path)


@pytest.mark.parametrize(
    ("method", "message"), [(Forgetful, "fails once loaded"), (Untrained, "other pictures once")]
)
def test_one_that_keeps_what_it_learnt_elsewhere_is_not_stored(tmp_path, method, message):
    with pytest.raises(VoxelsightError, match=message):
        fitted(method).save(tmp_path)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("pictures", "message"),
    [
        (np.zeros((30, 3, 32, 32)), r"not \(30, 3, 32, 32\)"),
        (np.zeros((29, 32, 32)), r"must give square pictures \(30, height"),
        (np.full((30, 32, 32, 3), 200.0), "float64 from 200 to 200"),
        (np.full((30, 32, 32, 3), np.nan), "from nan"),
    ],
)
def test_pictures_of_another_shape_or_range_are_refused(monkeypatch, pictures, message):
    monkeypatch.setattr(Mean, "pictures_for", lambda *_: pictures)
    with pytest.raises(VoxelsightError, match=message):
        fitted(Mean).reconstruct(RESPONSES)
