"""Runs the GPU's code path on a CPU, and raises wherever CUDA would.

Tensors "on the GPU" are CPU tensors with a mark on their storage. This finds devices that are mixed
and CUDA graphs that touch the host. It says nothing of speed, or of CUDA's own kernels.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.optim.adam import _fused_adam as adam
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from voxelsight_models.priors import biggan
from voxelsight_models.training import compute, gradients
from voxelsight_models.training.devices import Proof

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "type_as"}
READS_BACK = {"item", "tolist", "nonzero", "unique", "__bool__", "__float__", "__int__"}


def on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "on_gpu")


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def mark(result):
    for tensor in tensors_in(result):
        tensor.untyped_storage().on_gpu = True
    return result


def is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "cuda"))


class PretendGpu(TorchFunctionMode):
    recording = False
    graphs = 0

    def _cross(self, what):
        assert not self.recording, f"{what} reaches the host inside a CUDA graph"

    def _move(self, func, args, kwargs):
        target = next((v for v in (*args[1:], kwargs.get("device")) if is_device(v)), None)
        target = CPU if func is Tensor.cpu else target and torch.device(target)
        wanted = target.type == "cuda" if target else on_gpu(args[0])
        rest = [CPU if is_device(value) and target.type == "cuda" else value for value in args]
        result = func(*rest, **{k: v for k, v in kwargs.items() if k != "device"})
        if wanted != on_gpu(args[0]):
            self._cross("A copy")
            result = result.clone()
        return mark(result) if wanted else result

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "__get__" and on_gpu(args[0]):
            answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
            return answers[key] if (key := func.__self__.__name__) in answers else mark(func(*args))
        if name in ("to", "cpu"):
            return self._move(func, args, kwargs)
        given = tensors_in(args, kwargs)
        if name in ("__getitem__", "__setitem__") and on_gpu(args[0]):  # indices may be anywhere
            given = tensors_in(args[0], args[2:])
        there = any(map(on_gpu, given))
        if there and name not in MAY_MIX:
            assert name not in ("numpy", "__array__"), "NumPy cannot read the GPU"
            assert all(on_gpu(t) or not t.dim() for t in given), f"{name} mixes devices"
            if name in READS_BACK:
                self._cross(name)
        if kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = CPU if there else kwargs["device"]
        if there and name in ("tensor", "new_tensor"):
            self._cross(name)
        result = func(*args, **kwargs)
        return mark(result) if there and name not in MAY_MIX else result


class PretendGraph:
    """Replaying repeats the recorded pass, on the same inputs and into the same outputs."""

    def replay(self):
        weights = list(self.backward.model.parameters())
        for name, value in self.run(self.backward, self.batch).items():
            self.losses[name].copy_(value)
        for weight, gradient in zip(weights, self.gradients, strict=True):
            if gradient is not None:
                gradient.copy_(weight.grad)


def forget_the_device():
    for cached in (compute.best_compute, gradients.side_stream, biggan.load_biggan):
        cached.cache_clear()


@contextmanager
def pretend_gpu(patch, native_bf16, memory):
    mode, run = PretendGpu(), gradients.Backward.__call__

    @contextmanager
    def record(graph, stream):
        mode.recording, mode.graphs = graph or True, mode.graphs + 1
        try:
            yield
        finally:
            mode.recording = False

    def remembered(backward, batch):
        losses = run(backward, batch)
        if graph := mode.recording:
            graph.run, graph.backward, graph.batch, graph.losses = run, backward, batch, losses
            graph.gradients = [weight.grad for weight in backward.model.parameters()]
        return losses

    def unwatched(*args, **kwargs):  # it sorts its tensors by device in C++, which sees the truth
        with torch._C.DisableTorchFunction():
            return adam(*args, **kwargs)

    answers = {
        "is_available": True,
        "is_bf16_supported": native_bf16,
        "is_current_stream_capturing": False,
        "get_device_name": "a pretend GPU",
        "get_device_properties": SimpleNamespace(total_memory=memory),
        "get_device_capability": (8, 6) if native_bf16 else (7, 5),
        "mem_get_info": (memory, memory),
        "memory_reserved": 0,
        "memory_allocated": 0,
        "synchronize": None,
        "Stream": object(),
        "stream": nullcontext(),
    }
    for name, answer in answers.items():
        patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    patch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)
    patch.setitem(adam.__globals__, "_fused_adam", unwatched)
    patch.setattr(torch.cuda, "CUDAGraph", PretendGraph)
    patch.setattr(torch.cuda, "graph", record)
    patch.setattr(torch.cuda, "get_rng_state", lambda *_: torch.get_rng_state())
    patch.setattr(torch.cuda, "set_rng_state", lambda state, *_: torch.set_rng_state(state))
    fork_rng = torch.random.fork_rng
    patch.setattr(torch.random, "fork_rng", lambda **_: fork_rng(devices=[]))
    patch.setattr(gradients.Backward, "__call__", remembered)
    patch.setattr(compute, "prove_device", lambda: Proof(GPU, "a pretend GPU"))
    autocast = torch.autocast
    patch.setattr(torch, "autocast", lambda _, *a, **k: autocast("cpu", *a, **k))
    forget_the_device()
    try:
        with mode:
            yield mode
    finally:
        forget_the_device()
