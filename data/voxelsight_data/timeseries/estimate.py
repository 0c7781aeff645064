"""One response for each trial and voxel, from runs and their events."""

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from voxelsight.schemas.errors import InputError
from voxelsight_data.dataset import Array
from voxelsight_data.timeseries.alignment import reconcile
from voxelsight_data.timeseries.passes import Progress, Session, announce
from voxelsight_data.timeseries.responses import Alignment, Quality, Responses
from voxelsight_data.timeseries.run import Run
from voxelsight_data.timeseries.selection import select
from voxelsight_data.timeseries.staging import StagedRun, stage


def _read(run: Run) -> Array:
    return np.asarray(run.series() if callable(run.series) else run.series)


def _stage_all(
    runs: Sequence[Run], folder: Path, progress: Progress, reader: ThreadPoolExecutor
) -> list[StagedRun]:
    """The `reader` unpacks each run while the one before it is staged."""
    ahead = reader.submit(_read, runs[0])
    staged: list[StagedRun] = []
    for index, run in enumerate(runs):
        announce(progress, "reading runs", index, len(runs))
        series = ahead.result()
        if index + 1 < len(runs):
            ahead = reader.submit(_read, runs[index + 1])
        staged.append(stage(run, series, run.name or f"run {index + 1}", folder / str(index)))
        first, last = staged[0], staged[-1]
        if len(first.varies) != len(last.varies):
            raise InputError(
                f"{first.name} has {len(first.varies):,} voxels, but {last.name} has "
                f"{len(last.varies):,}. Every run needs the same voxels."
            )
        if first.in_percent != last.in_percent:
            raw, demeaned = (first, last) if first.in_percent else (last, first)
            raise InputError(
                f"{demeaned.name} has had its mean removed, but {raw.name} has not, so their "
                "responses would be in different units. Preprocess every run alike."
            )
    return [run for run in staged if run.events.is_trial.any()]


def _collect(by_run: Iterator[Array], shape: tuple[int, int], out: Path | None) -> Array:
    if out is None:
        return np.concatenate([np.ascontiguousarray(values) for values in by_run])
    with out.open("wb") as file:  # not through a map, whose pages would count as our memory
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for values in by_run:
            values.astype("<f4", order="C").tofile(file)
    mapped: Array = np.load(out, mmap_mode="r")
    return mapped


def estimate_responses(
    runs: Sequence[Run],
    out: Path | None = None,
    scratch: Path | None = None,
    progress: Progress = lambda share, doing: None,
) -> Responses:
    """Estimate every trial's response in every voxel, and how far to trust them.

    With `out`, the responses are written to that `.npy` file and mapped from it. The runs are
    staged under `scratch` (by default the system's temporary folder), at 4 bytes a value.
    """
    places = [np.flatnonzero(run.events.is_trial) for run in runs]
    counts = [len(each) for each in places]
    if not sum(counts):
        raise InputError("None of the events is a trial, so there is no response to estimate.")
    with (
        tempfile.TemporaryDirectory(dir=scratch) as folder,
        ThreadPoolExecutor(1) as reader,
        threadpool_limits(1, "blas"),  # these products are too small to share; several run at once
    ):
        session = Session(_stage_all(runs, Path(folder), progress, reader), progress)
        survey = session.survey()
        spectra, scan = session.model_noise(survey)
        choices, alignments = session.choose(spectra, scan)
        values = _collect(session.responses(spectra, choices), (sum(counts), len(spectra)), out)
    overall, alignments = reconcile(scan.alignment(), alignments, survey.all_events)
    run_alignments, components = [Alignment(None, False)] * len(runs), [0] * len(runs)
    for index, run, own in zip(np.flatnonzero(counts), session.runs, alignments, strict=True):
        run_alignments[index] = own
        components[index] = session.nuisance[run.path].components
    responding, kept = select(choices, session.varies)
    quality = Quality(
        variance_explained=choices.explained.astype(np.float32),
        delay=np.where(responding, choices.delay, np.nan).astype(np.float32),
        responding=responding,
        kept=kept,
        alignment=overall,
        run_alignments=run_alignments,
        components=components,
    )
    in_percent = session.runs[0].in_percent
    return Responses(
        values,
        runs=np.repeat(np.arange(len(runs)), counts),
        events=np.concatenate(places),
        units="percent signal change" if in_percent else "the runs' own units",
        quality=quality,
    )
