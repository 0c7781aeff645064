"""A simulated subject: receptive fields in V1 to V4, category-selective areas, and noise."""

import numpy as np
from PIL import Image
from scipy import ndimage

from voxelsight.schemas.data_options import SimulateOptions
from voxelsight.schemas.selection import Trials
from voxelsight_data.dataset import Array, Dataset, Voxels, pixel_hash

GRID = 32  # receptive fields read maps of this side
# Area: share of the voxels, receptive field radius at the centre of gaze, weight of the category.
AREAS = {
    "V1": (0.24, 0.025, 0.0),
    "V2": (0.22, 0.04, 0.0),
    "V3": (0.18, 0.06, 0.0),
    "V4": (0.12, 0.10, 0.2),
    "LOC": (0.10, 0.22, 1.0),
    "FFA": (0.07, 0.25, 1.5),
    "PPA": (0.07, 0.25, 1.5),
}


def feature_maps(images: Array) -> Array:
    """(stimuli, cells, 11): luminance, two colour opponents, and edges at 4 angles, 2 scales."""
    side = 2 * GRID
    small = [Image.fromarray(i).resize((side, side), Image.Resampling.BILINEAR) for i in images]
    red, green, blue = np.moveaxis(np.array(small, np.float32) / 255, -1, 0)
    luminance = (red + green + blue) / 3
    maps = [luminance, red - green, blue - (red + green) / 2]
    for scale in (0.8, 2.0):
        down, across = (
            ndimage.gaussian_filter(luminance, scale, order=order, axes=(1, 2))
            for order in ((1, 0), (0, 1))
        )
        for angle in np.arange(4, dtype=np.float32) * np.pi / 4:
            maps.append(np.sqrt(np.abs(np.cos(angle) * across + np.sin(angle) * down)))
    pooled = np.stack([m.reshape(-1, GRID, 2, GRID, 2).mean((2, 4)) for m in maps], axis=-1)
    pooled -= pooled.mean((0, 1, 2))
    return np.asarray(pooled / (pooled.std((0, 1, 2)) + 1e-8)).reshape(len(images), GRID**2, -1)


def _standard(values: Array) -> Array:
    return np.asarray((values - values.mean(0)) / (values.std(0) + 1e-8), np.float32)


def area_signal(
    maps: Array, categories: Array, area: str, voxels: int, rng: np.random.Generator
) -> Array:
    """Noise-free responses (stimuli, voxels) of one area, with unit variance."""
    _, radius, selectivity = AREAS[area]
    centres = np.clip(rng.normal(0, 0.25, (voxels, 2)), -0.5, 0.5)
    radii = radius * (1 + 2 * np.linalg.norm(centres, axis=1))  # fields grow with eccentricity
    cells = (np.indices((GRID, GRID)).reshape(2, -1).T + 0.5) / GRID - 0.5
    fields = np.exp(-((cells[:, None] - centres) ** 2).sum(-1) / (2 * radii**2)).astype(np.float32)
    tuning = np.hstack([rng.normal(0, 1, (voxels, 3)), rng.normal(0.15, 0.4, (voxels, 8))])
    drive = sum(np.ascontiguousarray(maps[..., k]) @ fields * tuning[:, k] for k in range(11))
    preference = rng.normal(0, selectivity, (categories.max() + 1, voxels))
    return _standard(np.tanh(_standard(np.asarray(drive)) / 2) * 2 + preference[categories])


def looks_like(maps: Array) -> list[str]:
    """Eight stand-in categories for unlabelled images: bright or not, warm or not, busy or not."""
    means = maps.mean(1)
    traits = np.stack([means[:, 0], means[:, 1], means[:, 3:].mean(1)], axis=1)
    return [f"group {code}" for code in (traits > np.median(traits, axis=0)) @ [1, 2, 4]]


def schedule(
    options: SimulateOptions, categories: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The stimulus and the run of each trial. Training and test trials never share a run."""
    train = np.arange(options.train_stimuli)
    test = np.arange(options.test_stimuli) + options.train_stimuli
    stimuli: list[Array] = []
    for shown, repeats in ((train, options.train_repeats), (test, options.test_repeats)):
        order = np.concatenate([rng.permutation(shown) for _ in range(repeats)])
        blocks = categories[order] if options.blocked else np.zeros(len(order))
        for block in np.unique(blocks):
            members = order[blocks == block]
            stimuli += np.split(
                members, range(options.run_length, len(members), options.run_length)
            )
    return np.concatenate(stimuli), np.repeat(range(len(stimuli)), [len(run) for run in stimuli])


def noise(options: SimulateOptions, runs: Array, rng: np.random.Generator) -> Array:
    """(trials, voxels): private and shared noise of unit variance together, plus drift."""
    trials, voxels, sources = len(runs), options.voxels, 20
    strengths = 1 / np.sqrt(np.arange(1, sources + 1))
    patterns = rng.normal(size=(sources, voxels)) * strengths[:, None]
    patterns *= np.sqrt(options.shared_noise) / np.linalg.norm(patterns, axis=0)
    values = rng.standard_normal((trials, voxels), np.float32)
    values *= np.sqrt(1 - options.shared_noise)
    values += rng.standard_normal((trials, sources), np.float32) @ patterns.astype(np.float32)
    for run in np.unique(runs):
        rows = np.flatnonzero(runs == run)
        offset, slope = rng.normal(0, options.drift, (2, voxels))
        values[rows] += offset + np.linspace(-1, 1, len(rows))[:, None] * slope
    return values


def simulate(
    images: Array, labels: list[str] | None, options: SimulateOptions, seed: int
) -> Dataset:
    """Responses to `images`, of which the last `options.test_stimuli` are the test set."""
    rng = np.random.default_rng([seed, options.subject])
    maps = feature_maps(images)
    labels = labels or looks_like(maps)
    categories = np.unique(labels, return_inverse=True)[1]
    edges = np.rint(np.cumsum([0] + [area[0] for area in AREAS.values()]) * options.voxels).astype(
        int
    )
    rois = {area: list(range(edges[i], edges[i + 1])) for i, area in enumerate(AREAS)}
    signal = np.hstack([area_signal(maps, categories, a, len(c), rng) for a, c in rois.items()])
    ratio = options.signal / np.sqrt(1 - options.signal**2) * rng.lognormal(0, 0.5, options.voxels)
    stimulus, runs = schedule(options, categories, rng)
    responses = noise(options, runs, rng)
    responses += signal[stimulus] * ratio.astype(np.float32)
    trials = Trials(
        stimulus=stimulus.tolist(),
        split=["train" if index < options.train_stimuli else "test" for index in stimulus],
        run=[str(run + 1) for run in runs],
        category=[labels[index] for index in stimulus],
        names=[str(index) for index in range(len(images))],
        hashes=[pixel_hash(image) for image in images],
    )
    space = f"simulated subject {options.subject} of seed {seed}, {options.voxels} voxels"
    voxels = Voxels(space=space, ids=list(range(options.voxels)), rois=rois)
    return Dataset(responses, images, trials, voxels)
