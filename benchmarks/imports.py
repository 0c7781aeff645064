"""Importing responses of NSD's size, and many JPEG files."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

import joblib
import numpy as np
from PIL import Image

from benchmarks.direct import Direct
from benchmarks.timing import seconds, show
from voxelsight_data.io.writing import write_npy

IMPORT = """
import sys
from pathlib import Path
from benchmarks.direct import Direct
from benchmarks.memory import peak_memory
folder = Path(sys.argv[1])
direct = Direct(folder / "made")
names = {"files": "betas.npy", "images": "images.npy", "trials": "trials.csv"}
made = direct.step("import-dataset", **{slot: [folder / name] for slot, name in names.items()})
print(f"{made.summary.trials:,} trials by 15,000 voxels: "
      f"{sum(direct.seconds.values()):.1f} s, {peak_memory() / 2**20:.0f} MiB")
"""


def _decode(archive: Path, names: list[str]) -> None:
    with zipfile.ZipFile(archive) as files:
        for name in names:
            Image.open(io.BytesIO(files.read(name))).load()


def imports(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for trials in (3000, 30_000):
        write_npy(
            folder / "betas.npy",
            (trials, 15_000),
            np.float32,
            (rng.random((750, 15_000), np.float32) for _ in range(trials // 750)),
        )
        np.save(folder / "images.npy", rng.integers(0, 256, (trials // 3, 128, 128, 3), np.uint8))
        (folder / "trials.csv").write_text(
            "stimulus,session\n"
            + "".join(f"{row % (trials // 3)},{row // 750}\n" for row in range(trials))
        )
        subprocess.run([sys.executable, "-c", IMPORT, folder], check=True)

    names, cores = [f"{i}.jpg" for i in range(40_000)], joblib.cpu_count()
    for size in ((500, 375), (128, 128)):
        files = [io.BytesIO() for _ in range(100)]
        for file in files:
            Image.fromarray(rng.integers(0, 256, (size[1] // 5, size[0] // 5, 3), np.uint8)).resize(
                size
            ).save(file, "JPEG", quality=85)
        with zipfile.ZipFile(folder / "photos.zip", "w") as archive:
            for i, name in enumerate(names):
                archive.writestr(name, files[i % 100].getvalue())
        pillow = seconds(
            lambda: joblib.Parallel(cores)(
                joblib.delayed(_decode)(folder / "photos.zip", names[i::cores])
                for i in range(cores)
            ),
            1,
            0,
        )
        (direct := Direct(folder / "made")).step("import-images", files=[folder / "photos.zip"])
        show(
            f"40,000 JPEG files of {size[0]} x {size[1]}, against Pillow's decoding",
            "images/s",
            40_000 / pillow,
            40_000 / sum(direct.seconds.values()),
        )
