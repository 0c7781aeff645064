"""BigGAN candidates beside the package, and a whole search beside the paper's loop."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import torch

from benchmarks.baselines import pytorchs_defaults
from benchmarks.direct import Direct
from benchmarks.seeded import add_seeded
from benchmarks.timing import seconds, show
from voxelsight.schemas.groups import GROUPS
from voxelsight.schemas.steps import Monitor
from voxelsight_data.dataset import Dataset
from voxelsight_models.artifacts import ModelOpener
from voxelsight_models.methods.bvrm.bank import build_bank, rank, read_bank
from voxelsight_models.pretrained import weights
from voxelsight_models.priors.biggan import BigGanPrior, package_pass, relative_error, sample_codes
from voxelsight_models.training.compute import Compute, best_compute
from voxelsight_worker.process import ALLOCATOR


def _codes() -> torch.Tensor:
    count = best_compute().batch(128)
    codes = sample_codes(count, range(1000), torch.Generator().manual_seed(1))
    return codes.to(best_compute().device)


@torch.no_grad()
def package_rate() -> float:
    """Images a second, at its best batch."""
    package, codes = weights.load("biggan").to(best_compute().device), _codes()

    def in_batches(size: int) -> None:
        for part in codes.split(size):
            package_pass(package, part)

    sizes = (len(codes),) if best_compute().cuda else (1, 2, 4, 8)
    with pytorchs_defaults():
        return len(codes) / min(seconds(partial(in_batches, size), 2) for size in sizes)


@torch.no_grad()
def candidates(folder: Path) -> None:
    add_seeded("biggan")
    # First, while this process holds nothing of the GPU.
    plain = {name: value for name, value in os.environ.items() if name not in ALLOCATOR}
    script = "from benchmarks.biggan import package_rate; print(package_rate())"
    shipped = float(subprocess.check_output([sys.executable, "-c", script], env=plain))
    compute, codes = best_compute(), _codes()
    package, prior = weights.load("biggan").to(compute.device), BigGanPrior(compute)
    error = relative_error(prior.render(codes), package_pass(package, codes))
    ours = len(codes) / seconds(lambda: prior.render(codes), 20)
    note = f"Relative error {error:.1e}, by {' or '.join(v.name for v in prior.network.built)}."
    show("BigGAN, against the package as it ships", "images/s", shipped, ours, note)
    show("BigGAN, against it with our allocator settings", "images/s", package_rate(), ours)
    if compute.cuda:
        compiled = torch.compile(package)
        with compute.autocast():
            best = len(codes) / seconds(lambda: package_pass(compiled, codes), 10, warm=3)
        show(
            "BigGAN, against the package compiled in half precision",
            "images/s",
            best,
            ours,
            "The target is 2x.",
        )


@torch.no_grad()
def search(folder: Path) -> None:
    """A subject of vim-1's size. On a CPU, the search is cut to 64 candidates for each category."""
    add_seeded("biggan")
    compute, direct = best_compute(), Direct(folder)
    count, target = (102_400, " The target is 50x.") if compute.cuda else (64, "")
    subject = direct.step(
        "simulate",
        {
            "train_stimuli": 1750,
            "test_stimuli": 120,
            "test_repeats": 13,
            "voxels": 8428,
            "signal": 0.3,
        },
    )
    model = direct.step("fit-encoder", {"grey": True, "aperture": True}, dataset=[subject])
    dataset, encoder = Dataset.open(subject.path), ModelOpener(compute)(model)
    responses = encoder.scaling.apply(dataset, range(1750, 1870))
    measured, precision = encoder.noise.measure(responses, torch.ones(120))

    package, plain = (
        weights.load("biggan").to(compute.device),
        ModelOpener(Compute(compute.device, fast=False))(model),
    )
    prior, batch = BigGanPrior(compute), compute.batch(128) if compute.cuda else 4

    def one_batch_of_the_loop() -> None:
        codes = prior.sample(range(batch), torch.Generator()).to(compute.device)
        predicted = plain(plain.appearance((package_pass(package, codes) + 1) / 2))
        (predicted - measured[0]).square().mean(1).argsort()[:10].tolist()

    with pytorchs_defaults():
        loop = seconds(one_batch_of_the_loop, 5) * 120 * count / batch
    build_bank(prior, encoder, batch, folder, Monitor(), 0)  # compiles the kernels
    for label, groups in (
        ("without categories", [None]),
        ("with ten categories", list(GROUPS.values())),
    ):
        start = time.perf_counter()
        for i, classes in enumerate(groups):
            (bank := folder / f"bank-{len(groups)}-{i}").mkdir()
            build_bank(BigGanPrior(compute, classes), encoder, count, bank, Monitor(), i)
            mine = slice(i, None, len(groups))
            _, codes = rank(measured[mine], precision[mine], read_bank(bank, compute.device), 10)
            prior.render(codes.flatten(0, 1)[: None if compute.cuda else 1]).cpu()
        show(
            f"Searching {count:,} candidates for 120 trials, {label}",
            "s",
            loop,
            time.perf_counter() - start,
            f"The loop is scaled from five batches.{target}",
        )
