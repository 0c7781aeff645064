"""How repeatable each voxel is, where stimuli were shown more than once."""

import numpy as np

from voxelsight.schemas.report.experiment import RegionReliability, VoxelReliability
from voxelsight_data.dataset import Dataset
from voxelsight_models.results import list_targets
from voxelsight_models.sessions.corrections import without_offsets

MAX_STIMULI = 1000


def reliability(dataset: Dataset, rows: list[int]) -> VoxelReliability | None:
    """Each region's median single-trial reliability, and its noise ceiling on r for the means.

    Only repeats in one condition count, that of the first target. Each stimulus has its own number.
    """
    targets = list_targets(dataset.trials, rows, average=True) if rows else []
    repeated = [t for t in targets if len(t.rows) > 1 and t.condition == targets[0].condition]
    repeated = repeated[:MAX_STIMULI]
    if len(repeated) < 3:
        return None
    repeats = np.array([len(target.rows) for target in repeated])
    means, squares = [], np.zeros(dataset.responses.shape[1])
    corrected = without_offsets(dataset, [row for target in repeated for row in target.rows])
    for responses in np.split(corrected, repeats.cumsum()[:-1]):
        means.append(responses.mean(0, dtype=np.float64))
        squares += np.square(responses - means[-1]).sum(0)
    noise = squares / (repeats - 1).sum() + 1e-30
    noise_of_mean = noise * np.mean(1 / repeats)
    signal = np.maximum(np.var(means, axis=0, ddof=1) - noise_of_mean, 0)
    single_trial = signal / (signal + noise)
    noise_ceiling = np.sqrt(signal / (signal + noise_of_mean))
    regions = {
        name: RegionReliability(
            voxels=len(columns),
            reliability=float(np.median(single_trial[columns])),
            noise_ceiling=float(np.median(noise_ceiling[columns])),
        )
        for name, columns in dataset.voxels.rois.items()
    }
    return VoxelReliability(
        condition=repeated[0].condition,
        stimuli=len(repeated),
        repeats=float(repeats.mean()),
        repeats_by_stimulus={target.name: len(target.rows) for target in repeated},
        regions=regions,
    )
