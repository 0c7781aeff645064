"""The simulated subject as a BIDS folder, with what fMRIPrep would make of it."""

import csv
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

from voxelsight_data.dataset import Array, Dataset
from voxelsight_data.simulation import scanner
from voxelsight_data.simulation.scanner import Brain, ScannedRun, record

SUBJECT, TASK, SPACE = "sub-01", "images", "MNI152NLin2009cAsym"
MILLIMETRES = 3.0
MEAN, SPREAD = 1.2, 0.7  # of the responses, in percent
MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]
HEAD_RADIUS = 50  # mm, which turns rotations into framewise displacement


def _write_json(path: Path, content: Mapping[str, object]) -> None:
    path.write_text(json.dumps(content, indent=2), encoding="utf-8")


def _write_table(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows([header, *rows])


def _write_image(path: Path, volume: Array) -> None:
    affine = np.diag([MILLIMETRES] * 3 + [1])
    affine[:3, 3] = -MILLIMETRES * (np.array(volume.shape[:3]) - 1) / 2
    image = nibabel.Nifti1Image(volume, affine)
    image.header.set_xyzt_units("mm", "sec")
    image.header.set_zooms((MILLIMETRES, MILLIMETRES, MILLIMETRES, scanner.TR)[: volume.ndim])
    image.to_filename(path)


def _write_confounds(path: Path, scanned: ScannedRun) -> None:
    volumes = len(scanned.motion)
    steps = np.diff(scanned.motion, axis=0, prepend=np.nan)
    columns = {
        "global_signal": scanned.series.mean(1),
        "dvars": np.diff(scanned.series, axis=0, prepend=np.nan).std(1),
        "framewise_displacement": np.abs(steps) @ np.repeat([1, HEAD_RADIUS], 3),
        "cosine00": np.cos(np.pi * (np.arange(volumes) + 0.5) / volumes) * np.sqrt(2 / volumes),
    }
    for volume in range(scanner.NON_STEADY):
        columns[f"non_steady_state_outlier{volume:02}"] = np.arange(volumes) == volume
    for name, values, change in zip(MOTION, scanned.motion.T, steps.T, strict=True):
        columns |= {name: values, f"{name}_derivative1": change}
        columns |= {f"{name}_power2": values**2, f"{name}_derivative1_power2": change**2}
    table = np.column_stack(list(columns.values()))
    rows = [["n/a" if np.isnan(value) else f"{value:.8g}" for value in row] for row in table]
    _write_table(path, list(columns), rows)


def _stimulus_file(dataset: Dataset, stimulus: int) -> str:
    return f"image{stimulus + 1:0{len(str(len(dataset.images)))}}.png"


def _write_events(path: Path, dataset: Dataset, rows: Array, scanned: ScannedRun) -> None:
    trials = dataset.trials
    events: list[tuple[float, float, str, str, str, str]] = []
    for onset, row in zip(scanned.onsets, rows, strict=True):
        file = _stimulus_file(dataset, trials.stimulus[row])
        category = trials.category[row] if trials.category else "n/a"
        events.append((onset, scanner.SHOWN, "image", file, category, trials.split[row]))
    events += [(onset, 0.3, "button", "n/a", "n/a", "n/a") for onset in scanned.presses]
    header = ["onset", "duration", "trial_type", "stim_file", "category", "split"]
    _write_table(path, header, sorted(events))


def _write_descriptions(folder: Path) -> None:
    about = {"Name": "A simulated subject. No brain made these data.", "BIDSVersion": "1.9.0"}
    _write_json(folder / "dataset_description.json", about | {"DatasetType": "raw"})
    for name, maker in (("fmriprep", "fMRIPrep"), ("regions", "Voxelsight")):
        made = {"DatasetType": "derivative", "GeneratedBy": [{"Name": maker}]}
        _write_json(folder / "derivatives" / name / "dataset_description.json", about | made)
    _write_table(folder / "participants.tsv", ["participant_id"], [[SUBJECT]])
    sidecar = {"TaskName": TASK, "RepetitionTime": scanner.TR}
    _write_json(folder / f"task-{TASK}_bold.json", sidecar)
    columns = {"category": "What the image shows.", "split": "Whether it is for training or test."}
    described = {name: {"Description": text} for name, text in columns.items()}
    _write_json(folder / f"task-{TASK}_events.json", described)


def scan_subject(dataset: Dataset, folder: Path, seed: int = 0, signal: bool = True) -> None:
    """Write the runs in which a simulated `dataset`'s responses are the trials' true ones.

    Its voxels are the back of a larger brain, and its regions are masks in `derivatives/regions`.
    Without `signal`, nothing in the brain responds to anything.
    """
    rng = np.random.default_rng([3, seed])
    raw, stimuli = folder / SUBJECT / "func", folder / "stimuli"
    prepared = folder / "derivatives" / "fmriprep" / SUBJECT / "func"
    regions = folder / "derivatives" / "regions" / SUBJECT / "anat"
    for each in (raw, stimuli, prepared, regions):
        each.mkdir(parents=True, exist_ok=True)
    _write_descriptions(folder)
    for stimulus, image in enumerate(dataset.images):
        Image.fromarray(image).save(stimuli / _stimulus_file(dataset, stimulus))
    brain = Brain.around(dataset.responses.shape[1], rng)
    for name, columns in dataset.voxels.rois.items():
        inside = np.isin(np.arange(len(brain.cells)), columns).astype(np.uint8)
        path = regions / f"{SUBJECT}_space-{SPACE}_label-{name}_mask.nii.gz"
        _write_image(path, brain.volume(inside))
    scale = SPREAD / np.median(dataset.responses.std(0))
    runs = np.array(dataset.trials.run)
    sidecar = {"RepetitionTime": scanner.TR, "SkullStripped": False, "TaskName": TASK}
    sidecar |= {"SliceTimingCorrected": True, "StartTime": scanner.START_TIME, "Simulated": True}
    for number, run in enumerate(dict.fromkeys(runs), 1):
        rows = np.flatnonzero(runs == run)
        responses = (MEAN + scale * dataset.responses[rows]) * signal
        scanned = record(brain, responses, MEAN * signal, rng)
        stem = f"{SUBJECT}_task-{TASK}_run-{number:02}"
        bold = prepared / f"{stem}_space-{SPACE}_desc-preproc_bold.nii.gz"
        _write_image(bold, brain.volume(np.rint(scanned.series.T).astype(np.int16)))
        _write_json(prepared / f"{stem}_space-{SPACE}_desc-preproc_bold.json", sidecar)
        mask = brain.volume(np.ones(len(brain.cells), np.uint8))
        _write_image(prepared / f"{stem}_space-{SPACE}_desc-brain_mask.nii.gz", mask)
        _write_confounds(prepared / f"{stem}_desc-confounds_timeseries.tsv", scanned)
        shutil.copyfile(bold, raw / f"{stem}_bold.nii.gz")  # it needed no preprocessing
        _write_events(raw / f"{stem}_events.tsv", dataset, rows, scanned)
