"""An estimate's quality in figures, and the warnings that follow from them."""

import base64

import numpy as np

from voxelsight.schemas.summaries.quality import MOVED, Motion, ResponseQuality, RunQuality
from voxelsight.schemas.wording import some
from voxelsight_data.prepare.estimates import spread_of
from voxelsight_data.timeseries.responses import Alignment, Responses
from voxelsight_data.timeseries.run import Run
from voxelsight_data.timeseries.selection import FEWEST_RESPONDING

MOSTLY_MOVED = 0.2  # the share of a run's volumes from which its motion is warned of


def _shift(alignment: Alignment) -> float | None:
    return round(alignment.shift, 1) if alignment.misaligned and alignment.shift else None


def assess(
    found: Responses,
    runs: list[Run],
    labels: list[str],
    volumes: list[int],
    motions: list[Motion | None],
    delay_map: bytes,
) -> ResponseQuality:
    """The lists have an entry for each run."""
    quality = found.quality
    return ResponseQuality(
        units=found.units,
        voxels=len(quality.responding),
        responding_voxels=quality.responding.sum(),
        variance_explained=spread_of(quality.variance_explained[quality.responding]),
        delay=spread_of(quality.delay[quality.responding]),
        delay_map=base64.b64encode(delay_map).decode(),
        shift=_shift(quality.alignment),
        runs=[
            RunQuality(
                name=labels[place],
                volumes=volumes[place],
                unsteady_volumes=0 if run.usable is None else np.count_nonzero(~run.usable),
                trials=run.events.is_trial.sum(),
                tr=run.tr,
                start_time=run.start_time,
                confounds=0 if run.confounds is None else run.confounds.shape[1],
                noise_components=quality.components[place],
                motion=motions[place],
                shift=_shift(quality.run_alignments[place]),
            )
            for place, run in enumerate(runs)
        ],
    )


def warnings_of(quality: ResponseQuality, onset_shift: float) -> list[str]:
    """`onset_shift` is what was already added to the onsets."""
    warnings = []
    if quality.shift:
        warnings.append(
            "The events seem misaligned with the runs: the responses fit onsets that are "
            f"{abs(quality.shift):g} s {'later' if quality.shift > 0 else 'earlier'}. Check "
            "whether volumes were removed, or the log's clock began before the scan. "
            f"`onset_shift={round(onset_shift + quality.shift, 2):g}` would move them."
        )
    elif shifted := [f"{run.name} by {run.shift:+g} s" for run in quality.runs if run.shift]:
        warnings.append(
            "Some runs' events seem misaligned, and would fit if their onsets were moved: "
            f"{some(shifted)}. Check those runs' event files."
        )
    if quality.responding_voxels < FEWEST_RESPONDING and (
        quality.responding_voxels < 0.1 * quality.voxels
    ):
        warnings.append(
            f"Only {quality.responding_voxels:,} of {quality.voxels:,} voxels respond to the "
            "trials. Check that the events belong to these runs, and count seconds from each "
            "run's first volume."
        )
    moved = [
        run.name
        for run in quality.runs
        if run.motion and run.motion.moved_volumes > MOSTLY_MOVED * run.volumes
    ]
    if moved:
        warnings.append(
            f"The head moved by more than {MOVED} mm in over {100 * MOSTLY_MOVED:.0f} % of the "
            f"volumes of {some(moved)}."
        )
    return warnings
