"""A BIDS folder to practise on. `voxelsight simulate` runs this as a process."""

import sys
from pathlib import Path

import numpy as np

from voxelsight.schemas.data_options import SimulateOptions
from voxelsight_data.simulation.bids import scan_subject
from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_data.simulation.subject import simulate


def write_practice_folder(
    folder: Path, options: SimulateOptions, seed: int = 0, signal: bool = True
) -> None:
    """Scan a simulated subject who sees drawn shapes. Without `signal`, nothing responds."""
    count = options.train_stimuli + options.test_stimuli
    images, labels = draw_stimuli(count, options.size, np.random.default_rng([2, seed, 2]))
    scan_subject(simulate(images, labels, options, seed), folder, seed, signal)


if __name__ == "__main__":
    name, options_json, seed_text, has_signal = sys.argv[1:]
    chosen = SimulateOptions.model_validate_json(options_json)
    write_practice_folder(Path(name), chosen, int(seed_text), has_signal == "True")
