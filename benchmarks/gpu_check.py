"""`python -m benchmarks.gpu_check [PART]...` proves this machine's GPU, and measures it.

Each part is a process of its own that ends within ten minutes, and needs no network, database or
broker. Weights that are not on the machine are replaced by seeded ones, and the part says so.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from benchmarks import biggan, training
from benchmarks.seeded import add_seeded
from voxelsight.cli.display import report_lines
from voxelsight.home import weights_file
from voxelsight.planning.plan_runner import PlanRunner
from voxelsight.schemas.errors import Stopped
from voxelsight_models.checks.suite import run_checks
from voxelsight_models.pretrained import weights
from voxelsight_models.training.compute import best_compute
from voxelsight_models.training.devices import prove_device
from voxelsight_models.training.fallbacks import Watch, watching
from voxelsight_worker.process import ALLOCATOR
from voxelsight_worker.proof import prove

LIMIT_SECONDS = 580  # after which a part is killed
PAUSE_SECONDS = 480  # after which `recording` stops at its next checkpoint
ROUNDS = 12  # in which it must finish, when all parts are run
PASSED, FAILED, UNFINISHED, SKIPPED = 0, 1, 75, 77
VERDICTS = {PASSED: "passed", UNFINISHED: "unfinished; run it again", SKIPPED: "skipped"}


def _have(*names: str) -> None:
    if missing := [name for name in names if not weights.path(name).exists()]:
        print(f"Seeded weights stand in for {', '.join(missing)}: speeds hold, and scores do not.")
    for name in missing:
        add_seeded(name)


def checks(compiler: bool, folder: Path) -> int:
    """The doctor's. Compiling is slow enough to be a part of its own."""
    _have("resnet18", "dinov2")
    verdicts = set()
    for finding in run_checks(lambda name: (name == "torch.compile") == compiler):
        print(f"{finding.name}: {finding}", flush=True)
        verdicts.add(finding.verdict)
    if "FAILED" in verdicts:
        return FAILED
    return PASSED if "ok" in verdicts else SKIPPED


def benchmark(measure: Callable[[Path], None], needed: list[str], folder: Path) -> int:
    _have(*needed)
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch))
    return PASSED


def recording(folder: Path) -> int:
    """Every method on recording 201025: spike counts from macaque V4 (Cowley et al. 2023)."""
    if not os.environ.get("VOXELSIGHT_TEST_DATA"):
        print("VOXELSIGHT_TEST_DATA does not name the folder of real recordings.")
        return SKIPPED
    data, pause = Path(os.environ["VOXELSIGHT_TEST_DATA"]), time.monotonic() + PAUSE_SECONDS
    preset = "standard" if best_compute().cuda else "quick"
    _have("dinov2", *(["resnet50", "biggan"] if preset == "standard" else ["resnet18"]))
    runner = PlanRunner(folder / "recording", lambda: time.monotonic() > pause)
    photographs = [*sorted(data.glob("photos/*.zip")), data / "v4/images_190923.zip"]
    try:
        dataset = runner.step(
            "import-dataset",
            {},
            files=[data / "v4/responses_201025.npy"],
            images=[data / "v4/images_201025.zip"],
            trials=[data / "v4/trials_201025.csv"],
        )
        extra = runner.step("import-images", {}, files=photographs)
        report = runner.experiment(dataset, [extra], [], {}, preset)
    except Stopped:
        return UNFINISHED
    print(
        f"Macaque V4, not fMRI, with `{preset}`",
        *report_lines(report.summary.as_stored()),
        sep="\n",
    )
    shutil.copytree(report.path, folder / "report", dirs_exist_ok=True)
    shutil.rmtree(runner.folder)  # so that the next check computes it anew
    print(f"The report is in {folder / 'report'}.")
    return PASSED


PAPER = ["resnet18", "resnet50", "vgg19", "alexnet"]
PARTS: dict[str, Callable[[Path], int]] = {
    "checks": partial(checks, False),
    "compiler": partial(checks, True),
    "biggan": partial(benchmark, biggan.candidates, ["biggan"]),
    "search": partial(benchmark, biggan.search, ["biggan", "resnet50"]),
    "training": partial(benchmark, partial(training.training, ways=[False]), PAPER),
    "training-compiled": partial(benchmark, partial(training.training, ways=[True]), PAPER),
    "recording": recording,
}


def run_here(part: str, folder: Path) -> int:
    """A fallback fails a part, whose figures would be those of another path."""
    if problem := prove_device().problem:  # as when another program has filled the card since
        print(problem)
        return FAILED
    with watching(Watch()) as watch:
        status = PARTS[part](folder)
    return FAILED if watch.fallbacks else status


def run_apart(part: str, folder: Path) -> int:
    """In a process like a worker's runner, with a weights folder that seeded ones cannot spoil."""
    with tempfile.TemporaryDirectory() as own:
        for file in weights_file("").parent.glob("*.safetensors"):
            Path(own, file.name).symlink_to(file.resolve())
        child = subprocess.Popen(
            [sys.executable, "-u", "-m", "benchmarks.gpu_check", "--here", f"--out={folder}", part],
            env=ALLOCATOR | os.environ | {"VOXELSIGHT_WEIGHTS": own, "VOXELSIGHT_OFFLINE": "1"},
            process_group=0,  # so that the compiler's processes end with it
        )
        try:
            return child.wait(LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            print(f"It did not end in {LIMIT_SECONDS} seconds.")
            return FAILED
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--out", type=Path, default=Path("out/gpu-check"))
    parser.add_argument("--allow-cpu", action="store_true", help="rehearse at a CPU's sizes")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args(arguments)
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"There is no part {unknown.pop()}. Choose from {', '.join(PARTS)}.")
    if given.here:
        return run_here(given.parts[0], given.out)
    device = prove(lambda: None)  # elsewhere, since a card in exclusive mode takes one process
    if device.proof != "gpu" and not given.allow_cpu:
        print(device.problem or "This machine has no GPU, so there is nothing to check.")
        return FAILED
    statuses = {}
    for part in given.parts or PARTS:
        print(f"== {part}, on {device.name}", flush=True)
        for _ in range(1 if given.parts else ROUNDS):
            statuses[part] = run_apart(part, given.out)
            if statuses[part] != UNFINISHED:
                break
    for part, status in statuses.items():
        print(f"{part:18} {VERDICTS.get(status, 'FAILED')}")
    return PASSED if set(statuses.values()) <= {PASSED, SKIPPED} else FAILED


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
