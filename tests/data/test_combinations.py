"""One planted experiment, saved in random combinations of ways, is never misread."""

import nibabel
import numpy as np
import openpyxl
import pytest

from tests.data import formats
from tests.data.planted import (
    AFFINE,
    BRAIN,
    IMAGES,
    KINDS,
    NAMES,
    ONSETS,
    RESPONSES,
    RUNS,
    SPLIT,
    TRIALS,
    Study,
    assert_right,
    volumes,
)
from voxelsight import InputError

EVERY = np.arange(TRIALS)
CONTAINERS = ["npy", "npz", "mat73", "hdf5", "csv", "nifti", "flattened", "gifti"]
PARTS = {
    "whole": np.full(TRIALS, "all"),
    "runs": np.array([f"run-{run + 8}" for run in RUNS]),
    "parts": np.array([f"part{i // 4 + 1}" for i in EVERY]),
    "kinds": KINDS,
    "sides": SPLIT,
}


def save_responses(study, stem, values, container, turned):
    matrix = values.T if turned else values
    study.path(stem)
    match container:
        case "npy":
            return study.matrix(f"{stem}.npy", matrix)
        case "npz":
            return study.npz(f"{stem}.npz", betas=matrix, tr=2.0)
        case "mat73":
            return formats.mat73(study, f"{stem}.mat", result={"betas": matrix, "tr": 2.0})
        case "hdf5":
            return formats.hdf5(study, f"{stem}.h5", **{"glm/estimates": matrix})
        case "csv":
            titles = (f"{'trial' if turned else 'v'}{i}" for i in range(matrix.shape[1]))
            return study.csv(f"{stem}.csv", **dict(zip(titles, matrix.T, strict=True)))
        case "nifti":
            return study.nifti(f"{stem}.nii.gz", volumes(values))
        case "flattened":
            flat = volumes(values).reshape(-1, 1, 1, len(values))
            return formats.hdf5(study, f"{stem}.hdf5", betasmd=flat)
    arrays = [nibabel.gifti.GiftiDataArray(row) for row in values]
    nibabel.save(nibabel.GiftiImage(darrays=arrays), study.path(f"{stem}.gii"))
    return study.path(f"{stem}.gii")


def save_table(study, pick, stimuli):
    columns = {
        pick("stimulus", "Stim File", "imageName"): stimuli,
        pick("split", "phase", "Set"): pick(SPLIT, np.char.upper(SPLIT)),
        "trial_type": KINDS,
        pick("run", "Run #"): RUNS + 8,
        "onset": [
            f"{onset + 0.5}".replace(".", mark) for mark in [pick(".", ",")] for onset in ONSETS
        ],
        "note": ["déjà vu; ok, yes"] * TRIALS,
    }
    rows = pick(EVERY, EVERY, np.argsort(stimuli), np.argsort(KINDS, kind="stable"))
    if pick(False, True):  # a rest before each run
        rest = {"trial_type": "rest", "onset": "0", "note": ""}
        rows = np.r_[TRIALS : TRIALS + 3, rows][np.argsort(np.r_[1:4, RUNS[rows]], kind="stable")]
        columns = {
            name: [*own, *([9, 10, 11] if "un" in name else [rest.get(name, "n/a")] * 3)]
            for name, own in columns.items()
        }
    dialect = pick(",", ";", "\t", "xlsx")
    if dialect != "xlsx":
        encoding = pick("utf-8", "utf-8-sig", "cp1252", "utf-16")
        return study.csv("trials.txt", rows, dialect, encoding, **columns)
    book = openpyxl.Workbook()
    for row in [
        ["Subject 4"],
        list(columns),
        *([str(c[r]) for c in columns.values()] for r in rows),
    ]:
        book.active.append(row)
    book.save(study.path("trials.xlsx"))
    return study.path("trials.xlsx")


def save_stimuli(study, pick):
    """The images, and what the table calls each trial's."""
    layout = pick("flat", "folders", "array")
    if layout == "array":
        stack = pick(IMAGES, np.moveaxis(IMAGES, 0, 2), IMAGES[:, None].repeat(3, 1) / 255)
        return study.matrix("stimuli.npy", stack), (EVERY + pick(0, 1)).tolist()
    paths = [f"{kind}/{(KINDS[:i] == kind).sum()}.png" for i, kind in enumerate(KINDS)]
    names = NAMES if layout == "flat" else paths
    spell = pick(str, lambda name: name[:-4], lambda name: "C:\\x\\" + name.replace("/", "\\"))
    return study.photos(names), list(map(spell, names))


def read_a_combination(study, seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    container, turned, labels = pick(*CONTAINERS), pick(False, True), PARTS[pick(*PARTS)]
    stem = pick("betas_{}", "{}/betas", "derivatives/{}/glm/sub-04_{}")
    files = [
        save_responses(study, stem.format(own, own), RESPONSES[labels == own], container, turned)
        for own in dict.fromkeys(labels)
    ]
    files = pick(files, sorted(files), [files[i] for i in rng.permutation(len(files))])
    mask = None
    if container in ("nifti", "flattened"):
        image = nibabel.Nifti1Image(BRAIN.astype(np.uint8), AFFINE)
        if container == "nifti" and pick(False, True):
            image = image.as_reoriented([[1, -1], [0, 1], [2, -1]])
        nibabel.save(image, mask := study.path("mask.nii"))
    images, stimuli = save_stimuli(study, pick)
    return study.load(files, images, save_table(study, pick, stimuli), mask)


@pytest.mark.parametrize("batch", range(4))
def test_any_combination_is_read_rightly_or_refused(tmp_path, batch):
    refusals = []
    for seed in range(25 * batch, 25 * batch + 25):
        (folder := tmp_path / str(seed)).mkdir()
        try:
            dataset = read_a_combination(Study(folder), seed)
        except InputError as error:
            refusals.append(str(error))
        else:
            assert_right(dataset, split=True)
    assert len(refusals) <= 2, refusals
    assert all("Say which with" in refusal or "Say what" in refusal for refusal in refusals)
