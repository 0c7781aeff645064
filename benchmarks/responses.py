"""Responses from time series, against nilearn's."""

import os
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from nilearn.glm.first_level import FirstLevelModel, make_first_level_design_matrix, run_glm
from scipy import stats
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score

from benchmarks.memory import peak_memory, reset_peak_memory
from benchmarks.scans import DESIGNS, PLAIN, Protocol, scan
from voxelsight_data.dataset import Array
from voxelsight_data.timeseries import Events, Run, estimate_responses, write_betas

SEEDS = range(100, 102)  # the estimate's settings were chosen on seeds below 100
ALIGNMENT_SEEDS = range(100, 110)
HAXBY_SHIFTS = (0, 5)  # its labels mark the volumes that respond, which come some 5 s after onsets


def _events_table(run: Run) -> pd.DataFrame:
    names = [f"trial{index:04}" for index in range(len(run.events.onsets))]
    return pd.DataFrame(
        {"onset": run.events.onsets, "duration": run.events.durations, "trial_type": names}
    )


def nilearn_responses(runs: list[Run], separate: bool, noise_model: str = "ar1") -> Array:
    """(trials, voxels) by least squares, or by least-squares-separate, with drift and confounds.

    The latter fits once for each trial, so it rounds AR(1) coefficients to 0.05 and not to 0.01.
    """
    found = []
    for run in runs:
        series, trials = np.asarray(run.series, float), len(run.events.onsets)
        with warnings.catch_warnings(action="ignore"):  # of designs that are nearly singular
            design = make_first_level_design_matrix(
                np.arange(len(series)) * run.tr, _events_table(run), "spm", add_regs=run.confounds
            ).to_numpy()
        percent = 100 * (series / series.mean(0) - 1)
        each, nuisance = design[:, :trials], design[:, trials:]
        designs = [np.column_stack([own, each.sum(1) - own, nuisance]) for own in each.T]
        for matrix in designs if separate else [design]:
            labels, fits = run_glm(percent, matrix, noise_model, bins=20 if separate else 100)
            betas = np.zeros((matrix.shape[1], series.shape[1]))
            for label, fit in fits.items():
                betas[:, labels == label] = fit.theta
            found.append(betas[: 1 if separate else trials])
    return np.concatenate(found)


def compare(protocol: Protocol, seed: int) -> tuple[float, float, float]:
    """Ours, then least squares and least-squares-separate under their better noise models."""
    session = scan(protocol, seed)
    theirs = [
        max(session.score(nilearn_responses(session.runs, separate, m)) for m in ("ols", "ar1"))
        for separate in (False, True)
    ]
    return session.score(estimate_responses(session.runs).values), theirs[0], theirs[1]


def accuracy(folder: Path) -> None:
    print("Median correlation with the planted responses: ours, least squares, separate")
    for name, protocol in DESIGNS.items():
        scores = np.array([compare(protocol, seed) for seed in SEEDS])
        ratios = scores[:, 0] / scores[:, 1:].max(1)
        print(f"{name}: {scores.mean(0).round(3)}, at least {ratios.min():.2f}x", flush=True)


def alignment(folder: Path) -> None:
    """How often the check warns: of aligned sessions, silent ones and shifted ones."""
    for name, design in DESIGNS.items():
        protocol, warned = replace(design, runs=4, voxels=400), Counter[str]()
        for seed in ALIGNMENT_SEEDS:
            session = scan(protocol, seed)
            cases = {
                "aligned": session.runs,
                "no signal": scan(replace(protocol, responding=0), seed).runs,
                "6 s off": session.shifted(6),
            }
            for case, runs in cases.items():
                quality = estimate_responses(runs).quality
                checks = [quality.alignment, *quality.run_alignments]
                warned[case] += any(each.misaligned for each in checks)
        print(f"{name}, of {len(ALIGNMENT_SEEDS)}: {dict(warned)}", flush=True)


def haxby_runs(data: Path, early: float) -> tuple[list[Run], Array]:
    """The twelve runs with a trial `early` seconds before each block's labels, and its category."""
    inside = nibabel.load(data / "haxby" / "mask.nii.gz").get_fdata() > 0
    series = nibabel.load(data / "haxby" / "bold.nii.gz").get_fdata()[inside].T
    labels, numbers = np.loadtxt(data / "haxby" / "attributes_literal.txt", str).T
    runs, categories, tr = [], [], 2.5
    for number in dict.fromkeys(numbers):
        own = labels[numbers == number]
        edges = np.flatnonzero(np.r_[True, own[1:] != own[:-1], True])
        shown = own[edges[:-1]] != "rest"
        events = Events.of(tr * edges[:-1][shown] - early, tr * np.diff(edges)[shown])
        runs.append(Run(series[numbers == number], tr, events))
        categories += list(own[edges[:-1]][shown])
    return runs, np.array(categories)


def decoding(responses: Array, categories: Array, runs: Array) -> list[float]:
    """Accuracy with each run held out: ridge and logistic, on responses that are standardised
    over the session, and then within runs.
    """
    within = np.vstack([stats.zscore(responses[runs == run]) for run in np.unique(runs)])
    return [
        float(cross_val_score(model, values, categories, groups=runs, cv=LeaveOneGroupOut()).mean())
        for values in (stats.zscore(responses.astype(float)), within)
        for model in (RidgeClassifier(), LogisticRegression())
    ]


