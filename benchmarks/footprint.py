"""Whether the memory that a training is said to need is really less than it takes."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.direct import Direct
from benchmarks.memory import peak_memory
from voxelsight.planning.experiments import Plan
from voxelsight.schemas.errors import VoxelsightError
from voxelsight_data.capacity import require_memory
from voxelsight_data.io.limits import GIB
from voxelsight_models.training import footprint as estimates

SUBJECT = {"train_stimuli": 300, "test_stimuli": 12, "test_repeats": 1, "voxels": 1000}
SMALL = {"steps": 2, "size": 32, "batch": 8, "generator.latent": 16, "generator.width": 8}
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "a wide decoder": ("train-decoder", {"decoder.hidden": 4096, "decoder.blocks": 6}),
    "a decoder's large batch": ("train-decoder", {"generator.size": 128, "decoder.batch": 256}),
    "a large ETECRM": (
        "fit-encoder",
        {"encoder.model": "etecrm", "encoder.input_size": 192, "encoder.steps": 10},
    ),
    "a wide generator": (
        "train-generator",
        {"generator.size": 128, "generator.width": 64, "generator.latent": 1024},
    ),
    "a generator's large batch": (
        "train-generator",
        {"generator.size": 128, "generator.batch": 256},
    ),
}


def _steps(plan: Plan) -> Iterator[Plan]:
    yield plan
    for sources in plan.inputs.values():
        for source in sources:
            if isinstance(source, Plan):
                yield from _steps(source)


def _measure(folder: Path, kind: str, options: dict[str, Any]) -> tuple[float, int]:
    """The step's estimate, and the peak of the process during it."""
    direct = Direct(folder)
    report = direct.plan(direct.step("simulate", SUBJECT), [], ["hybrid"], SMALL | options)
    plan = next(step for step in _steps(report) if step.kind == kind)
    for sources in plan.inputs.values():
        for source in sources:
            direct.run(source)
    watching = patch.object(estimates, "require_memory", wraps=require_memory)
    with watching as check, suppress(VoxelsightError):  # an encoder may have learnt too little
        direct.run(plan)
    return max(call.args[1] for call in check.call_args_list), peak_memory()


def footprint(folder: Path) -> None:
    for name, (kind, options) in CASES.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            estimate, peak = fresh.submit(_measure, folder / name, kind, options).result()
        print(f"{name}: said {estimate / GIB:.2f} GiB, took {peak / GIB:.2f} GiB", flush=True)
        assert estimate < peak
