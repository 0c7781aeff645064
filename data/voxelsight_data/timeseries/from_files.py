"""From runs and event files to a folder with a response for each trial."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from voxelsight.schemas.estimate_options import EstimateOptions
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries.data import EstimateSummary
from voxelsight.schemas.summaries.quality import Motion
from voxelsight.schemas.wording import some
from voxelsight_data.dataset import Array
from voxelsight_data.io import limits
from voxelsight_data.io.archives import Scratch
from voxelsight_data.io.labels import entity
from voxelsight_data.io.table import Table
from voxelsight_data.io.writing import read_pieces
from voxelsight_data.prepare.estimates import TRIALS_FILE, EstimateRecord, pack_marks
from voxelsight_data.timeseries import outputs
from voxelsight_data.timeseries.assessment import assess, warnings_of
from voxelsight_data.timeseries.confounds import Confounds, read_confounds
from voxelsight_data.timeseries.delay_map import draw_delays
from voxelsight_data.timeseries.estimate import estimate_responses
from voxelsight_data.timeseries.event_tables import find_events, read_event_tables
from voxelsight_data.timeseries.responses import Quality
from voxelsight_data.timeseries.run import Run
from voxelsight_data.timeseries.run_sources import RunSources, RunUploads, find_sources
from voxelsight_data.timeseries.series import (
    Series,
    check_same_voxels,
    describe,
    find_mask,
    is_simulated,
    read_series,
    read_timing,
)

ESTIMATING = 0.85  # its share of the progress. Writing takes the rest


@dataclass(frozen=True)
class OpenedRuns:
    """Runs that have passed every check. Each list has an entry for each."""

    runs: list[Run]
    series: list[Series]
    trials: list[Table]
    motions: list[Motion | None]
    inside: Array  # (cells,) bool: the voxels of `runs`
    always_inside: Array  # (cells,) bool: those that lie in the brain in every run


def _confounds(sources: list[RunSources], every: list[Series], scratch: Scratch) -> list[Confounds]:
    if lacking := [run.name for run in sources if not run.confounds]:
        which = "any run" if len(lacking) == len(sources) else some(lacking)
        scratch.account.note(f"There are no confounds for {which}, so motion was not modelled.")
    return [
        read_confounds(run.confounds, run.name, series.volumes) if run.confounds else Confounds()
        for run, series in zip(sources, every, strict=True)
    ]


def open_runs(uploads: RunUploads, options: EstimateOptions, scratch: Scratch) -> OpenedRuns:
    """Their values are read only when the estimate asks for them."""
    sources = find_sources(uploads, options, scratch)
    tables = read_event_tables(sources, options, scratch.account)
    if any(map(is_simulated, sources)):
        scratch.account.note_simulated()
    every = [describe(run, scratch) for run in sources]
    check_same_voxels(every)
    timings = [read_timing(run, own, options.tr) for run, own in zip(sources, every, strict=True)]
    lengths = [own.volumes * tr for own, (tr, _) in zip(every, timings, strict=True)]
    names = [run.name for run in sources]
    events = find_events(tables, names, lengths, options.onset_shift, scratch.account)
    confounds = _confounds(sources, every, scratch)
    inside, always = find_mask(sources, every[0], uploads.mask, options.new_trials, scratch)
    trials = sum(len(own.trials) for own in events)
    limits.check(names[0], trials * int(inside.sum()), limits.VALUES, "values")
    runs = [
        Run(
            series=partial(read_series, run, inside, scratch),
            tr=tr,
            events=own.events,
            start_time=start_time,
            usable=nuisance.usable,
            confounds=nuisance.values,
            name=run.name,
        )
        for run, (tr, start_time), own, nuisance in zip(
            sources, timings, events, confounds, strict=True
        )
    ]
    motions = [own.motion for own in confounds]
    return OpenedRuns(runs, every, [own.trials for own in events], motions, inside, always)


def _labels(names: list[str]) -> list[str]:
    """What the quality's figures call each run."""
    sessions = [entity("session", name) for name in names]
    if all(sessions) and len(set(sessions)) == len(names) > 1:
        return [f"session {session}" for session in sessions]
    labels = [f"run {label}" if label.isdigit() else label for label in outputs.run_labels(names)]
    if len(set(labels)) == len(labels):
        return labels
    return [f"session {session}, {label}" for session, label in zip(sessions, labels, strict=True)]


def _kept(quality: Quality, opened: OpenedRuns) -> Array:
    """Marks (cells,) for the voxels to decode from."""
    kept = np.zeros_like(opened.inside)
    kept[opened.inside] = quality.kept
    return kept & opened.always_inside if (kept & opened.always_inside).any() else kept


def _write_quality_maps(folder: Path, quality: Quality, opened: OpenedRuns) -> None:
    folder.mkdir(exist_ok=True)
    maps = {
        "delay": np.nan_to_num(quality.delay),
        "variance_explained": quality.variance_explained,
        "responding": quality.responding,
    }
    for name, values in maps.items():
        outputs.write_maps(folder / name, [values], 1, opened.inside, opened.series[0])


def estimate_from_files(
    uploads: RunUploads, options: EstimateOptions, folder: Path, scratch: Scratch, monitor: Monitor
) -> EstimateSummary:
    """Write the betas, `trials.tsv` and the maps under `quality/` in `folder`."""
    monitor.progress(0, "checking the runs")
    opened, account = open_runs(uploads, options, scratch), scratch.account
    series, names = opened.series[0], [run.name for run in opened.runs]
    responses_file = scratch.new_path(".npy")
    found = estimate_responses(
        opened.runs,
        responses_file,
        scratch.folder,
        lambda share, doing: monitor.progress(ESTIMATING * share, doing),
    )
    delay_map = draw_delays(found.quality.delay, opened.inside, series.grid)
    volumes = [own.volumes for own in opened.series]
    quality = assess(found, opened.runs, _labels(names), volumes, opened.motions, delay_map)
    record = EstimateRecord(
        space=outputs.written_space(series),
        trials=len(found.values),
        estimated=pack_marks(opened.inside),
        kept=pack_marks(_kept(found.quality, opened)),
        quality=quality,
        simulated=account.simulated,
        notes=account.notes,
        unused=account.unused,
        warnings=warnings_of(quality, options.onset_shift) + account.warnings,
    )

    def rows() -> Iterator[Array]:
        for done, piece in read_pieces(responses_file):
            share = ESTIMATING + (1 - ESTIMATING) * done.start / record.trials
            monitor.progress(share, "writing responses")
            yield from piece

    betas = outputs.write_maps(
        folder / "betas", rows(), record.trials, opened.inside, series, record.model_dump_json()
    )
    outputs.write_trials(folder / TRIALS_FILE, names, opened.trials, options.columns)
    _write_quality_maps(folder / "quality", found.quality, opened)
    (folder / "quality" / "delays.png").write_bytes(delay_map)
    return EstimateSummary(
        trials=record.trials,
        betas=[path.name for path in betas],
        quality=quality,
        notes=record.notes,
        unused=record.unused,
        warnings=record.warnings,
    )
