"""`python -m benchmarks [NAME]...` runs baselines and our code side by side, and prints ratios."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from voxelsight.home import weights_file
from voxelsight.planning.catalogue import resolve
from voxelsight_worker.process import ALLOCATOR

BENCHMARKS = {
    "recording": "quality:recording",
    "simulated": "quality:simulated",
    "agreement": "agreement:agreement",
    "miyawaki": "quality:miyawaki",
    "verdicts": "verdicts:verdicts",
    "intervals": "verdicts:intervals",
    "blending": "blending:blending",
    "responses": "responses:accuracy",
    "real-responses": "responses:real",
    "alignment": "responses:alignment",
    "responses-speed": "responses:speed",
    "responses-scaling": "responses:scaling",
    "responses-whole-brain": "responses:whole_brain",
    "duplicates": "duplicates:duplicates",
    "sessions": "sessions:sessions",
    "biggan": "biggan:candidates",
    "search": "biggan:search",
    "training": "training:training",
    "ridge": "numerics:ridge",
    "ssim": "numerics:ssim",
    "ranking": "numerics:ranking",
    "scaling": "scaling:scaling",
    "memory": "scaling:memory",
    "footprint": "footprint:footprint",
    "fairness": "fairness:fairness",
    "crowd": "fairness:crowd",
    "imports": "imports:imports",
    "latency": "service:latency",
    "overhead": "overhead:overhead",
    "transfer": "transfer:transfer",
    "interfaces": "interfaces:interfaces",
    "polling": "service:polling",
    "upload": "endurance:upload",
    "faults": "endurance:faults",
    "flips": "flips:flips",
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
        sys.exit(f"There is no benchmark {unknown.pop()}. Choose from {', '.join(BENCHMARKS)}.")
    if ALLOCATOR.keys() - os.environ.keys():  # as in a worker, and for the baselines too
        os.execve(sys.executable, sys.orig_argv, ALLOCATOR | os.environ)
    with tempfile.TemporaryDirectory() as temporary:
        # Seeded weights must never land among the real ones.
        (own := Path(temporary, "weights")).mkdir()
        for file in weights_file("").parent.glob("*.safetensors"):
            (own / file.name).symlink_to(file)
        os.environ["VOXELSIGHT_WEIGHTS"] = str(own)
        for name in sys.argv[1:] or BENCHMARKS:
            (folder := Path(temporary, name)).mkdir()
            resolve(f"benchmarks.{BENCHMARKS[name]}")(folder)
            shutil.rmtree(folder)
