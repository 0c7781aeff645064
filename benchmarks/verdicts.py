"""How often the verdict and its intervals are wrong, where the right answer is known."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks import experiments
from benchmarks.direct import Direct
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import ReportOptions
from voxelsight.schemas.report.findings import Estimate, Verdict
from voxelsight_data.dataset import Array, Dataset, pixel_hash
from voxelsight_models.evaluation.design import ExperimentDesign
from voxelsight_models.evaluation.identification import two_way
from voxelsight_models.evaluation.intervals import estimate, estimate_share
from voxelsight_models.evaluation.scoring import judged_features
from voxelsight_models.evaluation.timing import Likeness
from voxelsight_models.evaluation.verdict import Judged, VerdictTests
from voxelsight_models.image_pool import ImagePool
from voxelsight_models.regression import correlate
from voxelsight_models.results import StoredPictures
from voxelsight_models.training.compute import best_compute

SEEDS, HONEST_SEEDS, SAMPLES = 100, 20, 1000
RESAMPLES = ReportOptions().resamples
LEVELS = (0.01, 0.05, 0.25)


class RememberingJudge:
    """The report's judge, which looks at a stimulus only once over many experiments."""

    MOST = 12_000  # of 100 kB each

    def __init__(self) -> None:
        self.known: dict[str, torch.Tensor] = {}

    def features(self, images: Array) -> torch.Tensor:
        keys = [pixel_hash(image) for image in images]
        if new := [row for row, key in enumerate(keys) if key not in self.known]:
            features = judged_features(images[new], best_compute().exact)
            self.known.update(zip([keys[row] for row in new], features, strict=True))
        found = torch.stack([self.known[key] for key in keys])
        while len(self.known) > self.MOST:
            del self.known[next(iter(self.known))]
        return found

    def __call__(self, stimuli: Array) -> Likeness:
        true = self.features(stimuli)
        return lambda pictures: (self.features(pictures) @ true.T).cpu().numpy()


def ridge_on(
    arrays: experiments.Arrays, folder: Path, judge: RememberingJudge
) -> tuple[Array, Array, ExperimentDesign, Judged]:
    """Import, split, fit and reconstruct as `run` does, without the rest of the report.

    Returns the pictures, their stimuli, the design, and how the judge sees the pictures.
    """
    np.savez(folder / "lab.npz", **arrays)
    direct = Direct(folder)
    imported = direct.step("import-dataset", files=[folder / "lab.npz"])
    plan = direct.plan(imported, [], ["ridge"], {"size": experiments.SIDE, "controls": False})
    result = StoredPictures.open(direct.run(plan.inputs["reconstructions"][0]))
    dataset = Dataset.open(imported.path)
    split = ImagePool([imported.path], [], plan.selection).split
    targets = [target.rows for target in result.targets]
    design = ExperimentDesign.of(
        dataset.trials, dataset.images, split.train + split.validation, targets, judge
    )
    stimuli = dataset.images[design.stimuli]
    features = judged_features(result.pictures, best_compute().exact)

    def similarity_to(rows: Array) -> Array:
        return (features @ judge.features(dataset.images[rows]).T).cpu().numpy()

    return result.pictures, stimuli, design, Judged(similarity_to(design.stimuli), similarity_to)


class Refusal(NamedTuple):
    """Stands for the verdict on an experiment that could not be run."""

    verdict: str
    reason: str
    p_value: None = None
    p_any: None = None


def verdicts_of(
    experiment: experiments.Experiment, seeds: range, folder: Path
) -> list[Verdict | Refusal]:
    """The verdict on ridge under each seed."""
    judge, found = RememberingJudge(), list[Verdict | Refusal]()
    for seed in seeds:
        arrays = experiment(np.random.default_rng(seed))
        with tempfile.TemporaryDirectory(dir=folder) as own:
            try:
                *_, design, judged = ridge_on(arrays, Path(own), judge)
                found.append(VerdictTests(design, RESAMPLES).decide(judged))
            except InputError as error:
                found.append(Refusal("refused", str(error)))
    return found


def verdicts(folder: Path) -> None:
    """Each kind of experiment that must not pass under 100 seeds, and the honest ones under 20."""
    for experiment in experiments.NO_SIGNAL + experiments.COARSE_SIGNAL + experiments.TRUE_SIGNAL:
        seeds = HONEST_SEEDS if experiment in experiments.TRUE_SIGNAL else SEEDS
        found = verdicts_of(experiment, range(seeds), folder)
        print(experiment.__name__, dict(Counter(verdict.verdict for verdict in found)))
        for name in ("p_value", "p_any"):
            values = np.array([getattr(verdict, name) or 1 for verdict in found])
            counts = [int((values < level).sum()) for level in LEVELS]
            print(f"    {name} below {LEVELS}: {counts}", flush=True)


def _holds(found: Estimate | None, truth: float) -> bool:
    assert found and found.low is not None and found.high is not None
    return bool(found.low <= truth <= found.high)


def two_way_coverage(similarity: Array, stimuli: int, samples: int) -> float:
    """How often the interval from a few stimuli holds the score of all in `similarity`."""
    rng, each = np.random.default_rng(0), np.arange(stimuli)
    truth, held = two_way(similarity, np.arange(len(similarity))).mean(), 0
    for _ in range(samples):
        some = rng.choice(len(similarity), stimuli, replace=False)
        found = estimate_share(two_way(similarity[np.ix_(some, some)], each), each, RESAMPLES)
        held += _holds(found, truth)
    return held / samples


def mean_coverage(values: Array, stimuli: int, samples: int) -> float:
    """How often the interval from a few of `values` holds the mean of them all."""
    rng, each = np.random.default_rng(0), np.arange(stimuli)
    found = (estimate(rng.choice(values, stimuli), each, RESAMPLES) for _ in range(samples))
    return sum(_holds(interval, values.mean()) for interval in found) / samples


def intervals(folder: Path) -> None:
    """Coverage, with ridge's pictures of 600 photographs as the population."""
    judge, weaker = RememberingJudge(), None
    for signal in (0.0, 0.3, 0.9):
        pictures, stimuli, _, judged = ridge_on(experiments.survey(signal), folder, judge)
        similarity = judged.similarity
        made, true = (torch.from_numpy(images).flatten(1) / 255 for images in (pictures, stimuli))
        identified = two_way(similarity, np.arange(len(similarity)))
        others = {"pixel r": correlate(made, true, 1), "MSE": (made - true).square().mean(1)}
        if weaker is not None:
            others["two-way's lead over the weaker signal"] = identified - weaker
        weaker = identified
        print(f"Signal {signal}, two-way {identified.mean():.1%}; with 10, 20 and 50 stimuli:")
        print("    two-way", [two_way_coverage(similarity, n, SAMPLES) for n in (10, 20, 50)])
        for name, values in others.items():
            shares = [mean_coverage(np.asarray(values, float), n, SAMPLES) for n in (10, 20, 50)]
            print(f"    {name}", shares, flush=True)
