"""A small BIDS folder, and ways to spoil it."""

import csv
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np

from voxelsight.schemas.data_options import SimulateOptions
from voxelsight_data.simulation.practice import write_practice_folder

SPACE = "MNI152NLin2009cAsym"
SMALL = {
    "train_stimuli": 48,
    "test_stimuli": 12,
    "test_repeats": 2,
    "run_length": 24,
    "voxels": 140,
    "signal": 0.9,
    "size": 32,
}


def read_table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter="\t")
        writer.writeheader()
        writer.writerows(rows)
    return path


@dataclass
class Scan:
    """Two training runs and a test run, of 24 trials each."""

    root: Path

    @classmethod
    def simulate(cls, root, seed=0, signal=True, **options):
        write_practice_folder(root, SimulateOptions(**SMALL | options), seed, signal)
        return cls(root)

    def copy(self, root):
        return Scan(shutil.copytree(self.root, root))

    @property
    def prepared(self):
        return self.root / "derivatives/fmriprep/sub-01/func"

    @property
    def bolds(self):
        return sorted(self.prepared.glob("*_bold.nii.gz"))

    @property
    def sidecars(self):
        return sorted(self.prepared.glob("*_bold.json"))

    @property
    def masks(self):
        return sorted(self.prepared.glob("*_mask.nii.gz"))

    @property
    def confounds(self):
        return sorted(self.prepared.glob("*_timeseries.tsv"))

    @property
    def events(self):
        return sorted(self.root.glob("sub-01/func/*_events.tsv"))

    def region(self, name):
        return next(self.root.glob(f"derivatives/regions/**/*label-{name}_mask.nii.gz"))

    def change_events(self, column, change, runs=slice(None)):
        for path in self.events[runs]:
            write_table(path, [r | {column: change(r[column])} for r in read_table(path)])

    def change_sidecars(self, **fields):
        """A field that is None is removed."""
        for path in self.sidecars:
            content = json.loads(path.read_text()) | fields
            path.write_text(json.dumps({k: v for k, v in content.items() if v is not None}))

    def duplicate(self, old, new):
        """Every file of fMRIPrep's with `old` in its name, again with `new` there."""
        for path in list(self.prepared.glob(f"*{old}*")):
            shutil.copy(path, path.with_name(path.name.replace(old, new)))

    def series(self, run):
        """(volumes, voxels) of the brain."""
        inside = nibabel.load(self.masks[run]).get_fdata() > 0
        return nibabel.load(self.bolds[run]).get_fdata(dtype=np.float32)[inside].T


def resave(path, change=lambda values: values, shift=0, tr=None, unit=None):
    """The same NIfTI file with other values, another place along x, or another TR."""
    image = nibabel.load(path)
    affine = image.affine + shift * np.outer(np.eye(4)[0], np.eye(4)[3])
    changed = nibabel.Nifti1Image(change(np.asarray(image.dataobj)), affine, image.header)
    if tr:
        changed.header.set_zooms((*image.header.get_zooms()[:3], tr))
    if unit:
        changed.header.set_xyzt_units("mm", unit)
    changed.to_filename(path)
