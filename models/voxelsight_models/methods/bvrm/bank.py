"""The candidate bank: each candidate's code and predicted response, in chunks on disk.

Candidates do not depend on what was measured, so they are generated and encoded once, and any
number of trials are ranked against them with matrix products.
"""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from voxelsight.schemas.steps import Monitor
from voxelsight_models.encoding.encoder import Encoder
from voxelsight_models.encoding.noise import distances
from voxelsight_models.priors import Prior
from voxelsight_models.training.compute import Compute

CHUNK = 8192


def chunk_codes(prior: Prior, count: int, seed: int) -> Iterator[Tensor]:
    """Each chunk has its own seed, so a resumed bank draws what an unbroken one would."""
    for start in range(0, count, CHUNK):
        generator = torch.Generator().manual_seed(hash((seed, start)))
        yield prior.sample(range(start, min(start + CHUNK, count)), generator)


@torch.no_grad()
def build_bank(
    prior: Prior,
    encoder: Encoder,
    count: int,
    folder: Path,
    compute: Compute,
    monitor: Monitor,
    seed: int,
) -> None:
    done = 0
    for index, codes in enumerate(chunk_codes(prior, count, seed)):
        file = (monitor.checkpoints or folder) / f"chunk-{index:06}.safetensors"
        if not file.exists():
            predicted = []
            for part in codes.to(compute.device).split(compute.batch(encoder.options.input_size)):
                predicted.append(encoder(encoder.appearance(prior.render(part))).half())
                monitor.progress((done + len(predicted) * len(part)) / count, "encoding candidates")
            save_file({"codes": codes.contiguous(), "predicted": torch.cat(predicted).cpu()}, file)
            monitor.on_save(file)
        if monitor.checkpoints:
            shutil.copyfile(file, folder / file.name)
        done += len(codes)


def read_bank(folder: Path, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """Codes (candidates, values) and predicted responses (candidates, components), by chunk."""
    for file in sorted(folder.glob("chunk-*.safetensors")):
        chunk = load_file(file)
        yield chunk["codes"].to(device), chunk["predicted"].to(device).float()


def rank(
    measured: Tensor, precision: Tensor, chunks: Iterable[tuple[Tensor, Tensor]], keep: int
) -> tuple[Tensor, Tensor]:
    """Scores (trials, keep) and codes (trials, keep, values) of each trial's best, best first."""
    scores: list[Tensor] = []
    best: list[Tensor] = []
    for codes, predicted in chunks:
        top = distances(measured, precision, predicted).topk(min(keep, len(codes)), largest=False)
        merged = torch.cat([*scores, top.values], 1)
        order = merged.argsort(dim=1, stable=True)[:, :keep]
        scores = [merged.gather(1, order)]
        best = [torch.cat([*best, codes[top.indices]], 1).take_along_dim(order[..., None], 1)]
    return scores[0], best[0]
