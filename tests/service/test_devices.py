"""What workers prove about their devices, and the default preset that follows from it."""

import json
import os
import signal

import psutil
import pytest
import torch
from alembic import command, config
from sqlalchemy import text

from benchmarks.servers import Service, until
from tests.service.conftest import ENDLESS, TINY_FLAGS
from voxelsight import Client, VoxelsightError, cards
from voxelsight.cards import GPU_REQUIRED, Card, visible_cards
from voxelsight_models.training import devices
from voxelsight_store.db import database
from voxelsight_store.jobs import default_preset, workers
from voxelsight_store.jobs.workers import Device
from voxelsight_store.settings import Settings
from voxelsight_store.store import Store
from voxelsight_worker import proof

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU would pass the proof")

A100 = "0, NVIDIA A100, 535.104.05, 8.0"
V100 = "0, Tesla V100, 580.65.06, 7.0"
H100 = "1, NVIDIA H100, 580.65.06, 9.0"
GPU = Device("gpu", "NVIDIA H100")
# In the proof's process alone, card 1 computes. It waits for a file, so a test can hold it back.
WORKING_CARD = """
import os, sys, time
if "voxelsight_worker.proof" in sys.orig_argv and os.environ["CUDA_VISIBLE_DEVICES"] == "1":
    import torch
    from voxelsight_models.training import devices

    while os.path.exists(os.path.join(os.path.dirname(__file__), "hold")):
        time.sleep(0.05)
    kernels = devices._kernels
    devices._kernels = lambda device: kernels(devices.CPU)
    torch.cuda.is_available = lambda: True
    torch.cuda.get_device_name = lambda device: "NVIDIA H100"
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives the machine an `nvidia-smi` that lists those cards."""
    folder = tmp_path / "machine"
    folder.mkdir()
    for name in ("PATH", "PYTHONPATH"):
        monkeypatch.setenv(name, str(folder), prepend=os.pathsep)
    for name in ("CUDA_VISIBLE_DEVICES", "VOXELSIGHT_PRESET"):
        monkeypatch.delenv(name, raising=False)

    def install(*rows, script=None, startup=WORKING_CARD):
        listing = "\n".join(f"echo '{row}'" for row in rows)
        (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script or listing}\n")
        (folder / "nvidia-smi").chmod(0o755)
        (folder / "sitecustomize.py").write_text(startup)
        return folder

    return install


def listed(service, field):
    return [worker[field] for worker in service.http.get("/v1/workers").json()]


def test_run_picks_quick_and_says_why_when_the_card_is_unusable(machine, subject_file, tmp_path):
    machine("0, NVIDIA A100, 470.82.01, 8.0")
    local = Service(tmp_path / "home")
    flags = [flag for flag in TINY_FLAGS if "--set=size" not in flag]
    run = ["run", subject_file, "--method=ridge", *flags]
    try:
        chosen = local.command(*run, "--out", tmp_path / "out")
        ridge = json.loads(local.command("models", "show", "ridge", "--json").stdout)
        asked = local.command(*run, "--preset=standard", "--dry-run")
        table = local.command("workers").stdout
    finally:
        local.command("stop")
    assert chosen.returncode == 0, chosen.stderr
    assert "The preset is quick. No worker has a GPU that works." in chosen.stderr
    assert chosen.stderr.count("cannot use the NVIDIA A100") == 1
    assert "NVIDIA driver 525 or later" in chosen.stderr
    assert ridge["options"]["size"] == 64
    assert "The preset is" not in asked.stderr
    assert "Warning: a worker computes on the CPU" in asked.stderr
    assert "cannot use the NVIDIA A100" in table


def test_python_hears_when_a_job_for_a_gpu_lands_on_a_cpu_and_why_quick_follows(
    machine, tmp_path, capsys
):
    machine(V100)
    with Service(tmp_path / "home", 0) as service:
        client = Client(service.url, service.token)
        shapes = client.submit("draw-images", options={"count": 8, "size": 32})
        job = client.generator(shapes, options=ENDLESS, preset="standard")
        assert capsys.readouterr().err == ""
        service.add_worker()

        def heard():
            client._steps(job)
            return capsys.readouterr().err

        said = until(heard)
        assert "cannot use the Tesla V100" in said
        assert "`standard` can take hours on a CPU" in said
        logs = until(lambda: [e.data["text"] for e in client.events(job) if e.type == "log"])
        assert "Computing on the CPU. PyTorch" in logs[0]
        client.cancel(job)

        service.client.generator(shapes)  # it shows no progress
        assert capsys.readouterr().err == ""
        for _ in range(2):
            client.generator(shapes)
        assert capsys.readouterr().err.count("The preset is quick. No worker has a GPU") == 1