def forrest_agreement(data: Path, by_picture: bool) -> tuple[float, float]:
    """How well blocks of one category correlate, and blocks of different ones."""
    stem = data / "forrest" / "sub-02_task-oneback_run-1"
    volumes = nibabel.load(f"{stem}_bold.nii.gz").get_fdata()
    series = volumes[volumes.mean(3) > volumes.mean() / 2].T
    table = pd.read_csv(f"{stem}_events.tsv", sep="\t")
    onsets, durations = (table[name].to_numpy().reshape(12, 16) for name in ("onset", "duration"))
    events = Events.of(onsets, durations.ravel())
    if not by_picture:
        events = Events.of(onsets[:, 0], onsets[:, -1] + durations[:, -1] - onsets[:, 0])
    found = estimate_responses([Run(series, 2.0, events)])
    blocks = found.values[:, found.quality.kept].reshape(12, -1, found.quality.kept.sum()).mean(1)
    agreement, categories = np.corrcoef(blocks - blocks.mean(0)), table.trial_type.to_numpy()[::16]
    same = categories[:, None] == categories
    return agreement[same & ~np.eye(12, dtype=bool)].mean(), agreement[~same].mean()


def real(folder: Path) -> None:
    data = Path(os.environ["VOXELSIGHT_TEST_DATA"])
    for early in HAXBY_SHIFTS:
        runs, categories = haxby_runs(data, early)
        found = estimate_responses(runs)
        print(f"Haxby, onsets {early} s before the labels: {found.quality.alignment}")
        print("    ours", np.round(decoding(found.values, categories, found.runs), 3))
        for separate, name in ((False, "least squares"), (True, "separate")):
            for model in ("ols", "ar1"):
                scores = decoding(nilearn_responses(runs, separate, model), categories, found.runs)
                print(f"    {name}, {model}", np.round(scores, 3))
    for by_picture, name in ((False, "block"), (True, "picture")):
        same, different = forrest_agreement(data, by_picture)
        print(f"Forrest, a trial for each {name}: {same:.2f} within and {different:.2f} between")


def first_level_model(runs: list[Run], noise_model: str) -> None:
    """One regressor and one contrast for each trial, as nilearn's manual makes a beta series."""
    for run in runs:
        volumes = np.asarray(run.series).T.reshape(-1, 10, 10, len(run.confounds))
        mask = nibabel.Nifti1Image(np.ones(volumes.shape[:3], np.uint8), np.eye(4))
        model = FirstLevelModel(t_r=run.tr, mask_img=mask, noise_model=noise_model)
        table = _events_table(run)
        with warnings.catch_warnings(action="ignore"):
            model.fit(nibabel.Nifti1Image(volumes, np.eye(4)), table, pd.DataFrame(run.confounds))
            for name in table.trial_type:
                model.compute_contrast(name, output_type="effect_size")


def _timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of the processor."""
    wall, processor = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - processor


def speed(folder: Path) -> None:
    runs = scan(PLAIN, SEEDS[0]).runs
    works = {"ours": partial(estimate_responses, runs, scratch=folder)}
    works |= {f"nilearn, {m}": partial(first_level_model, runs, m) for m in ("ar1", "ols")}
    works["nilearn's solver alone, ols"] = partial(nilearn_responses, runs, False, "ols")
    times = np.median([[_timed(work) for work in works.values()] for _ in range(3)], axis=0)
    for name, (wall, processor) in zip(works, times, strict=True):
        print(f"{name}: {wall:.2f} s, {processor:.2f} s of CPU")


def _write_runs(count: int, voxels: int, folder: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """Runs of 300 volumes as float32 .nii.gz, their events and their confounds.

    All are one run, which tiles a smaller brain too widely for gzip to notice.
    """
    protocol = Protocol(1, 160, (3.0, 5.0), tr=2.0, voxels=10_000, responding=0.2)
    run = scan(protocol, SEEDS[0]).runs[0]
    series = np.tile(np.asarray(run.series)[:300], voxels // protocol.voxels)
    image = nibabel.Nifti1Image(series.T.reshape(50, 50, -1, 300, order="F"), np.eye(4))
    image.header.set_zooms((1, 1, 1, run.tr))
    image.to_filename(folder / "bold.nii.gz")
    events = _events_table(run)[["onset", "duration"]]
    events[:144].to_csv(folder / "events.tsv", sep="\t", index=False)
    np.savetxt(folder / "confounds.txt", np.asarray(run.confounds)[:300])

    def copies(name: str) -> list[Path]:
        paths = [folder / f"run-{number + 1:03}_{name}" for number in range(count)]
        for path in paths:
            path.hardlink_to(folder / name)
        return paths

    return copies("bold.nii.gz"), copies("events.tsv"), copies("confounds.txt")


def _from_files(count: int, voxels: int, parent: Path) -> None:
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        runs, events, confounds = _write_runs(count, voxels, Path(folder))
        reset_peak_memory()
        wall, processor = _timed(
            partial(write_betas, runs, Path(folder, "betas"), events, confounds=confounds)
        )
    print(
        f"{count} runs of 300 volumes, 144 trials and {voxels:,} voxels: {wall:.1f} s, "
        f"{processor:.1f} s of CPU, {peak_memory() / 2**30:.2f} GiB",
        flush=True,
    )


def whole_brain(folder: Path) -> None:
    _from_files(12, 200_000, folder)


def scaling(folder: Path) -> None:
    for count in (3, 30):
        _from_files(count, 20_000, folder)
