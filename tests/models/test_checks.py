"""`voxelsight doctor --thorough` and `make gpu-check` notice what is broken."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from benchmarks import gpu_check
from benchmarks.seeded import add_seeded
from tests.conftest import SMALL_SUBJECT, TINY
from tests.models import faults
from tests.models.pretend_gpu import pretend_gpu
from voxelsight.planning.plan_runner import PlanRunner
from voxelsight.planning.presets import resolve_options
from voxelsight.schemas.errors import Stopped
from voxelsight_models import Ridge
from voxelsight_models.checks import numerics, pretrained, suite, timing, training
from voxelsight_models.pretrained import backbones, weights
from voxelsight_models.priors import biggan, layers
from voxelsight_models.storage import load_tensors
from voxelsight_models.training import fallbacks
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.devices import Proof
from voxelsight_store.jobs.workers import Device
from voxelsight_worker import machine

GIB = 2**30


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(timing, "SECONDS", 1e-9)
    monkeypatch.setattr(training, "WARM_UP_STEPS", 3)
    monkeypatch.setattr(
        training, "resolve_options", lambda preset, _: resolve_options(preset, TINY)
    )
    monkeypatch.setattr(Compute, "batch", lambda *_: 4)


def found(name):
    (finding,) = suite.run_checks(name.__eq__)
    return finding


def test_the_doctor_passes_and_then_fails_when_a_fast_path_is_broken(monkeypatch, capsys):
    def forget_the_norms(module):
        for name, child in module.named_children():
            if isinstance(child, torch.nn.BatchNorm2d):
                setattr(module, name, torch.nn.Identity())

    some = {"fp32", "ridge solver", "ssim", "frozen features", "training", "weights dinov2"}
    monkeypatch.setattr(machine, "run_checks", lambda: suite.run_checks(some.__contains__))
    assert machine.main("True", "thorough") == 0
    said = json.loads(capsys.readouterr().out)
    assert all(said[name].startswith("ok: ") for name in some)

    some = {"fp32", "frozen features"}
    monkeypatch.setattr(backbones, "_fold_batch_norms", forget_the_norms)
    monkeypatch.setattr(numerics, "resnet", backbones.resnet.__wrapped__)
    assert machine.main("True", "thorough") == 1
    assert json.loads(capsys.readouterr().out)["checks"] == "FAILED: frozen features"


def test_the_doctor_keeps_its_findings_when_a_check_leaves_cuda_unusable(monkeypatch, capsys):
    illegal = faults.raising("CUDA error: an illegal memory access was encountered")
    monkeypatch.setattr(numerics, "check_fp32", illegal)
    monkeypatch.setattr(torch.cuda, "empty_cache", illegal)
    assert machine.main("True", "thorough") == 1
    said = json.loads(capsys.readouterr().out)
    assert said["checks"] == "FAILED: fp32, later checks"
    assert "`fp32` left CUDA unusable" in said["later checks"]


def test_the_doctor_says_why_a_card_goes_unused(monkeypatch):
    unusable = Proof(torch.device("cpu"), "CPU", "It has no kernels.")
    monkeypatch.setattr(machine, "prove_device", lambda: unusable)
    said, healthy = machine.doctor()
    assert (said["gpu"], healthy) == ("It has no kernels.", False)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("cuda graph", faults.capture_raises),
        ("cuda graph", faults.replay_does_nothing),
        ("torch.compile", faults.compiler_raises),
        ("torch.compile", faults.compiler_gives_wrong_gradients),
    ],
)
def test_a_broken_way_to_train_fails_its_check(monkeypatch, name, fault):
    monkeypatch.setattr(torch, "compile", lambda losses, **_: losses)
    with pretend_gpu(monkeypatch, True, GIB):
        assert found(name).verdict == "ok"
        fault(monkeypatch)
        assert str(found(name)).startswith("FAILED: went on without")


@pytest.mark.parametrize("name", ["fp32", "ridge solver", "ssim", "training", "weights resnet18"])
def test_the_checks_keep_their_devices_apart(monkeypatch, name):
    with pretend_gpu(monkeypatch, True, GIB):
        assert str(found(name)).startswith("ok: ")


def test_convolutions_in_tf32_fail_the_check_of_fp32(monkeypatch):
    def rounded(maps, kernels):  # fp16 has TF32's ten bits
        return conv2d(maps.half().float() if maps.dtype == torch.float32 else maps, kernels)

    conv2d = numerics.F.conv2d
    monkeypatch.setattr(numerics.F, "conv2d", rounded)
    assert str(found("fp32")).startswith("FAILED: a convolution is off")


def test_a_broken_biggan_layer_fails_its_check(monkeypatch):
    add_seeded("biggan")
    monkeypatch.setattr(layers, "_activate", lambda x, *_, **__: x.relu())
    finding = found("biggan")
    assert finding.verdict == "FAILED"
    assert "BigGAN with folded norms fails: its pictures differ" in finding.text


def test_a_biggan_whose_pictures_are_not_of_their_classes_fails(monkeypatch):
    def classify(network, pictures):
        codes = biggan.sample_codes(len(pictures), range(1000), torch.Generator().manual_seed(0))
        return torch.nn.functional.one_hot(codes[:, -1].long(), 1000).float().to(pictures.device)

    add_seeded("biggan")
    monkeypatch.setattr(pretrained, "CLASSIFIED", 4)
    assert str(found("weights biggan")).startswith("FAILED: only 0 of 4 pictures")
    monkeypatch.setattr(backbones.ResNet, "classify", classify)
    assert str(found("weights biggan")).startswith("ok: 4 of 4 pictures")


def test_weights_that_are_all_zero_fail_their_check(monkeypatch):
    add_seeded("alexnet")
    assert found("weights alexnet").verdict == "ok"
    monkeypatch.setattr(weights, "load_file", lambda file: zeroed(load_file(file)))
    assert str(found("weights alexnet")).startswith("FAILED: it cannot tell")


def zeroed(state):
    return {name: torch.zeros_like(value) for name, value in state.items()}


def test_a_method_whose_pictures_are_of_other_trials_fails_its_check(monkeypatch):
    def shifted(method, targets, monitor):
        made = reconstruct(method, targets, monitor)
        return replace(made, pictures=made.pictures.roll(1, 0))

    assert found("method ridge").verdict == "ok"
    reconstruct = Ridge.draw
    monkeypatch.setattr(Ridge, "draw", shifted)
    assert str(found("method ridge")).startswith("FAILED: judged two-way is")


def test_a_paused_plan_goes_on_to_the_same_model(tmp_path):
    def generator(runner):
        subject = runner.step("simulate", SMALL_SUBJECT)
        options = resolve_options("quick", TINY | {"steps": 6})["generator"].model_dump()
        return load_tensors(runner.step("train-generator", options, dataset=[subject]).path)

    def stopping():
        return len(asked) > 3 or asked.append(True)

    asked = []
    with pytest.raises(Stopped):
        generator(PlanRunner(tmp_path / "paused", stopping))
    assert list(tmp_path.glob("paused/*.checkpoints/generator.pt"))
    resumed, unbroken = (generator(PlanRunner(tmp_path / name)) for name in ("paused", "unbroken"))
    assert all(torch.equal(resumed[name], unbroken[name]) for name in unbroken)


def test_gpu_check_fails_without_a_gpu_and_says_why(monkeypatch, capsys):
    monkeypatch.setattr(gpu_check, "prove", lambda _: Device("cpu", problem="The driver is old."))
    assert gpu_check.main([]) == gpu_check.FAILED
    assert capsys.readouterr().out == "The driver is old.\n"


def test_gpu_check_fails_a_part_that_fell_back_or_overran(monkeypatch, tmp_path):
    def falls_back(folder):
        fallbacks.fall_back("a kernel", "it is broken")
        return gpu_check.PASSED

    monkeypatch.setitem(gpu_check.PARTS, "biggan", falls_back)
    assert gpu_check.run_here("biggan", tmp_path) == gpu_check.FAILED
    monkeypatch.setattr(gpu_check, "LIMIT_SECONDS", 0)
    assert gpu_check.run_apart("checks", tmp_path) == gpu_check.FAILED
