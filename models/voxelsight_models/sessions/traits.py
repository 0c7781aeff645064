"""What the images of a session may have in common: colour, layout, busyness and category."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, one_hot

from voxelsight.schemas.selection import NO_IMAGE
from voxelsight_data.dataset import Array, Dataset

READ_SIDE, CELLS = 16, 4
MAX_CATEGORIES, MAX_TRAITS = 100, 48


def _balanced(values: Tensor) -> Tensor:
    """(trials, ...) as centred rows (trials, values) with a total variance of 1, or of 0."""
    centred = (values - values.mean(0)).flatten(1)
    return centred / centred.square().sum(1).mean().sqrt().clamp_min(1e-3)


def traits_of(dataset: Dataset, rows: Array) -> Tensor:
    """What those trials showed, as principal traits (rows, traits) of unit variance."""
    stimuli = np.array(dataset.trials.stimulus)[rows]
    step, shown = max(1, dataset.images.shape[1] // READ_SIDE), stimuli != NO_IMAGE
    sparse = dataset.images[:, ::step, ::step]
    pixels = torch.full((len(rows), *sparse.shape[1:]), 0.5)
    pixels[torch.from_numpy(shown)] = torch.from_numpy(sparse[stimuli[shown]] / np.float32(255))
    pixels = pixels.permute(0, 3, 1, 2)  # (rows, 3, resolution, resolution)
    grey = pixels.mean(1, keepdim=True)
    edges = (grey - grey.roll(1, 2)).abs() + (grey - grey.roll(1, 3)).abs()
    parts = [adaptive_avg_pool2d(part, CELLS) for part in (grey, pixels - grey, edges)]
    if dataset.trials.category:
        names, codes = np.unique(np.array(dataset.trials.category)[rows], return_inverse=True)
        if len(names) <= MAX_CATEGORIES:
            parts.append(one_hot(torch.from_numpy(codes)).float())
    scores, strengths, _ = torch.linalg.svd(torch.cat([*map(_balanced, parts)], 1), False)
    count = min(MAX_TRAITS, len(rows) // 4, int((strengths > 1e-2).sum()))
    return torch.as_tensor(scores[:, :count] * len(rows) ** 0.5)
