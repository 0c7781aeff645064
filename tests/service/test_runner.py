"""Jobs in a real runner process: broken fast paths, a full GPU, and what a job leaves behind."""

import sys
from pathlib import Path

import psutil
import pytest
import torch

from benchmarks.seeded import add_seeded
from tests.conftest import SMALL_SUBJECT
from tests.service.conftest import ENDLESS
from voxelsight.cards import GPU_REQUIRED
from voxelsight.schemas.resources import JobRequest
from voxelsight_models.training.optimiser_step import COMPILER, GRAPH
from voxelsight_store.jobs.requests import plan_request
from voxelsight_store.jobs.submission import submit
from voxelsight_store.jobs.views import Jobs
from voxelsight_store.settings import Settings
from voxelsight_store.store import Store
from voxelsight_worker import process
from voxelsight_worker.supervisor import Supervisor


class Worker:
    def __init__(self, folder):
        self.store = Store(Settings())
        self.jobs, self.supervisor = Jobs(self.store, "default"), Supervisor(self.store, folder)

    def run(self, kind, options, seed=0, **inputs):
        request = JobRequest(kind=kind, options=options, inputs=inputs, preset="quick", seed=seed)
        job = submit(self.store, "default", plan_request(self.store, "default", request)).id
        self.supervisor.handle(job)
        return self.jobs.get(job)

    def log(self, job):
        events, _ = self.jobs.events(job.id, 0)
        return "\n".join(event.data["text"] for event in events if event.type == "log")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.supervisor.runner.kill()
        self.store.engine.dispose()


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("VOXELSIGHT_HOME", str(tmp_path))


def break_runners(patch, fault):
    """They get a pretend GPU, with this fault."""

    def command(_, descriptor):
        return [sys.executable, "-m", "tests.models.faults", fault, descriptor]

    patch.chdir(Path(__file__).parents[2])
    patch.setattr(process, "server_command", command)


@pytest.mark.parametrize(
    ("fault", "path", "reason"),
    [
        ("capture_raises", GRAPH, "not permitted when stream is capturing"),
        ("compiler_raises", COMPILER, "Failed to find C compiler"),
        ("capture_spoils_the_process", "fast paths", "illegal memory access"),
        ("capture_kills_the_process", "fast paths", "its runner was killed"),
        ("cublas_is_full", GRAPH, "ran out of memory"),
    ],
)
def test_a_job_succeeds_without_a_broken_fast_path_and_says_so(
    tmp_path, monkeypatch, fault, path, reason
):
    break_runners(monkeypatch, fault)
    with Worker(tmp_path) as worker:
        images = worker.run("draw-images", {"count": 8, "size": 32})
        first = worker.supervisor.runner.process
        job = worker.run("train-generator", ENDLESS | {"steps": 6}, images=[images.id])
        assert first.poll() is not None, "the next job would meet what the fault left"
        assert job.state == "succeeded", job.error
        assert len(job.summary["curves"]["loss"]) == 6
        assert list(job.summary["fallbacks"]) == [path]
        assert reason in job.summary["fallbacks"][path]
        assert f"Going on without {path}" in worker.log(job)
        assert "fallbacks" not in worker.run("draw-images", {"count": 2, "size": 32}).summary


@pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU would pass the proof")
def test_a_runner_that_lost_its_card_fails_the_job_and_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv(GPU_REQUIRED, "1")
    with Worker(tmp_path) as worker:
        images = worker.run("draw-images", {"count": 8, "size": 32})
        first = worker.supervisor.runner.process
        job = worker.run("train-generator", ENDLESS, images=[images.id])
        assert "worked when this worker started" in job.error.message
        assert first.poll() is not None


def test_a_bank_is_built_without_a_broken_triton_kernel_and_says_so(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    add_seeded("biggan")
    break_runners(monkeypatch, "kernel_raises")
    with Worker(tmp_path) as worker:
        dataset = [worker.run("simulate", SMALL_SUBJECT).id]
        encoder = [worker.run("fit-encoder", {"input_size": 32}, dataset=dataset).id]
        options = {"prior": "biggan", "candidates": 2}
        job = worker.run("build-bank", options, dataset=dataset, encoder=encoder)
        assert job.state == "succeeded", job.error
        reason = "RuntimeError: Failed to find C compiler"
        assert job.summary["fallbacks"] == {"BigGAN's Triton kernel": reason}
        assert reason in worker.log(job)


def test_memory_after_ten_trainings_is_within_a_tenth_of_that_after_the_first(tmp_path):
    resident = []
    with Worker(tmp_path) as worker:
        images = worker.run("draw-images", {"count": 300, "size": 64})  # 54 MiB of cached features
        runner = psutil.Process(worker.supervisor.runner.process.pid)
        for seed in range(10):
            options = ENDLESS | {"size": 64, "steps": 2}
            job = worker.run("train-generator", options, seed, images=[images.id])
            assert job.state == "succeeded", job.error
            worker.run("draw-images", {"count": 2}, seed)  # it starts once the runner has tidied up
            resident.append(runner.memory_info().rss)
    print("MiB after each training:", [size >> 20 for size in resident])
    assert resident[-1] < 1.1 * resident[0]


@pytest.mark.parametrize(("memory", "state"), [(2**20, "failed"), (2**50, "queued")])
def test_a_runner_that_is_killed_with_most_of_the_memory_is_not_tried_again(
    tmp_path, monkeypatch, memory, state
):
    monkeypatch.setattr(process, "host_memory", lambda: memory)
    read = process.Runner._read

    def kill_once_it_has_begun(runner, timeout):
        if message := read(runner, timeout):
            runner.process.kill()
        return message

    monkeypatch.setattr(process.Runner, "_read", kill_once_it_has_begun)
    with Worker(tmp_path) as worker:
        job = worker.run("simulate", {})
    assert (job.state, job.attempt) == (state, 1)
    assert ("GiB of memory, and the machine has" in job.message) == (state == "failed")
