"""A fast path that raises or disagrees changes nothing but the speed, and says so."""

import weakref

import pytest
import torch
from torch import nn

from benchmarks.seeded import add_seeded
from tests.models import faults
from tests.models.pretend_gpu import pretend_gpu
from voxelsight.schemas.options import Schedule
from voxelsight.schemas.steps import Monitor
from voxelsight_models.pretrained import weights
from voxelsight_models.priors import biggan
from voxelsight_models.training.compute import Compute, best_compute
from voxelsight_models.training.fallbacks import Watch, watching
from voxelsight_models.training.loop import train
from voxelsight_models.training.memory import is_out_of_memory, release_memory
from voxelsight_models.training.optimiser_step import COMPILER, GRAPH, Training

GIB = 2**30
KERNEL = "BigGAN's Triton kernel"


def trained(watch, fault=None, native_bf16=True):
    """The weights and statistics of a network with a batch norm and dropout, after some steps."""
    with pytest.MonkeyPatch.context() as patch, pretend_gpu(patch, native_bf16, GIB):
        if fault:
            fault(patch)
        torch.manual_seed(0)
        layers = nn.Linear(4, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 1)
        model = best_compute().place(nn.Sequential(*layers))
        training = Training(
            "network",
            model,
            lambda x, y: {"loss": (model(x) - y).square().mean()},
            [torch.randn(32, 4), torch.randn(32, 1)],
            Schedule(steps=12, batch=8),
        )
        with watching(watch):
            train(training, best_compute(), Monitor(), 0)
        return torch.cat([value.cpu().flatten() for value in model.state_dict().values()])


@pytest.mark.parametrize("native_bf16", [True, False], ids=["bf16", "scaled fp16"])
def test_a_graph_that_works_trains_exactly_as_the_plain_path(native_bf16):
    fast, plain = Watch(), Watch(forbidden="the test asks for none")
    assert torch.equal(trained(fast, None, native_bf16), trained(plain, None, native_bf16))
    assert (fast.used, fast.fallbacks, plain.used) == ({GRAPH}, {}, set())


@pytest.mark.parametrize(
    ("fault", "path", "reason"),
    [
        (faults.capture_raises, GRAPH, "not permitted when stream is capturing"),
        (faults.replay_does_nothing, GRAPH, "differ from the plain ones"),
        (faults.replay_raises_later, GRAPH, "could not be launched"),
        (faults.compiler_raises, COMPILER, "Failed to find C compiler"),
        (faults.compiler_gives_wrong_gradients, COMPILER, "and gradients by 2"),
    ],
)
def test_a_training_goes_on_past_a_broken_path_to_the_same_weights(fault, path, reason, caplog):
    watch = Watch()
    assert torch.equal(trained(watch, fault), trained(Watch(forbidden="the test asks for none")))
    assert list(watch.fallbacks) == [path]
    assert reason in watch.fallbacks[path]
    assert f"Going on without {path}" in caplog.text


@pytest.fixture(scope="module")
def package():
    add_seeded("biggan")
    return weights.load("biggan")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [(faults.kernel_raises, "C compiler"), (faults.kernel_gives_zeros, "differ from the package")],
)
def test_biggan_goes_on_past_a_broken_kernel_and_tells_each_job(
    package, monkeypatch, fault, reason
):
    pytest.importorskip("triton")
    fault(monkeypatch)
    with pretend_gpu(monkeypatch, True, GIB):
        network = biggan.CheckedBigGan(package, best_compute())
        for job in (Watch(), Watch()):
            with watching(job):
                pictures = network(network.codes[:1].to(best_compute().device))
            assert biggan.relative_error(pictures, network.expected[:1]) < 1e-4
            assert list(job.fallbacks) == [KERNEL]
            assert reason in job.fallbacks[KERNEL]


def test_biggan_goes_on_with_the_package_if_every_variant_overflows_later(package, monkeypatch):
    def overflows_on_one_picture(network, codes):
        return forward(network, codes) * (torch.nan if len(codes) == 1 else 1)

    forward = biggan.FastBigGan.forward
    monkeypatch.setattr(biggan.FastBigGan, "forward", overflows_on_one_picture)
    network = biggan.CheckedBigGan(package, Compute(torch.device("cpu")))
    with watching(Watch()) as job:
        assert biggan.relative_error(network(network.codes[:1]), network.expected[:1]) < 1e-4
    assert job.fallbacks == {"BigGAN with folded norms": "it gave pictures that are not finite"}


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        torch.AcceleratorError("CUDA error: out of memory\nCUDA kernel errors might be reported"),
        RuntimeError("CUDA driver error: out of memory"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasSgemm( ...)`"),
        RuntimeError("cusolver error: CUSOLVER_STATUS_ALLOC_FAILED"),
        RuntimeError("CUSOLVER_STATUS_INTERNAL_ERROR, when calling `cusolverDnCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"),
        RuntimeError("GET was unable to find an engine to execute this computation"),
    ],
    ids=str,
)
def test_each_way_to_say_that_a_gpu_is_full_is_recognised_even_behind_another_error(error):
    wrapper = ValueError("the compiler failed")
    wrapper.__cause__ = error
    assert is_out_of_memory(error)
    assert is_out_of_memory(wrapper)


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA error: an illegal memory access was encountered"),
        RuntimeError("CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling `cublasSgemm( ...)`"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"),
        ValueError("There is no column called CUDA out of memory"),
    ],
    ids=str,
)
def test_other_errors_are_not_taken_for_a_full_gpu(error):
    assert not is_out_of_memory(error)


def test_cudas_cache_is_emptied_after_cycles_have_let_go_of_their_tensors(monkeypatch):
    cycle = [torch.ones(1)]
    cycle.append(cycle)
    tensor, left = weakref.ref(cycle[0]), []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: left.append(tensor()))
    del cycle
    release_memory()
    assert left == [None]
