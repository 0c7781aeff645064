"""What a new session's label does to ridge: it should remove an offset, and nothing else.

The recordings need the folder of real data in VOXELSIGHT_TEST_DATA, and are skipped without it.
"""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.direct import Direct
from voxelsight.schemas.data_options import SimulateOptions
from voxelsight.schemas.steps import Artifact
from voxelsight_data.dataset import Array, Dataset
from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_data.simulation.subject import simulate

REDDISH = 20  # images
OFFSET = 3.0  # standard deviations of a voxel's responses


@dataclass(frozen=True)
class Shown:
    """Trials, each with the image that it saw."""

    responses: Array  # (trials, voxels)
    images: Array  # (trials, side, side, 3) uint8

    def __getitem__(self, rows: Array | slice) -> "Shown":
        return Shown(self.responses[rows], self.images[rows])

    def reddest(self) -> "Shown":
        red, green, blue = self.images.mean((1, 2)).T
        return self[np.argsort((green + blue) / 2 - red)[:REDDISH]]

    def shifted(self, offset: Array) -> "Shown":
        return replace(self, responses=self.responses + offset)


def simulated(seed: int, voxels: int = 600, train: int = 600) -> tuple[Shown, Shown]:
    """A simulated subject's training trials, and 300 others."""
    images, categories = draw_stimuli(train + 300, 32, np.random.default_rng(seed))
    options = SimulateOptions(train_stimuli=train, test_stimuli=300, test_repeats=1, voxels=voxels)
    subject = simulate(images, categories, options, seed)
    every = Shown(subject.responses, images[subject.trials.stimulus])
    return every[:train], every[train:]


def _subjects(direct: Direct) -> Iterator[tuple[str, Shown, Shown]]:
    for seed in range(3):
        yield f"Simulated subject {seed}, 600 voxels", *simulated(seed)
    if folder := os.environ.get("VOXELSIGHT_TEST_DATA"):
        for day in ("201025", "190923"):
            imported = direct.step(
                "import-dataset",
                {"image_size": 64},
                files=[Path(folder, f"v4/responses_{day}.npy")],
                images=[Path(folder, f"v4/images_{day}.zip")],
            )
            dataset = Dataset.open(imported.path)
            every = Shown(np.array(dataset.responses), dataset.images[dataset.trials.stimulus])
            yield f"Macaque V4 spike counts (not fMRI), {day}", every[:1000], every[1000:]


def _imported(direct: Direct, trials: Shown, new: bool, **columns: Array) -> Artifact:
    file = direct.folder / "trials.npz"
    np.savez(file, allow_pickle=False, responses=trials.responses, images=trials.images, **columns)
    return direct.step("import-dataset", {"new_trials": new}, files=[file])


def _scores(direct: Direct, model: Artifact, test: Shown, **columns: Array) -> str:
    dataset = _imported(direct, test, True, **columns)
    made = direct.step("reconstruct", {"controls": False}, dataset=[dataset], model=[model])
    report = direct.step("report", {"resamples": 200}, dataset=[dataset], reconstructions=[made])
    metrics = json.loads((report.path / "report.json").read_text())["methods"]["ridge"]["metrics"]
    return (
        f"pixel r {metrics['pixel_correlation']['mean']:.2f}, "
        f"judged {metrics['judged_two_way']['mean']:.1%}"
    )


def sessions(folder: Path) -> None:
    direct, rng = Direct(folder), np.random.default_rng(0)
    for title, train, others in _subjects(direct):
        dataset = _imported(direct, train, False, split=np.full(len(train.images), "train"))
        model = direct.step("fit-ridge", {"size": 32}, dataset=[dataset])
        offset = rng.normal(0, train.responses.std(0))
        cases = {
            "ordinary images": others[:100],
            f"ordinary images, offset by {OFFSET:g} SD": others[:100].shifted(OFFSET * offset),
            "reddish images": others.reddest(),
            "reddish images, offset by 1 SD": others.reddest().shifted(offset),
        }
        print(title)
        for case, test in cases.items():
            without = _scores(direct, model, test)
            labelled = _scores(direct, model, test, session=np.full(len(test.images), "new"))
            print(f"  {case}: {without} with no label; {labelled} as a new session", flush=True)
