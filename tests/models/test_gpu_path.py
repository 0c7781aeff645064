"""What can be checked of the GPU's code without one."""

import pytest
import torch

from benchmarks.direct import Direct
from tests.conftest import TINY
from tests.models.conftest import read_report
from tests.models.pretend_gpu import pretend_gpu
from voxelsight.presets import settle
from voxelsight_models.compute import best_compute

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
