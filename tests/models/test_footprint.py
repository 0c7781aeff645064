"""Options that cannot fit in memory are refused with the figure, before it is taken."""

import re

import numpy as np
import pytest

from benchmarks.direct import Direct
from tests.conftest import TINY
from tests.models.conftest import reconstruct
from tests.models.pretend_gpu import pretend_gpu
from voxelsight import InputError
from voxelsight.planning.presets import resolve_options
from voxelsight_data import capacity
from voxelsight_data.io.limits import GIB
from voxelsight_models.evaluation.intervals import estimate
from voxelsight_models.training.compute import best_compute, gather


@pytest.fixture
def with_memory(monkeypatch):
    return lambda gib: monkeypatch.setattr(capacity, "host_memory", lambda: gib * GIB)


def figure(refusal):
    return float(re.search(r"needs at least ([\d.]+) GiB", str(refusal.value))[1])


def test_a_decoder_is_refused_by_its_weights_gradients_and_moments(direct, subject, with_memory):
    with_memory(64)
    options = TINY | {"decoder.hidden": 16384, "decoder.blocks": 16}
    with pytest.raises(
        InputError, match=r"machine has 64.0 GiB. Lower `decoder.hidden`"
    ) as refusal:
        reconstruct(direct, subject, [], "hsgan", options)
    assert figure(refusal) == pytest.approx(2 * 16 * 16384**2 * 4 * 4 / GIB, rel=0.01)


def test_a_generator_is_refused_by_its_weights(direct, subject, with_memory):
    with_memory(16)
    options = TINY | {"generator.width": 256, "generator.latent": 4096, "generator.size": 256}
    with pytest.raises(InputError, match=r"this generator needs at least .*`generator.width`"):
        reconstruct(direct, subject, [], "hsgan", options)


def test_a_batch_counts_only_as_far_as_there_are_samples(direct, subject, with_memory):
    """The subject has 80 training images."""
    options = TINY | {"generator.size": 128, "generator.batch": 4096, "generator.steps": 1}
    with_memory(0.1)
    with pytest.raises(InputError, match=r"`generator.batch`") as refusal:
        reconstruct(direct, subject, [], "hsgan", options)
    assert 0.1 < figure(refusal) < 2


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("4:memory:/docker/a", "memory/memory.limit_in_bytes"),
    ],
)
def test_the_limit_of_a_container_or_an_allocation_counts(membership, file, tmp_path, monkeypatch):
    monkeypatch.setattr(capacity, "GROUPS", tmp_path)
    monkeypatch.setattr(capacity, "MEMBERSHIP", tmp_path / "cgroup")
    (tmp_path / "cgroup").write_text(f"1:cpu:/\n{membership}\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / file).write_text("1000\n")
    assert capacity.host_memory() == 1000


def test_on_a_gpu_its_own_memory_is_the_limit(tmp_path, monkeypatch):
    direct = Direct(tmp_path)
    shapes = direct.step("draw-images", {"count": 60, "size": 32})
    options = resolve_options("quick", TINY | {"size": 128, "batch": 60})["generator"].model_dump()
    with (
        pretend_gpu(monkeypatch, True, GIB // 10),
        pytest.raises(InputError, match=r"the GPU has 0\.1 GiB\. Lower `generator\.batch`"),
    ):
        direct.step("train-generator", options, images=[shapes])


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"encoder.model": "etecrm", "encoder.input_size": 256}, "`encoder.input_size`"),
        ({"ranker.keep": 100, "ranker.size": 256}, "`ranker.keep`"),
    ],
)
def test_other_steps_are_refused_too(direct, subject, shapes, with_memory, options, remedy):
    with_memory(0.1)
    with pytest.raises(InputError, match=f"needs at least .*{remedy}"):
        reconstruct(direct, subject, [shapes], "bvrm", TINY | options)


def test_images_pixels_and_resamples_are_counted_before_they_are_held(direct, subject, with_memory):
    with_memory(2**-11)
    with pytest.raises(InputError, match=r"Fitting ridge to 80 images .* `ridge.size`"):
        direct.step("fit-ridge", {"size": 96}, dataset=[subject])
    with pytest.raises(
        InputError, match=r"Holding 100,000 images at 256 px needs at least 18.3 GiB"
    ):
        gather([(np.zeros((1, 8, 8, 3), np.uint8), np.zeros(100_000, int))], 256, best_compute())
    with pytest.raises(InputError, match=r"`report.resamples`"):
        estimate(np.arange(50.0), np.arange(50), 100_000)
