"""The library, given what researchers hold and doing what they do."""

import copy
import gc
import pickle
import random
import shutil
import tempfile

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from voxelsight import InputError, VoxelsightError
from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_models import CustomMethod, EncodingModel, GanBvrm, Ridge

RNG = np.random.default_rng(0)
DRAWN = draw_stimuli(80, 32, RNG)[0]
EVOKED = DRAWN.reshape(80, 2, 16, 2, 16, 3).mean((2, 4)).reshape(80, -1) @ RNG.normal(size=(12, 24))
EVOKED += RNG.normal(size=EVOKED.shape)
IMAGES, RESPONSES, NEW, EXTRA = DRAWN[:30], EVOKED[:30], EVOKED[60:64], DRAWN[64:]
NAMES = [f"v{column}" for column in range(24)]


def fitted(responses=RESPONSES, images=IMAGES, **more):
    return Ridge(size=32).fit(responses, images, **more)


@pytest.fixture(scope="module")
def ridge():
    return fitted()


@pytest.fixture(scope="module")
def encoder():
    return EncodingModel(input_size=32).fit(EVOKED[:60], DRAWN[:60] / 127.5 - 1)


def searching(encoder, responses=EVOKED[:60], **more):
    model = GanBvrm(size=32, encoder=encoder, categories={"source": "none"})
    return model.fit(responses, DRAWN[:60], extra_images=EXTRA, **more)


def test_masked_values_are_missing():
    spoilt = RESPONSES.copy()
    spoilt[3] = 1e9
    with pytest.warns(UserWarning, match="1 of the 30 trials, such as row 3, hold NaN"):
        model = fitted(np.ma.masked_greater(spoilt, 1e8))
    without = fitted(np.delete(RESPONSES, 3, 0), np.delete(IMAGES, 3, 0))
    assert np.array_equal(model.reconstruct(NEW), without.reconstruct(NEW))


def test_a_tables_columns_go_by_name_after_loading_too(ridge, tmp_path):
    fitted(pd.DataFrame(RESPONSES, columns=NAMES).convert_dtypes()).save(tmp_path)
    model, new = Ridge.load(tmp_path), pd.DataFrame(NEW, columns=NAMES)
    assert np.array_equal(model.reconstruct(new[NAMES[::-1]]), ridge.reconstruct(NEW))
    with pytest.raises(InputError, match="lacks training's columns v0"):
        model.reconstruct(new.rename(columns={"v0": "other"}))


def test_voxels_that_are_left_out_are_named_and_may_hold_anything_later():
    responses, new = RESPONSES.copy(), NEW.copy()
    responses[:, 0], responses[:, 5], new[1, [0, 5]] = np.arange(30) // 5, np.nan, np.nan
    with pytest.warns(UserWarning, match="of the 24 voxels") as caught:
        model = fitted(responses)
    assert "column 0, hold whole numbers" in str(caught[0].message)
    assert "column 5, hold NaN" in str(caught[1].message)
    assert np.array_equal(model.reconstruct(new), model.reconstruct(NEW))


def test_responses_in_other_units_are_warned_of(ridge):
    with pytest.warns(UserWarning, match="standard deviations from training's"):
        ridge.reconstruct(NEW * 100)


def test_cropping_is_warned_of():
    with pytest.warns(UserWarning, match="16 x 32, and only their central square"):
        fitted(images=IMAGES[:, 8:24])


def test_pil_images_and_files_give_their_colours(tmp_path):
    palettes = [Image.fromarray(image).quantize(16) for image in IMAGES]
    files = [tmp_path / f"a {row}.png" for row in range(30)]
    for image, file in zip(palettes, files, strict=True):
        image.save(file)
    colours = np.stack([image.convert("RGB") for image in palettes])
    wider = [*colours[:-1], np.pad(colours[-1], [(0, 0), (8, 8), (0, 0)])]
    expected = fitted(images=colours, test_images=colours[:1]).reconstruct(NEW)
    (tests := tmp_path / "my tests").mkdir()
    shutil.copy(files[0], tests)
    for held in (palettes, pd.Series(files), wider):
        assert np.array_equal(fitted(images=held, test_images=tests).reconstruct(NEW), expected)


def test_images_to_predict_are_read_on_the_scale_of_training(encoder):
    bright = np.maximum(EXTRA[:3], 130)
    assert np.array_equal(encoder.predict(bright / 127.5 - 1), encoder.predict(bright))


