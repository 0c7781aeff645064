"""The ridge solver, all-pairs SSIM, and the memory that ranking takes."""

import subprocess
import sys
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from himalaya.backend import set_backend
from himalaya.kernel_ridge import KernelRidgeCV
from himalaya.ridge import RidgeCV
from safetensors.torch import save_file
from skimage.metrics import structural_similarity

from benchmarks.timing import seconds, show
from voxelsight_models.evaluation.metrics.ssim import ssim_matrix
from voxelsight_models.methods.bvrm.bank import CHUNK
from voxelsight_models.pictures import grey
from voxelsight_models.regression import RidgePath, correlate

RANK = """
import sys, time, torch
from pathlib import Path
from benchmarks.memory import peak_memory
from voxelsight_models.methods.bvrm.bank import rank, read_bank
idle, start = peak_memory(), time.perf_counter()
chunks = read_bank(Path(sys.argv[1]), torch.device("cpu"))
rank(torch.randn(120, 1500), torch.ones(120, 1500), chunks, 10)
print(f"Ranking 120 trials against a million candidates by 1,500 voxels: "
      f"{time.perf_counter() - start:.1f} s, {(peak_memory() - idle) / 2**20:.0f} MiB beyond idle")
"""


def _ridge(
    trials: int, settings: list[tuple[str, int, int]], voxels: int = 8428, features: int = 3000
) -> None:
    """A penalty for each voxel out of 25, on features whose spectrum falls as real ones' does."""
    torch.manual_seed(0)
    x = torch.randn(trials + 500, features) / torch.arange(1, features + 1) ** 0.5
    y = x @ (torch.randn(features, voxels) * torch.rand(voxels) * 0.3) + torch.randn(
        trials + 500, voxels
    )
    (x, new_x), (y, new_y) = ((z - z[:trials].mean(0)).split(trials) for z in (x, y))
    found = {}

    def ours() -> None:
        path = RidgePath(x)
        found["ours"] = path.predict(new_x, path.solve_each(y)[0])
        found["alphas"] = path.alphas.tolist()

    def theirs(backend: str, folds: int, count: int) -> None:
        set_backend(backend)
        kind = KernelRidgeCV if trials < features else RidgeCV
        alphas = np.geomspace(found["alphas"][0], found["alphas"][-1], count)
        model = kind(alphas, cv=folds, solver_params={"n_targets_batch": 2000, "n_alphas_batch": 5})
        found["theirs"] = torch.as_tensor(model.fit(x.numpy(), y.numpy()).predict(new_x.numpy()))

    mine = seconds(ours, 1, 0)
    for setting in settings:
        time = seconds(partial(theirs, *setting), 1, 0)
        r = [float(correlate(found[whose], new_y).mean()) for whose in ("theirs", "ours")]
        show(
            "Ridge, {:,} x {:,}, against himalaya on {} with {} folds and {} penalties".format(
                trials, voxels, *setting
            ),
            "s",
            time,
            mine,
            f"Held-out r {r[0]:.4f} and {r[1]:.4f}.",
        )


def ridge(folder: Path) -> None:
    _ridge(1750, list(product(("numpy", "torch"), (2, 5), (7, 13, 25))))
    _ridge(17_500, [("numpy", 2, 7), ("numpy", 2, 13), ("torch", 2, 7)])


def ssim(folder: Path) -> None:
    first, second = torch.nn.functional.interpolate(
        torch.rand(2000, 3, 32, 32), 128, mode="bilinear"
    ).chunk(2)
    found = {}
    a, b = (grey(images[:20])[:, 0].numpy() for images in (first, second))
    settings = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    theirs = (
        seconds(
            lambda: found.update(
                theirs=[[structural_similarity(x, y, **settings) for y in b] for x in a]
            )
        )
        * 2500
    )
    ours = seconds(lambda: found.update(ours=ssim_matrix(first, second)), 1, 0)
    gap = np.abs(found["ours"][:20, :20].numpy() - found["theirs"]).max()
    show(
        "SSIM of a million pairs at 128 px",
        "s",
        theirs,
        ours,
        f"The baseline is scaled from 400 pairs. Largest difference {gap:.0e}.",
    )


def ranking(folder: Path) -> None:
    chunk = {"codes": torch.randn(CHUNK, 129).half(), "predicted": torch.randn(CHUNK, 1500).half()}
    for index in range(-(-(10**6) // CHUNK)):
        save_file(chunk, folder / f"chunk-{index:06}.safetensors")
    subprocess.run([sys.executable, "-c", RANK, folder], check=True)
