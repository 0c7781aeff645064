"""A home that a release made must open, whole, with today's code."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.crowd import store_of
from benchmarks.servers import Service, until
from tests.conftest import TINY
from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.resources import Job
from voxelsight_store.blobs.verification import verify

ROOT = Path(__file__).parents[2]
# The commit that fixed each release's formats.
RELEASES = {"0.1.0": "09a04ad626c911fb9c059ab365191a3679254fc1"}
PACKAGES = ("client", "api", "worker", "models", "data", "store", "migrations")
EXPORT = """
import sys
from pathlib import Path
from benchmarks.servers import Service

folder, *models = sys.argv[1:]
with Service(Path(folder, "home"), 0) as service:
    for model in models:
        service.client.export_model(model, Path(folder, f"{model}.tar"))
"""


def run_release(commit, folder, *arguments):
    """The repository holds no weights, so the release's own code makes the models."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is no clone, so the releases' code is not at hand")
    (code := folder / "code").mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=code, check=True)
    env = os.environ | {"PYTHONPATH": os.pathsep.join(str(code / name) for name in PACKAGES)}
    subprocess.run([sys.executable, *arguments], cwd=code, env=env, check=True)
    return code


def make_home(commit, folder):
    code = run_release(commit, folder, "-m", "tests.stored.make_home", folder)
    made = json.loads((folder / "made.json").read_text())
    assert Path(made["by"]).is_relative_to(code)
    jobs = [Job(**job) for job in made["jobs"]]
    models = {job.inputs["model"][0] for job in jobs if job.kind == "reconstruct"}
    run_release(commit, folder, "-c", EXPORT, folder, *models)
    return jobs


def pictures(client, job):
    return np.load(io.BytesIO(client.read(client.wait(job), "reconstructions.npy"))).astype(int)


def check_every_file(client, jobs):
    for job in jobs:
        assert job.summary.items() <= client.job(job.id).summary.items()
        step = STEPS[job.kind]
        assert step.options(**job.options).model_dump(exclude_unset=True) == job.options
        assert step.summary(**job.summary).format <= step.format
        assert client.events(job)[-1].data["state"] == "succeeded"
        for name, size in client.request("GET", f"/v1/{job.makes}s/{job.id}/files").items():
            assert len(client.read(job, name)) == size


def check_every_model(client, jobs, folder):
    """As it is stored, and as the release exported it.

    A selection of two stimuli's trials makes each a new job, not a reuse of the stored one.
    """
    ranker = client.result("first").models["bvrm"]
    made = [job for job in jobs if job.kind == "reconstruct"]
    assert {job.summary["method"] for job in made} == {"ridge", "hsgan", "bvrm", "hybrid"}
    for job in made:
        rows = [row for t in json.loads(client.read(job, "targets.json"))[:2] for row in t["rows"]]
        (model,) = job.inputs["model"]
        sources = [model, client.import_model(folder / f"{model}.tar")]
        if model == ranker:
            sources.append("brought")  # which the release imported itself
        for source in sources:
            again = client.submit(
                "reconstruct", job.inputs | {"model": source}, selection={"test": rows}
            )
            assert again.id != job.id
            difference = np.abs(pictures(client, again) - pictures(client, job)[:2])
            assert difference.mean() < 1, job.summary["method"]


@pytest.mark.parametrize("release", RELEASES)
def test_a_releases_home_opens_and_reconstructs(release, tmp_path):
    unfinished, *jobs = make_home(RELEASES[release], tmp_path)
    assert len({job.kind for job in jobs}) == 17
    token = (tmp_path / "home/token").read_text().strip()
    with Service(tmp_path / "home") as service:
        client = service.client
        assert service.token == token
        first_after_restart = until(
            lambda: (
                (job := client.job("unfinished")).message.startswith("training")
                and job.attempt > 1
                and job
            )
        )
        assert first_after_restart.progress >= unfinished.progress
        client.cancel("unfinished")
        check_every_file(client, jobs)
        with store_of(service) as store:
            findings = verify(store)
        assert findings.without_checksum and not findings.problems
        check_every_model(client, jobs, tmp_path)

        generator = next(
            job for job in jobs if job.kind == "train-generator" and "images" in job.inputs
        )
        for dataset in ("simulated", "imported"):
            built = client.experiment(
                dataset,
                ["images", "drawn"],
                methods=["hsgan"],
                options=TINY,
                generator=generator.id,
                seed=1,
            )
            assert client.result(built).images["hsgan"].shape == (12, 32, 32, 3)
        for job in (job for job in jobs if job.kind in ("report", "compare")):
            assert (
                client.wait(client.submit(job.kind, job.inputs, job.options, seed=1)).id != job.id
            )
