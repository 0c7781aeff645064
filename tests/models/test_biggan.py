import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from benchmarks.seeded import add_seeded
from tests.conftest import SMALL_SUBJECT, TINY
from tests.models.conftest import pictures, reconstruct
from voxelsight_data.dataset import Dataset
from voxelsight_models.methods.bvrm.bank import read_bank
from voxelsight_models.pretrained import weights
from voxelsight_models.priors import biggan
from voxelsight_models.training.compute import best_compute

KERNEL_CHECK = """
import torch
from voxelsight_models.priors.kernel import fused_conv
from voxelsight_models.priors.layers import FusedConv

for size, double, side in [(1, 0, 4), (1, 0, 16), (3, 0, 4), (3, 1, 4), (3, 1, 16)]:
    conv = FusedConv(torch.randn(32, 64, size, size) / 20, torch.randn(32), double)
    x, after = torch.randn(2, 64, side, side), tuple(torch.randn(2, 2, 32))
    before = tuple(torch.randn(2, 2, 64)) if size == 1 else None
    skip = torch.randn(2, side // 2, side // 2, 64).half().permute(0, 3, 1, 2) if before else None
    expected = conv(x, before, after, skip)
    conv.half()
    found = fused_conv(x.half(), conv.taps, conv.bias, conv.kernel, before, after, skip)
    assert (found - expected).norm() < 2e-3 * expected.norm()
"""


@pytest.fixture(scope="module")
def package():
    add_seeded("biggan")
    return weights.load("biggan")


def test_the_fast_pass_equals_the_packages(package):
    codes = biggan.sample_codes(3, range(1000), torch.Generator().manual_seed(7))
    expected = biggan.package_pass(package, codes)
    assert len(package.state_dict()) == 506
    assert 0.2 < expected.std() < 0.9
    assert (
        biggan.relative_error(
            biggan.FastBigGan(package, torch.device("cpu"), torch.float32)(codes), expected
        )
        < 1e-4
    )
    compute = best_compute()
    assert (
        biggan.relative_error(biggan.load_biggan(compute)(codes.to(compute.device)), expected)
        < 1e-2
    )


def test_weights_that_give_no_pictures_are_refused():
    with pytest.raises(weights.MissingWeights, match="not finite"):
        biggan.CheckedBigGan(lambda *_: torch.full((4, 3, 128, 128), torch.nan), best_compute())


@pytest.mark.skipif(
    not importlib.util.find_spec("triton"), reason="this PyTorch build has no Triton"
)
def test_the_gpu_kernel_equals_the_plain_layer_in_tritons_interpreter():
    subprocess.run(
        [sys.executable, "-c", KERNEL_CHECK], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
    )


def test_each_trial_searches_its_decoded_categorys_classes(package, direct, tmp_path):
    simulated = Dataset.open(direct.step("simulate", SMALL_SUBJECT).path)
    kinds = ["round" if c in ("disc", "ring") else "other" for c in simulated.trials.category]
    split = ["train"] * 80 + ["test"] * 2 + ["exclude"] * 34
    np.savez(
        tmp_path / "d.npz",
        responses=simulated.responses,
        images=simulated.images,
        stimulus=simulated.trials.stimulus,
        split=split,
        category=kinds,
    )
    classes = {"round": [5], "other": [900, 901]}
    options = TINY | {
        "bank.prior": "biggan",
        "bank.candidates": 4,
        "categories.classes": classes,
        "keep": 2,
        "refine_steps": 1,
        "controls": False,
    }
    made = reconstruct(
        direct, direct.step("import-dataset", files=[tmp_path / "d.npz"]), [], "bvrm", options
    )
    assert pictures(made).shape == (2, 32, 32, 3)
    for stored in direct.made[made.summary.model].dependencies["banks"]:
        ((codes, _),) = read_bank(stored.path, torch.device("cpu"))
        assert set(codes[:, -1].tolist()) <= set(classes[stored.options.category])
