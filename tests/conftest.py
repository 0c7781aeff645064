import os
from pathlib import Path

import pytest

from benchmarks.direct import Direct
from benchmarks.servers import Postgres, Redis, Service, program

# Every network at its smallest, for a few steps.
TINY = {
    "size": 32,
    "input_size": 32,
    "steps": 4,
    "batch": 8,
    "generator.latent": 16,
    "generator.width": 8,
    "decoder.hidden": 32,
    "bank.candidates": 100,
    "report.resamples": 200,
}
SMALL_SUBJECT = {
    "train_stimuli": 80,
    "test_stimuli": 12,
    "test_repeats": 3,
    "voxels": 140,
    "signal": 0.9,
    "size": 32,
}


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """The real ResNets and judge, in a folder where seeded weights can do no harm."""
    from voxelsight_models.pretrained import weights

    folder = tmp_path_factory.mktemp("weights")
    for name in ("resnet18", "resnet50", "dinov2"):
        weights.pull(name)
        (folder / weights.path(name).name).symlink_to(weights.path(name))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VOXELSIGHT_WEIGHTS", str(folder))
        patch.setenv("VOXELSIGHT_OFFLINE", "1")
        patch.setenv("VOXELSIGHT_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("VOXELSIGHT_URL", raising=False)
        patch.delenv("VOXELSIGHT_TOKEN", raising=False)
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("VOXELSIGHT_TEST_DATA"):
        pytest.skip("VOXELSIGHT_TEST_DATA does not name the folder of real recordings")
    return Path(os.environ["VOXELSIGHT_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def direct(tmp_path_factory):
    return Direct(tmp_path_factory.mktemp("direct"))


def needs(*programs):
    if missing := [name for name in programs if not program(name)]:
        pytest.skip(f"{', '.join(missing)} is not installed; .ci/run shows how")


@pytest.fixture(scope="session")
def postgres():
    needs("postgres", "redis-server")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def backend(request):
    """Settings for each of the two ways to run."""
    if request.param == "sqlite":
        yield {}
    else:
        database = request.getfixturevalue("postgres").new_database()
        with Redis() as redis:
            yield {"database_url": database, "broker_url": redis.url}


@pytest.fixture(scope="session")
def service(tmp_path_factory, own_folders):
    """One service for the tests that leave it as they found it. It has only the real weights."""
    folder = tmp_path_factory.mktemp("service")
    (folder / "weights").mkdir()
    for file in Path(os.environ["VOXELSIGHT_WEIGHTS"]).iterdir():
        if file.is_symlink():
            (folder / "weights" / file.name).symlink_to(file.resolve())
    with Service(folder / "home", weights=folder / "weights") as running:
        yield running
