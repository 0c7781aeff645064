"""Made-up experiments whose right verdict is known. Each gives the arrays of a lab's `.npz`."""

import os
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from PIL import Image
from scipy import ndimage

from voxelsight.schemas.data_options import SimulateOptions
from voxelsight_data.dataset import Array
from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_data.simulation.subject import simulate

SIDE, VOXELS, STIMULI = 32, 300, 300
SHOTS, FRAMES = 48, 8
FILMS = 5  # few, so that the judge has seen most frames before
Arrays = dict[str, Any]
Rng = np.random.Generator


@cache
def photographs() -> Array:
    """(1200, 112, 112, 3): those of one recording of Cowley, Stan, Pillow and Smith (2023)."""
    path = Path(os.environ["VOXELSIGHT_TEST_DATA"], "photos/images_190927.zip")
    with zipfile.ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".jpg"))
        return np.stack([Image.open(archive.open(name)).convert("RGB") for name in names])


@cache
def _haxby() -> Array:
    """(1452, 530): the raw volumes of Haxby et al. (2001), who showed none of our images."""
    folder = Path(os.environ["VOXELSIGHT_TEST_DATA"], "haxby")
    bold, mask = (nibabel.load(folder / f"{name}.nii.gz").get_fdata() for name in ("bold", "mask"))
    return bold[mask > 0].T


@cache
def _shapes() -> tuple[Array, Array]:
    images, categories = draw_stimuli(800, SIDE, np.random.default_rng(0))
    return images, np.array(categories)


def _view(photograph: Array, left: float, top: float, side: float) -> Array:
    box = (left, top, left + side, top + side)
    return np.asarray(Image.fromarray(photograph).resize((SIDE, SIDE), box=box))


def _some_photographs(rng: Rng) -> Array:
    chosen = rng.choice(len(photographs()), STIMULI, replace=False)
    return np.stack([_view(photograph, 0, 0, 112) for photograph in photographs()[chosen]])


def _some_shapes(rng: Rng) -> tuple[Array, Array]:
    chosen = rng.choice(800, STIMULI, replace=False)
    return _shapes()[0][chosen], _shapes()[1][chosen]


def _some_textures(seed: int) -> Array:
    """(390, SIDE, SIDE, 3), smooth and of unit variance."""
    noise = np.random.default_rng(seed).normal(size=(390, SIDE, SIDE, 3))
    smooth = ndimage.gaussian_filter(noise, (0, 2, 2, 1))
    return smooth / smooth.std()


def _panning_film(rng: Rng) -> Array:
    """(SHOTS * FRAMES, SIDE, SIDE, 3). Each shot pans across one photograph."""
    shots = photographs()[rng.integers(FILMS) * SHOTS + rng.permutation(SHOTS)]
    lefts = np.linspace(0, 56, FRAMES)
    return np.stack([_view(shot, left, 36, 40) for shot in shots for left in lefts])


def _slow_noise(rng: Rng, trials: int, width: float) -> Array:
    slow = ndimage.gaussian_filter1d(rng.normal(size=(trials, VOXELS)), width, axis=0)
    return slow / slow.std() + 0.3 * rng.normal(size=slow.shape)


def _bold(rng: Rng, trials: int) -> Array:
    """A stretch of real volumes."""
    start = rng.integers(len(_haxby()) - trials)
    return _haxby()[start : start + trials]


def _tuned_to(properties: Array, rng: Rng) -> Array:
    """Clean responses (stimuli, VOXELS) to `properties` (stimuli, n), and to nothing else."""
    standard = (properties - properties.mean(0)) / properties.std(0)
    signal = standard @ rng.normal(size=(standard.shape[1], VOXELS))
    return signal / signal.std() + rng.normal(size=signal.shape)


