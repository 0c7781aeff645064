import numpy as np
import pytest

from benchmarks.flips import GENERATOR
from tests.conftest import SMALL_SUBJECT, TINY
from voxelsight.schemas.data_options import SimulateOptions
from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_data.simulation.subject import simulate
from voxelsight_store.settings import Settings
from voxelsight_store.store import Store

TINY_FLAGS = [f"--set={name}={value}" for name, value in TINY.items()]
# Trains for hours, unless it is stopped.
ENDLESS = GENERATOR | {"steps": 10**6}


def write_subject(path, subject=0):
    options = SimulateOptions(**SMALL_SUBJECT, subject=subject)
    dataset = simulate(*draw_stimuli(92, 32, np.random.default_rng(0)), options, 0)
    rois = {
        f"roi_{name}": np.isin(np.arange(140), columns)
        for name, columns in dataset.voxels.rois.items()
    }
    np.savez(
        path,
        responses=dataset.responses,
        images=dataset.images,
        stimulus=dataset.trials.stimulus,
        split=dataset.trials.split,
        **rois,
    )
    return path


@pytest.fixture(scope="session")
def subject_file(tmp_path_factory):
    return write_subject(tmp_path_factory.mktemp("files") / "subject.npz")


@pytest.fixture
def store(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("VOXELSIGHT_HOME", str(tmp_path))
    opened = Store(Settings(**backend))
    yield opened
    opened.engine.dispose()
