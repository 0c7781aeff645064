"""What can be checked of the GPU's code without one."""

from collections import defaultdict

import pytest
import torch

from benchmarks.direct import Direct
from benchmarks.seeded import add_seeded
from tests.conftest import TINY
from tests.models.conftest import read_report
from tests.models.pretend_gpu import pretend_gpu
from voxelsight.presets import settle
from voxelsight.schemas.options import Schedule
from voxelsight_models import weights
from voxelsight_models.compute import best_compute
from voxelsight_models.priors import biggan
from voxelsight_models.stepping import Stepper, Training

GIB = 2**30
SHORT = TINY | {"steps": 6, "hybrid.steps": 2, "refine_steps": 1, "keep": 2}
OTHERWISE = {
    "prior": "generator",
    "source": "classifier",
    "aperture": True,
    "decoder.model": "ridge",
}
ETECRM = {
    "encoder.model": "etecrm",
    "encoder.steps": 60,
    "encoder.batch": 32,
    "validation": list(range(50, 80)),
}


@pytest.fixture
def fresh(subject, shapes, tmp_path):
    direct = Direct(tmp_path)
    direct.made = {subject.id: subject, shapes.id: shapes}
    return direct


@pytest.mark.parametrize(
    ("memory", "options"),
    [(80 * GIB, SHORT), (0, SHORT | OTHERWISE | ETECRM)],
    ids=["with room to spare", "with no room for data"],
)
def test_every_method_keeps_its_devices_apart_and_its_graphs_off_the_host(
    fresh, subject, shapes, monkeypatch, memory, options
):
    with pretend_gpu(monkeypatch, True, memory) as gpu:
        report = read_report(fresh.experiment(subject, [shapes], [], options))
    assert (report["versions"]["device"], len(report["methods"])) == ("a pretend GPU", 4)
    assert gpu.graphs == 3


def test_a_small_gpu_without_bf16_trains_in_scaled_fp16(fresh, shapes, monkeypatch):
    options = settle("quick", SHORT | {"batch": 2, "extra_images": 4})["generator"].model_dump()
    with pretend_gpu(monkeypatch, False, 8 * GIB) as gpu:
        assert (best_compute().dtype, best_compute().batch(128)) == (torch.float16, 64)
        curves = fresh.step("train-generator", options, images=[shapes]).summary["curves"]
    assert (gpu.graphs, len(curves["loss"])) == (1, 6)


def test_the_pretence_notices_both_mistakes(monkeypatch):
    with pretend_gpu(monkeypatch, True, GIB):
        there = torch.ones(2).to(best_compute().device)
        with pytest.raises(AssertionError, match="mixes devices"):
            there + torch.ones(2)
        with (
            pytest.raises(AssertionError, match="inside a CUDA graph"),
            torch.cuda.graph(None, None),
        ):
            float(there.sum())


@pytest.mark.parametrize(("steps", "compiled"), [(45, 0), (10**7, 1)])
def test_only_a_long_training_is_compiled(monkeypatch, steps, compiled):
    calls = []
    monkeypatch.setattr(torch, "compile", lambda losses, **_: calls.append(losses) or losses)
    with pretend_gpu(monkeypatch, True, GIB) as gpu:
        model = best_compute().place(torch.nn.Linear(4, 1))
        training = Training(
            "line",
            model,
            lambda x: {"loss": model(x).square().mean()},
            [torch.randn(8, 4)],
            Schedule(steps=steps),
        )
        stepper = Stepper(training, best_compute(), 0)
        for step in range(45):
            stepper(step)
    assert (len(calls), gpu.graphs) == (compiled, 1 + compiled)


def test_biggan_falls_back_to_fp32_where_its_kernel_cannot_run(monkeypatch, caplog):
    def no_compiler(self, codes):
        if self.dtype == torch.float16:
            raise RuntimeError("Failed to find C compiler")
        return forward(self, codes)

    add_seeded("biggan")
    forward = biggan.FastBigGan.forward
    monkeypatch.setattr(biggan.FastBigGan, "forward", no_compiler)
    with pretend_gpu(monkeypatch, True, GIB):
        assert biggan.load_biggan.__wrapped__(best_compute()).dtype == torch.float32
    assert "Failed to find C compiler" in caplog.text


def test_biggans_kernel_compiles_within_a_consumer_gpus_shared_memory(monkeypatch, tmp_path):
    triton = pytest.importorskip("triton")
    from voxelsight_models.priors import kernel

    convolve, variants = kernel._convolve, {}

    def note(*arguments, num_warps, num_stages, **constants):
        types = {torch.half: "*fp16", torch.float: "*fp32", None: "i32"}
        given = dict(zip(convolve.arg_names, arguments, strict=False))
        constants |= {name: None for name, value in given.items() if value is None}
        signature = {name: types[getattr(value, "dtype", None)] for name, value in given.items()}
        signature |= dict.fromkeys(constants, "constexpr")
        aligned = {
            (i,): [["tt.divisibility", 16]] for i, v in enumerate(arguments) if v is not None
        }
        source = triton.compiler.ASTSource(convolve, signature, constants, aligned)
        variants[repr(constants)] = source, {"num_warps": num_warps, "num_stages": num_stages}

    def fused(conv, x, before=None, after=None, skip=None):
        return kernel.fused_conv(x, conv.taps, conv.bias, conv.kernel, before, after, skip).zero_()

    add_seeded("biggan")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernel, "_convolve", defaultdict(lambda: note))
    monkeypatch.setattr(biggan.FusedConv, "forward", fused)
    monkeypatch.setattr(biggan.Attention, "forward", lambda _, x: x)  # slow in a CPU's fp16
    biggan.FastBigGan(weights.load("biggan"), torch.device("cpu"), torch.half)(torch.zeros(1, 129))
    assert len(variants) > 10
    for source, options in variants.values():
        target = triton.backends.compiler.GPUTarget("cuda", 86, 32)
        assert triton.compile(source, target, options).metadata.shared <= 99 * 1024