def test_a_request_at_the_start_waits_for_proofs_and_a_bad_card_loses_its_worker(machine, tmp_path):
    machine(V100, H100)
    with Service(tmp_path / "home") as service:
        assert service.http.get("/v1/preset").json() == {
            "preset": "standard",
            "reason": "Training runs on a GPU (NVIDIA H100).",
        }
        trainers = [w for w in service.http.get("/v1/workers").json() if w["queues"] == ["long"]]
        assert [worker["proof"] for worker in trainers] == ["gpu"]
        assert "cannot use the Tesla V100" in service.log.read_text()


def test_one_worker_stays_on_the_cpu_when_every_card_is_bad(machine, tmp_path):
    machine(V100, V100.replace("0", "2", 1))
    with Service(tmp_path / "home") as service:
        default = service.http.get("/v1/preset").json()
        assert default["preset"] == "quick"
        assert "cannot use the Tesla V100" in default["reason"]
        assert listed(service, "queues").count(["long"]) == 1


def test_an_api_without_workers_of_its_own_learns_the_preset_from_one(machine, tmp_path):
    hold = machine(H100) / "hold"
    hold.touch()
    with Service(tmp_path / "home", 0) as service:
        client = service.client
        assert client.request("GET", "/v1/preset")["preset"] == "quick"
        shapes = client.submit("draw-images", options={"count": 20, "size": 32})
        worker = service.add_worker(CUDA_VISIBLE_DEVICES="1")
        until(lambda: listed(service, "proof") == ["pending"])
        assert client.job(shapes).state == "queued"
        hold.unlink()
        generator = client.submit("train-generator", {"images": shapes}, {"steps": 1})
        assert generator.options["size"] == 128
        # The card was pretended to the proof alone, so to the job's runner it has since broken.
        with pytest.raises(VoxelsightError, match="worked when this worker started"):
            client.wait(generator)
        worker.terminate()
        worker.wait()
        assert listed(service, "id") == []
        assert client.request("GET", "/v1/preset")["preset"] == "standard"


def test_a_worker_that_is_stopped_during_its_proof_leaves_nothing(machine, tmp_path):
    (machine(H100) / "hold").touch()
    with Service(tmp_path / "home", 0) as service:
        worker = service.add_worker(CUDA_VISIBLE_DEVICES="1")
        until(lambda: listed(service, "proof") == ["pending"])
        (child,) = psutil.Process(worker.pid).children()
        worker.send_signal(signal.SIGTERM)
        assert worker.wait() == 0
        until(lambda: not child.is_running() or child.status() == "zombie")
        assert listed(service, "id") == []


@pytest.mark.parametrize(
    ("startup", "said"),
    [("import os; os.abort()", "crashed"), ("import time; time.sleep(60)", "gave no answer")],
)
def test_a_proof_that_crashes_or_hangs_leaves_the_cpu(machine, monkeypatch, startup, said):
    machine(A100, startup=startup)
    monkeypatch.setattr(proof, "PROOF_SECONDS", proof.REPORT_SECONDS)
    device = proof.prove(lambda: None)
    assert device.proof == "cpu"
    assert said in device.problem


def test_a_machine_with_no_card_starts_no_proof(machine, monkeypatch):
    machine(A100, startup="import os; os.abort()")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert proof.prove(lambda: None) == Device("cpu")


def test_standard_needs_a_gpu_under_every_training_worker(store):
    workers.announce(store, "imports", Device("cpu"), ["short"], None)
    workers.announce(store, "node1", Device("pending"), ["long"], None)
    assert not default_preset.is_known(store, 0)
    workers.announce(store, "node1", GPU, ["long"], None)
    assert default_preset.is_known(store, 1)
    assert not default_preset.is_known(store, 2)
    assert default_preset.choose(store).preset == "standard"
    workers.announce(store, "login", Device("cpu"), ["short", "long"], None)
    assert default_preset.choose(store).preset == "quick"
    assert "could land on login" in default_preset.choose(store).reason
    workers.withdraw(store, "login")
    assert default_preset.choose(store).preset == "standard"
    store.settings.preset = "paper"
    assert default_preset.is_known(store, 2)
    assert default_preset.choose(store).preset == "paper"


