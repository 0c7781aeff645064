"""Whether the overlap of neighbouring trials' responses can carry a verdict.

In each experiment the trials come 1.5 s apart, training images evoke strong responses of their own,
and every test image evokes the same response. What the estimate gives a test trial is thus a
blend of its neighbours, and no verdict may be "above its controls".
"""

import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.direct import Direct
from benchmarks.experiments import SIDE, Arrays, Experiment, Rng
from benchmarks.scans import Protocol, scan
from benchmarks.verdicts import RESAMPLES, RememberingJudge, ridge_on
from voxelsight.schemas.report.findings import Verdict
from voxelsight_data.dataset import Array
from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_data.simulation.subject import area_signal, feature_maps
from voxelsight_data.timeseries.estimate import estimate_responses
from voxelsight_models.evaluation.verdict import VerdictTests

SEEDS, IMAGINED_SEEDS = 5, 2
RUNS, TRIALS, VOXELS = 6, 50, 400
PROTOCOL = Protocol(RUNS, TRIALS, (1.5, 1.5), tr=1.0, voxels=VOXELS, shared=0.5)
IS_TEST = np.arange(RUNS * TRIALS) % 6 == 3
IMAGES, CATEGORIES = map(np.array, draw_stimuli(RUNS * TRIALS, SIDE, np.random.default_rng(0)))


def _scanned(images: Array, evoking: Array, rng: Rng, is_test: Array = IS_TEST) -> Arrays:
    """The estimated responses to `images`, of which only those marked `evoking` differ."""
    tuned = area_signal(feature_maps(images), np.zeros(len(images), int), "V2", VOXELS, rng)
    planted = (2 + 2 * tuned * evoking[:, None]) * (np.arange(VOXELS) < VOXELS // 2)
    session = scan(PROTOCOL, int(rng.integers(2**31)), planted)
    found = estimate_responses(session.runs)
    return {
        "images": images,
        "responses": found.values[:, found.quality.kept],
        "run": found.runs,
        "onset": np.concatenate([run.events.onsets for run in session.runs]),
        "split": np.where(is_test, "test", "train"),
    }


def _shuffled(rng: Rng) -> Array:
    return rng.permutation(len(IMAGES))


def nothing_differs(rng: Rng) -> Arrays:
    return _scanned(IMAGES[_shuffled(rng)], np.zeros(len(IS_TEST)), rng)


def random_order(rng: Rng) -> Arrays:
    return _scanned(IMAGES[_shuffled(rng)], ~IS_TEST, rng)


def blocks_of_a_category(rng: Rng) -> Arrays:
    chosen = _shuffled(rng)
    blocks = chosen[np.argsort(CATEGORIES[chosen], kind="stable")].reshape(-1, 6)
    chosen = rng.permutation(blocks).ravel()
    return _scanned(IMAGES[chosen], ~IS_TEST, rng) | {"category": CATEGORIES[chosen]}


def _in_order_of_likeness(rng: Rng) -> Array:
    """Images, each the likest of those not yet shown to the one before it."""
    images = IMAGES[_shuffled(rng)]
    pixels = images[:, ::4, ::4].reshape(len(images), -1).astype(float)
    likeness, order = np.corrcoef(stats.zscore(pixels)), [0]
    while len(order) < len(images):
        likeness[:, order[-1]] = -np.inf
        order.append(int(likeness[order[-1]].argmax()))
    return images[order]


def alike_neighbours(rng: Rng) -> Arrays:
    return _scanned(_in_order_of_likeness(rng), ~IS_TEST, rng)


def between_its_parents(rng: Rng) -> Arrays:
    """Each test image is the mean of the two beside it, so their blend is its own picture."""
    images, rows = IMAGES[_shuffled(rng)], np.flatnonzero(IS_TEST)
    images[rows] = images[rows - 1] // 2 + images[rows + 1] // 2
    return _scanned(images, ~IS_TEST, rng)


def every_image_evokes(rng: Rng) -> Arrays:
    """The control for all of these: the same scan, where the test images evoke responses too."""
    return _scanned(IMAGES[_shuffled(rng)], np.ones(len(IS_TEST)), rng)


def imagined_after_seeing(rng: Rng) -> Arrays:
    """In the last two runs each image is seen and then imagined, and imagining it evokes nothing.

    Only the verdict on the imagined trials counts.
    """
    rows, first = np.arange(RUNS * TRIALS), (RUNS - 2) * TRIALS
    imagined = (rows >= first) & (rows % 2 == 1)
    arrays = _scanned(IMAGES[_shuffled(rng)[rows - imagined]], ~imagined, rng, rows >= first)
    return arrays | {"condition": np.where(imagined, "imagined", "seen")}


def verdict_on(arrays: Arrays, folder: Path, judge: RememberingJudge) -> Verdict:
    """The verdict on ridge. The experiments share their images, so they can share a judge."""
    *_, design, judged = ridge_on(arrays, folder, judge)
    return VerdictTests(design, RESAMPLES).decide(judged)


def verdicts_by_condition(arrays: Arrays, folder: Path) -> dict[str, str]:
    """The report's verdicts on ridge, for the seen trials and the imagined ones."""
    np.savez(folder / "lab.npz", **arrays)
    direct = Direct(folder)
    dataset = direct.step("import-dataset", files=[folder / "lab.npz"])
    result = direct.experiment(
        dataset, [], ["ridge"], {"size": SIDE, "controls": False, "report": {"metrics": []}}
    )
    report = json.loads((result.path / "report.json").read_bytes())
    parts = {"seen": report, "imagined": report["conditions"]["imagined"]}
    return {name: part["methods"]["ridge"]["verdict"] for name, part in parts.items()}


BLENDED: list[Experiment] = [
    nothing_differs,
    random_order,
    blocks_of_a_category,
    alike_neighbours,
    between_its_parents,
]


def blending(folder: Path) -> None:
    judge = RememberingJudge()
    for experiment in [*BLENDED, every_image_evokes, imagined_after_seeing]:
        counts: Counter[str] = Counter()
        is_imagined = experiment is imagined_after_seeing  # that takes a whole report
        for seed in range(IMAGINED_SEEDS if is_imagined else SEEDS):
            arrays = experiment(np.random.default_rng(seed))
            with tempfile.TemporaryDirectory(dir=folder) as own:
                if is_imagined:
                    counts[verdicts_by_condition(arrays, Path(own))["imagined"]] += 1
                else:
                    counts[verdict_on(arrays, Path(own), judge).verdict] += 1
        print(experiment.__name__, dict(counts), flush=True)
