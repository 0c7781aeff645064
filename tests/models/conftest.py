import json

import numpy as np
import pytest

from tests.conftest import SMALL_SUBJECT, TINY
from voxelsight_data.dataset import Dataset
from voxelsight_models.artifacts import ModelOpener
from voxelsight_models.training.compute import best_compute


@pytest.fixture(scope="session")
def subject(direct):
    return direct.step("simulate", SMALL_SUBJECT)


@pytest.fixture(scope="session")
def shapes(direct):
    return direct.step("draw-images", {"count": 60, "size": 32})


@pytest.fixture(scope="session")
def report(direct, subject, shapes):
    """Every method, at its smallest."""
    return direct.experiment(subject, [shapes], [], TINY)


def read_report(made):
    return json.loads((made.path / "report.json").read_text())


def reconstruct(direct, subject, extra, method, options, preset="quick"):
    """One method's reconstruct job, without a report."""
    return direct.run(
        direct.plan(subject, extra, [method], options, preset).inputs["reconstructions"][0]
    )


def opened(artifact):
    """The model that a step made."""
    return ModelOpener(best_compute())(artifact)


def pictures(made):
    return np.load(made.path / "reconstructions.npy")


def shown(made, subject):
    """The stimuli of a reconstruct job's pictures, in their order."""
    targets = json.loads((made.path / "targets.json").read_text())
    return Dataset.open(subject.path).images[[target["stimulus"] for target in targets]]


def as_npz(path, dataset, **changes):
    trials = dataset.trials
    arrays = {
        "responses": dataset.responses,
        "images": dataset.images,
        "stimulus": trials.stimulus,
        "split": trials.split,
        "category": trials.category,
    }
    np.savez(path, **arrays | changes)
    return path