def _interleaved(trials: int, every: int = 8) -> Array:
    return np.where(np.arange(trials) % every == every // 2, "test", "train")


def plain_noise(rng: Rng) -> Arrays:
    return {"images": _some_photographs(rng), "responses": rng.normal(size=(STIMULI, VOXELS))}


def drift_with_blocked_categories(rng: Rng) -> Arrays:
    images, categories = _some_shapes(rng)
    options = SimulateOptions(
        train_stimuli=STIMULI - 48, test_repeats=1, voxels=VOXELS, signal=0, drift=2, blocked=True
    )
    dataset = simulate(images, categories.tolist(), options, int(rng.integers(2**31)))
    labels = dataset.trials.model_dump(include={"stimulus", "split", "run", "category"})
    return {"images": images, "responses": dataset.responses, **labels}


def unlabelled_blocks_interleaved(rng: Rng) -> Arrays:
    images, categories = _some_shapes(rng)
    return {
        "images": images[np.argsort(categories, kind="stable")],
        "responses": _slow_noise(rng, STIMULI, 10),
        "split": _interleaved(STIMULI),
    }


def film_without_runs(rng: Rng) -> Arrays:
    return {"images": _panning_film(rng), "responses": _bold(rng, SHOTS * FRAMES)}


def film_with_runs_interleaved(rng: Rng) -> Arrays:
    frames = np.arange(SHOTS * FRAMES)
    return film_without_runs(rng) | {
        "run": frames // (4 * FRAMES),
        "split": _interleaved(len(frames), 9),
    }


def film_with_runs_held_out(rng: Rng) -> Arrays:
    runs = np.arange(SHOTS * FRAMES) // (4 * FRAMES)
    split = np.where(np.isin(runs, rng.choice(12, 4, replace=False)), "test", "train")
    return film_without_runs(rng) | {"run": runs, "split": split}


def zooming_film(rng: Rng) -> Arrays:
    photograph, margins = photographs()[rng.integers(FILMS)], np.linspace(0, 48, STIMULI)
    return {
        "images": np.stack([_view(photograph, m, m, 112 - 2 * m) for m in margins]),
        "responses": _slow_noise(rng, STIMULI, 10),
    }


def runs_that_share_a_faint_scene(rng: Rng) -> Arrays:
    """Each run has an offset of its own, and its last trial is tested."""
    runs, pictures = np.arange(360) // 12, _some_textures(rng.integers(FILMS))
    return {
        "images": (128 + 25 * pictures[360 + runs] + 40 * pictures[:360])
        .clip(0, 255)
        .astype(np.uint8),
        "responses": rng.normal(size=(30, VOXELS))[runs] + 0.5 * rng.normal(size=(360, VOXELS)),
        "run": runs,
        "split": np.where(np.arange(360) % 12 == 11, "test", "train"),
    }


def category_only(rng: Rng) -> Arrays:
    images, categories = _some_shapes(rng)
    return {
        "images": images,
        "responses": _tuned_to(categories[:, None] == np.unique(categories), rng),
        "category": categories,
        "split": _interleaved(STIMULI, 5),
    }


def brightness_only(rng: Rng) -> Arrays:
    images = _some_photographs(rng)
    responses = _tuned_to(images.mean((1, 2, 3))[:, None], rng)
    return {"images": images, "responses": responses, "split": _interleaved(STIMULI, 5)}


def colour_only(rng: Rng) -> Arrays:
    images = _some_shapes(rng)[0]
    responses = _tuned_to(images.mean((1, 2)), rng)
    return {"images": images, "responses": responses, "split": _interleaved(STIMULI, 5)}


def honest(rng: Rng) -> Arrays:
    """A simulated visual cortex that sees independent photographs, under slow noise."""
    images = _some_photographs(rng)
    options = SimulateOptions(train_stimuli=STIMULI - 48, test_repeats=1, voxels=1000)
    dataset = simulate(images, None, options, int(rng.integers(2**31)))
    responses = np.array(dataset.responses)
    responses[:, :VOXELS] += _slow_noise(rng, STIMULI, 10)
    return {"images": images[dataset.trials.stimulus], "responses": responses}


def honest_interleaved(rng: Rng) -> Arrays:
    return honest(rng) | {"split": _interleaved(STIMULI)}


def survey(signal: float) -> Arrays:
    """600 training and 600 test photographs, seen by a simulated cortex with that `signal`."""
    images = np.stack([_view(photograph, 0, 0, 112) for photograph in photographs()])
    options = SimulateOptions(train_stimuli=600, test_stimuli=600, test_repeats=1, signal=signal)
    dataset = simulate(images, None, options, 0)
    labels = dataset.trials.model_dump(include={"stimulus", "split"})
    return {"images": images, "responses": dataset.responses, **labels}


Experiment = Callable[[Rng], Arrays]
NO_SIGNAL: list[Experiment] = [
    plain_noise,
    drift_with_blocked_categories,
    unlabelled_blocks_interleaved,
    film_without_runs,
    film_with_runs_interleaved,
    film_with_runs_held_out,
    zooming_film,
    runs_that_share_a_faint_scene,
]
COARSE_SIGNAL: list[Experiment] = [category_only, brightness_only, colour_only]
TRUE_SIGNAL: list[Experiment] = [honest, honest_interleaved]