@pytest.mark.parametrize("roi", [slice(2, 5), {2, 3, 4}, np.nonzero([0, 0, 1, 1, 1])])
def test_a_region_is_any_choice_of_columns(roi):
    model = Ridge(options={"size": 32, "regions": "V1"}).fit(RESPONSES, IMAGES, rois={"V1": roi})
    assert model.scaling.ids == [2, 3, 4]


def test_a_file_of_new_trials_takes_its_sessions(tmp_path):
    days = np.arange(30) // 15
    model = fitted(RESPONSES + 5000 * days[:, None], sessions=days)
    new, later = EVOKED[30:60] - 5000 * (1 + days[:, None]), days + 2
    np.save(file := tmp_path / "new trials.npy", new)
    labelled = model.reconstruct(file, sessions=later)
    assert np.array_equal(labelled, model.reconstruct(new, sessions=later))
    with pytest.warns(UserWarning, match="standard deviations"):
        assert not np.array_equal(labelled, model.reconstruct(file))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"responses": pd.DataFrame(RESPONSES).assign(name="a")}, "must hold only numbers"),
        ({"responses": RESPONSES * 0}, "No column of `responses` varies"),
        ({"images": np.where(IMAGES > 0, IMAGES, np.nan)}, "of `images` holds NaN"),
        ({"test_images": IMAGES[0]}, r"single image as image\[None\]"),
        ({"extra_images": "no such.zip"}, "`extra_images` names no such.zip"),
        ({"rois": np.array(["V1"] * 24)}, "`rois` must map"),
        ({"rois": {"V1": [0, 1] * 10}}, r"mask of shape \(24,\)"),
        ({"sessions": [1] * 29 + [None]}, "`sessions` has no label for row 29"),
        ({"runs": [1]}, "`runs` must have one label"),
    ],
)
def test_mistakes_are_named_by_their_argument(arguments, message):
    with pytest.raises(InputError, match=message):
        fitted(**arguments)


@pytest.mark.parametrize("seed", [None, -1, 2**31])
def test_a_seed_is_one_that_the_service_takes(seed):
    with pytest.raises(InputError, match="`seed` must be"):
        Ridge(seed=seed)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_outlives_its_original_and_no_file_outlives_both(
    encoder, monkeypatch, tmp_path, clone
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = searching(encoder)
    assert not [*tmp_path.rglob("responses.npy")]
    expected, model = model.reconstruct(NEW), clone(model)
    gc.collect()
    assert np.array_equal(model.reconstruct(NEW), expected)
    del model
    gc.collect()
    assert not [*tmp_path.glob("voxelsight*")]


def test_a_model_whose_temporary_files_were_cleared_is_not_saved_without_them(encoder, tmp_path):
    model = searching(encoder)
    shutil.rmtree(model.banks[None].folder)
    with pytest.raises(VoxelsightError, match="are gone"):
        model.save(tmp_path)


def test_a_given_part_is_not_changed_nor_taken_for_what_it_is_not(encoder):
    with pytest.warns(UserWarning, match="fitted to other trials"):
        searching(encoder, EVOKED[:60, ::-1])
    with pytest.raises(InputError, match="a fitted GanBvrm builds on it"):
        encoder.fit(RESPONSES, IMAGES)
    with pytest.raises(InputError, match="has learnt from some of `test_images`"):
        searching(encoder, test_images=DRAWN[:1])


def test_a_saved_folder_bears_clutter_and_a_loaded_model_is_not_refitted(ridge, tmp_path):
    ridge.save(tmp_path)
    for name in (".DS_Store", "Thumbs.db"):
        (tmp_path / name).write_text("clutter")
    ridge.save(tmp_path)
    with pytest.raises(InputError, match="it was loaded"):
        Ridge.load(tmp_path).fit(RESPONSES, IMAGES)
    with pytest.raises(InputError, match="is a file"):
        ridge.save(tmp_path / "Thumbs.db")


class Decoder(CustomMethod):
    """It has the name of a group of our options, and needs gradients and PyTorch's defaults."""

    class Settings(CustomMethod.Settings):
        depth: int = 1

    def learn_from(self, examples):
        torch.nn.Linear(24, 1)(torch.from_numpy(examples.responses)).sum().backward()

    def pictures_for(self, responses):
        return np.random.rand(len(responses), 32, 32) * random.random()


def test_the_callers_random_numbers_and_pytorch_settings_are_their_own(tmp_path):
    def after(work):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        work()
        return random.random(), np.random.rand(), float(torch.rand(1))

    def everything():
        Decoder(size=32, depth=np.int64(2)).fit(RESPONSES, IMAGES).save(tmp_path)
        Decoder.load(tmp_path).reconstruct(NEW)

    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            assert after(everything) == after(lambda: None)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
