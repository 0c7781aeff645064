"""Ways to break each fast path on purpose. Each takes a `MonkeyPatch`, inside `pretend_gpu`.

`python -m tests.models.faults FAULT DESCRIPTOR` is a worker's runner with that fault.
"""

import os
import signal
import sys
from contextlib import contextmanager

import pytest
import torch

from tests.models.pretend_gpu import PretendGraph, pretend_gpu
from voxelsight_models.priors import biggan
from voxelsight_models.training import optimiser_step
from voxelsight_models.training.compute import Compute
from voxelsight_worker import runner


def raising(message):
    def fail(*_, **__):
        raise RuntimeError(message)

    return fail


def capture_raises(patch):
    @contextmanager
    def record(graph, stream):
        yield
        try:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        finally:  # as `capture_end` does
            raise RuntimeError(
                "CUDA error: operation failed due to a previous error during capture"
            )

    patch.setattr(torch.cuda, "graph", record)


def capture_spoils_the_process(patch):
    def record(graph, stream):
        patch.setattr(torch.Tensor, "backward", raising("CUDA error: an illegal memory access"))
        raise RuntimeError("CUDA error: an illegal memory access")

    patch.setattr(torch.cuda, "graph", record)


def capture_kills_the_process(patch):
    patch.setattr(torch.cuda, "graph", lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))


def replay_does_nothing(patch):
    patch.setattr(PretendGraph, "replay", lambda graph: None)


def replay_raises_later(patch):
    def replay(graph):
        replays.append(graph)
        if len(replays) > 3:
            raise RuntimeError("CUDA error: the graph could not be launched")
        works(graph)

    replays, works = [], PretendGraph.replay
    patch.setattr(PretendGraph, "replay", replay)


def _compile_early(patch, compiler):
    patch.setattr(optimiser_step, "TIMED_STEPS", range(1, 2))
    patch.setattr(optimiser_step, "COMPILE_FROM_SECONDS", 0)
    patch.setattr(torch, "compile", lambda losses, **_: compiler(losses))


def compiler_raises(patch):
    _compile_early(patch, lambda losses: raising("Failed to find C compiler"))


def compiler_gives_wrong_gradients(patch):
    def negated(losses, *batch):
        terms = losses(*batch)
        return terms | {"loss": 2 * terms["loss"].detach() - terms["loss"]}  # of the same value

    _compile_early(patch, lambda losses: lambda *batch: negated(losses, *batch))


def cublas_is_full(patch):
    if os.environ["VOXELSIGHT_BATCH_HALVINGS"] == "0":
        message = "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"
        patch.setattr(torch.Tensor, "backward", raising(message))


def _kernel(patch, function):
    from voxelsight_models.priors import kernel

    def without_fp16(compute):  # which is slow on a CPU
        return [variant for variant in variants(compute) if variant.name != "BigGAN in fp16"]

    variants = biggan.variants
    patch.setattr(biggan, "variants", without_fp16)
    patch.setattr(Compute, "batch", lambda *_: 4)
    patch.setattr(kernel, "fused_conv", function)


def kernel_raises(patch):
    _kernel(patch, raising("Failed to find C compiler"))


def kernel_gives_zeros(patch):
    def zeros(x, taps, *_):
        side = x.shape[-1] * (2 if len(taps) == 4 else 1)
        return x.new_zeros(len(x), taps.shape[1], side, side)

    _kernel(patch, zeros)


if __name__ == "__main__":
    with pytest.MonkeyPatch.context() as patch, pretend_gpu(patch, True, 2**30):
        globals()[sys.argv.pop(1)](patch)
        runner.main()
