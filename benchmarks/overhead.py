"""A whole experiment through the service, beside the same steps in one process."""

import json
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks.servers import Service
from benchmarks.timing import seconds, show
from voxelsight.schemas.resources import Job

ROUNDS = 2
EXPERIMENT = {"generator.steps": 300, "decoder.steps": 100}
DIRECT = f"""
import json, sys
from pathlib import Path
from benchmarks.direct import Direct
direct = Direct(Path(sys.argv[1]))
direct.experiment(direct.step("simulate"), [direct.step("draw-images")], [], {EXPERIMENT})
print(json.dumps(direct.seconds))
"""


def _alone(folder: Path, steps: Counter[str]) -> float:
    start = time.perf_counter()
    taken = json.loads(subprocess.check_output([sys.executable, "-c", DIRECT, folder / "direct"]))
    for name, each in taken.items():
        steps[name.rpartition("-")[0]] += each
    return time.perf_counter() - start


def _served(folder: Path, steps: Counter[str]) -> float:
    local, flags = Service(folder / "home"), [f"--set={k}={v}" for k, v in EXPERIMENT.items()]
    total = seconds(
        lambda: local.command("demo", *flags, "--out", folder / "out").check_returncode(), 1, 0
    )
    for job in (Job(**item) for item in json.loads(local.command("jobs", "list", "--json").stdout)):
        steps[job.kind] += (job.finished - job.started).total_seconds()
    local.command("stop")
    return total


def overhead(folder: Path) -> None:
    """Both start cold, in turn. The service's time includes starting it, and downloading."""
    steps = Counter[str](), Counter[str]()
    rounds = [
        (_alone(folder / str(i), steps[0]), _served(folder / str(i), steps[1]))
        for i in range(ROUNDS)
    ]
    alone, served = map(statistics.mean, zip(*rounds, strict=True))
    each = ", ".join(f"{b / a - 1:.1%}" for a, b in rounds)
    show("A whole experiment", "s", alone, served, f"The service adds {each}.")
    for kind in steps[0]:
        print(f"  {kind:16} {steps[0][kind] / ROUNDS:5.1f} s, and {steps[1][kind] / ROUNDS:5.1f} s")
    print(
        f"  {'between steps':16} {alone - steps[0].total() / ROUNDS:5.1f} s, and "
        f"{served - steps[1].total() / ROUNDS:5.1f} s"
    )
