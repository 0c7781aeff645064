"""What can be checked of the GPU's code without one."""

from collections import defaultdict

import pytest
import torch

from benchmarks.direct import Direct
from benchmarks.seeded import add_seeded
from tests.conftest import TINY
from tests.models.conftest import read_report
from tests.models.pretend_gpu import CPU, pretend_gpu
from voxelsight.planning.presets import resolve_options
from voxelsight.schemas.options import Schedule
from voxelsight_models.encoding import ridge
from voxelsight_models.pretrained import weights
from voxelsight_models.priors import biggan
from voxelsight_models.storage import load_tensors
from voxelsight_models.training import compute
from voxelsight_models.training.compute import best_compute
from voxelsight_models.training.devices import Proof
from voxelsight_models.training.fallbacks import Watch, watching
from voxelsight_models.training.optimiser_step import COMPILER, GRAPH, Stepper, Training

GIB = 2**30
SHORT = TINY | {"steps": 6, "hybrid.steps": 2, "inversion.steps": 2, "refine_steps": 1, "keep": 2}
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
    with pretend_gpu(monkeypatch, True, memory) as gpu, watching(Watch()) as watch:
        report = read_report(fresh.experiment(subject, [shapes], [], options))
    assert (report["versions"]["device"], len(report["methods"])) == ("a pretend GPU", 5)
    assert (gpu.graphs, watch.fallbacks) == (2, {})


def test_a_small_gpu_without_bf16_trains_in_scaled_fp16(fresh, shapes, monkeypatch):
    options = resolve_options("quick", SHORT | {"batch": 2, "extra_images": 4})[
        "generator"
    ].model_dump()
    with pretend_gpu(monkeypatch, False, 8 * GIB) as gpu, watching(Watch()) as watch:
        assert (best_compute().dtype, best_compute().batch(128)) == (torch.float16, 64)
        curves = fresh.step("train-generator", options, images=[shapes]).summary.curves
    assert (gpu.graphs, len(curves["loss"]), watch.fallbacks) == (1, 6, {})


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
    assert stepper.path == (COMPILER if compiled else GRAPH)


@pytest.mark.parametrize(("recent", "triton"), [(True, True), (False, False)], ids=["8.6", "7.5"])
def test_the_triton_kernel_is_for_cards_from_capability_8(monkeypatch, recent, triton):
    with pretend_gpu(monkeypatch, recent, GIB):
        fastest = biggan.variants(best_compute())[0]
    assert (fastest.dtype, fastest.triton) == (torch.float16, triton)


def test_fp32_is_never_tf32_on_a_gpu(monkeypatch):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    cudnn.allow_tf32 = matmul.allow_tf32 = True
    with pretend_gpu(monkeypatch, True, GIB):
        best_compute()
    assert (cudnn.conv.fp32_precision, matmul.fp32_precision) == ("ieee", "ieee")
    assert (cudnn.allow_tf32, matmul.allow_tf32) == (False, False)  # which the compiler reads


def test_a_card_that_fails_its_proof_is_not_chosen(monkeypatch, caplog):
    with pretend_gpu(monkeypatch, True, GIB):
        monkeypatch.setattr(
            compute, "prove_device", lambda: Proof(CPU, "CPU", "It has no kernels.")
        )
        assert torch.cuda.is_available()
        assert not best_compute().cuda
    assert "It has no kernels." in caplog.text


def test_a_full_gpu_fits_the_encoder_in_pieces_of_voxels_to_the_same_result(
    subject, monkeypatch, tmp_path
):
    def counted(fold, responses):
        pieces.add(responses.shape[1])
        return predict(fold, responses)

    pieces, predict, readouts = set(), ridge.Fold.predict, []
    monkeypatch.setattr(ridge.Fold, "predict", counted)
    monkeypatch.setattr(ridge, "VOXELS", 140)
    monkeypatch.setattr(ridge, "WINDOWS", ridge.WINDOWS[:2])
    options = {"backbone": "resnet18", "input_size": 32, "evaluator": "mse"}
    for batch_halvings in (0, 1):
        direct = Direct(tmp_path / str(batch_halvings))
        direct.made = {subject.id: subject}
        with monkeypatch.context() as patch, pretend_gpu(patch, True, GIB):
            patch.setattr(ridge, "BATCH_HALVINGS", batch_halvings)
            fitted = direct.step("fit-encoder", options, dataset=[subject])
        readouts.append(load_tensors(fitted.path)["weight"])
    assert pieces == {140, 70}
    assert (readouts[0] - readouts[1]).norm() < 1e-3 * readouts[0].norm()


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
        compiled = triton.compile(source, target, options)
        assert compiled.metadata.shared <= 99 * 1024
        assert "max.f32" not in compiled.asm["ptx"], "unlike max.NaN.f32, it turns a NaN into 0"
