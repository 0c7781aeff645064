"""How each step's time and memory grow with ten times the trials, voxels, images or candidates."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.direct import Direct
from voxelsight.planning.presets import resolve_options

USUAL = {"trials": 1200, "voxels": 4500, "images": 4000, "candidates": 20_000}
# A training step costs the same whatever the size of the data, so few are taken.
SHORT = {"generator.steps": 20, "decoder.steps": 20, "hybrid.steps": 4, "inversion.steps": 4}
Costs = dict[str, tuple[float, float]]  # by kind of step: seconds, and GiB at the peak


def _costs(direct: Direct) -> Costs:
    seconds, peak = Counter[str](), Counter[str]()
    for name, taken in direct.seconds.items():
        kind = name.rpartition("-")[0]
        seconds[kind] += taken
        peak[kind] = max(peak[kind], direct.memory[name])
    return {kind: (seconds[kind], peak[kind] / 2**30) for kind in seconds}


def _experiment(folder: Path, sizes: dict[str, int]) -> Costs:
    """All methods with `quick`. Steps that an earlier call did in this folder are not repeated."""
    direct = Direct(folder)
    like = {"train_stimuli": sizes["trials"], "voxels": sizes["voxels"], "signal": 0.3}
    subject = direct.step("simulate", like)
    extra = direct.step("draw-images", {"count": sizes["images"]})
    direct.seconds.clear()  # making the data is not what is measured
    options = SHORT | {"prior": "generator", "candidates": sizes["candidates"]}
    direct.experiment(subject, [extra], [], options)
    return _costs(direct)


def _generator(folder: Path) -> Costs:
    direct = Direct(folder)
    subject = direct.step("simulate", {"voxels": 100})
    images = direct.step("draw-images", {"count": 40_000, "size": 128})
    direct.seconds.clear()
    options = resolve_options("standard", SHORT)["generator"].model_dump()
    direct.step("train-generator", options, dataset=[subject], images=[images])
    return _costs(direct)


def _apart(work: Callable[..., Costs], *arguments: Any) -> Costs:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def scaling(folder: Path) -> None:
    usual = _apart(_experiment, folder, USUAL)
    for what, count in USUAL.items():
        print(f"From {count:,} {what} to {10 * count:,}")
        for kind, (taken, peak) in _apart(_experiment, folder, USUAL | {what: 10 * count}).items():
            before = usual[kind]
            print(
                f"  {kind:16} {before[0]:5.1f} to {taken:6.1f} s ({taken / before[0]:4.1f}x), "
                f"{before[1]:.1f} to {peak:.1f} GiB",
                flush=True,
            )


def memory(folder: Path) -> None:
    taken, peak = _apart(_generator, folder)["train-generator"]
    print(f"The `standard` generator on 40,000 images, for 20 steps: {peak:.1f} GiB, {taken:.0f} s")
