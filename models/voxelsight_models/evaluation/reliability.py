"""How repeatable each voxel is, where stimuli were shown more than once."""

import numpy as np

from voxelsight.schemas.work import Summary
from voxelsight_data.dataset import Dataset

MAX_STIMULI = 1000


def reliability(dataset: Dataset, rows: list[int]) -> Summary | None:
    """Each region's median single-trial reliability, and its noise ceiling on r for the means."""
    stimulus = np.array(dataset.trials.stimulus)[rows]
    shown, counts = np.unique(stimulus[stimulus >= 0], return_counts=True)
    repeated, repeats = shown[counts > 1][:MAX_STIMULI], counts[counts > 1][:MAX_STIMULI]
    if len(repeated) < 3:
        return None
    groups = (dataset.responses[np.array(rows)[stimulus == s]].astype(np.float64) for s in repeated)
    means, variances = map(
        np.stack, zip(*((g.mean(0), g.var(0, ddof=1)) for g in groups), strict=True)
    )
    noise = variances.mean(0) + 1e-30
    noise_of_mean = noise * np.mean(1 / repeats)
    signal = np.maximum(means.var(0, ddof=1) - noise_of_mean, 0)
    single, ceiling = signal / (signal + noise), np.sqrt(signal / (signal + noise_of_mean))
    regions = {
        name: {
            "voxels": len(columns),
            "reliability": float(np.median(single[columns])),
            "noise_ceiling": float(np.median(ceiling[columns])),
        }
        for name, columns in dataset.voxels.rois.items()
    }
    return {"stimuli": len(repeated), "repeats": float(repeats.mean()), "regions": regions}