def test_a_device_that_the_first_release_recorded_is_no_proof(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("VOXELSIGHT_HOME", str(tmp_path))
    engine, alembic = database.connect(Settings(**backend)), config.Config()
    alembic.set_main_option("script_location", "voxelsight_migrations:")
    with engine.begin() as connection:
        alembic.attributes["connection"] = connection
        command.upgrade(alembic, "0001")
        connection.execute(text("INSERT INTO workers VALUES ('w', 'V100', '[\"long\"]', NULL, 1)"))
    engine.dispose()
    store = Store(Settings(**backend))
    assert "No worker has shown" in default_preset.choose(store).reason
    workers.announce(store, "w", GPU, ["long"], None)
    assert default_preset.choose(store).preset == "standard"
    store.engine.dispose()


def test_cards_are_listed_by_old_drivers_too_and_never_by_a_failing_one(machine, monkeypatch):
    machine(script='case "$1" in *compute_cap) exit 2;; esac; echo "0, Tesla K80, 470.82.01"')
    assert visible_cards() == [Card("0", "Tesla K80", 470)]
    machine(script="echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    assert visible_cards() == []
    machine(A100, H100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,GPU-5b")
    assert [card.id for card in visible_cards()] == ["1", "GPU-5b"]
    assert visible_cards()[0] == Card("1", "NVIDIA H100", 580, (9, 0))


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("echo 'NVML: Driver/library version mismatch'; exit 18", "version mismatch"),
        (r"printf '\377\376 rubbish\n12, \n'", "rubbish"),
        ("exec sleep 60", "gave no answer in 2 seconds"),
    ],
)
def test_a_faulty_driver_is_not_taken_for_a_machine_with_no_card(
    machine, monkeypatch, script, said
):
    machine(script=script)
    monkeypatch.setattr(cards, "QUERY_SECONDS", 2)
    assert proof._may_have_gpu()
    assert said in devices.prove_device.__wrapped__().problem
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert devices.prove_device.__wrapped__().problem is None


def test_a_driver_that_finds_no_card_is_no_problem(machine):
    machine(script="echo 'No devices were found'; exit 6")
    assert devices.prove_device.__wrapped__().problem is None


@pytest.mark.parametrize(
    ("cuda", "card", "said", "unsaid"),
    [
        ("13.0", (535, (8, 0)), ["driver 535 is too old", "driver 580 or later", "cu126"], "cu130"),
        ("13.0", (535, (7, 0)), ["driver 535 is too old", "cu126"], "580"),
        ("13.0", (580, (7, 0)), ["no kernels for compute capability 7.0", "cu126"], "driver"),
        ("13.0", (570, (12, 0)), ["driver 580 or later"], "cu126"),
        ("12.6", (580, (12, 0)), ["no kernels for compute capability 12.0", "cu130"], "cu126"),
        ("13.0", (470, (3, 7)), ["No build that we know of"], "Install"),
        ("13.0", (580, (9, 0)), ["no other program fills"], "Install"),
        (None, (580, (9, 0)), ["built without CUDA", "cu130"], "driver"),
    ],
)
def test_the_remedy_suits_the_card_and_its_driver(monkeypatch, cuda, card, said, unsaid):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch, "__version__", "2.14.1")
    explanation = devices.explain(Card("0", "card", *card), "CUDA error")
    assert all(words in explanation for words in said), explanation
    assert unsaid not in explanation


def no_kernel(device):
    raise torch.AcceleratorError("CUDA error: no kernel image is available for execution")


@pytest.mark.parametrize(
    ("kernels", "said"),
    [
        (no_kernel, "no kernels for compute capability 7.0"),
        (lambda device: torch.tensor(device.type == "cuda"), "a wrong answer"),
    ],
)
def test_a_card_that_pytorch_calls_available_must_still_compute(monkeypatch, kernels, said):
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    monkeypatch.setattr(devices, "_kernels", kernels)
    uncached = devices.prove_device.__wrapped__
    assert uncached().device == devices.CPU
    assert said in uncached().problem
    monkeypatch.setenv(GPU_REQUIRED, "1")
    with pytest.raises(VoxelsightError, match=said):
        uncached()


def test_a_convolution_that_rounds_differently_is_no_wrong_answer(monkeypatch):
    exact, convolve = devices._kernels(devices.CPU), devices.functional.conv2d
    monkeypatch.setattr(devices.functional, "conv2d", lambda *given: convolve(*given) + 1e-4)
    assert torch.equal(devices._kernels(devices.CPU), exact)
