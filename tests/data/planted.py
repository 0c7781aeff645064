"""A small experiment whose right reading is known, and ways to save it as labs do."""

import csv
from dataclasses import dataclass

import nibabel
import numpy as np
from PIL import Image

from tests.data.conftest import Lab

TRIALS, SHAPE = 48, (4, 6, 5)
AFFINE = np.array([[3.0, 0, 0, -6], [0, 3, 0, -9], [0, 0, 3, -3], [0, 0, 0, 1]])
_rng = np.random.default_rng(7)
BRAIN = _rng.random(SHAPE) < 0.35
VOXELS = int(BRAIN.sum())
FRONT = BRAIN & (np.arange(6) < 3)[:, None]
_tiles = _rng.integers(10, 246, (TRIALS, 2, 2))
IMAGES = np.kron(_tiles, np.ones((8, 8))).astype(np.uint8)
NOISE = _rng.normal(size=(TRIALS, VOXELS)).astype(np.float32)
_signal = (_tiles.reshape(TRIALS, 4) - 128) / 50 @ _rng.normal(size=(4, VOXELS))
RESPONSES = (_signal + NOISE / 2).astype(np.float32)
NAMES = [f"photo{number}.png" for number in _rng.permutation(TRIALS)]
KINDS = _rng.permutation(["cat", "tool"] * (TRIALS // 2))
RUNS = np.arange(TRIALS) // 16 + 1
ONSETS = np.arange(TRIALS) % 16 * 4.0
SPLIT = np.array(["train"] * 40 + ["test"] * 8)


def volumes(responses):
    filled = np.zeros((*SHAPE, len(responses)), np.float32)
    filled[BRAIN] = responses.T
    return filled


@dataclass
class Study(Lab):
    def path(self, name):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def matrix(self, name="betas.npy", responses=RESPONSES):
        np.save(self.path(name), responses)
        return self.folder / name

    def nifti(self, name, values, affine=AFFINE, description=""):
        image = nibabel.Nifti1Image(np.asarray(values, np.float32), affine)
        image.header["descrip"] = description
        nibabel.save(image, self.path(name))
        return self.folder / name

    def photos(self, names=NAMES, images=IMAGES):
        for name, image in zip(names, images, strict=True):
            Image.fromarray(image).save(self.path(f"photos/{name}"))
        return self.folder / "photos"

    def csv(self, name="trials.csv", rows=slice(None), delimiter=",", encoding="utf-8", **columns):
        body = np.array(list(zip(*columns.values(), strict=True)), object)[rows]
        with self.path(name).open("w", newline="", encoding=encoding) as file:
            csv.writer(file, delimiter=delimiter).writerows([list(columns), *body])
        return self.folder / name

    def usual(self, files=None, **more):
        """Import `files`, with the images and a plain table unless others are given."""
        images = more.pop("images") if "images" in more else self.photos()
        trials = more.pop("trials") if "trials" in more else self.csv(stimulus=NAMES)
        return self.load(files or self.matrix(), images, trials, **more)


def trials_in(dataset):
    """The planted trial of each of the dataset's, whose image must be the one that it saw."""
    gaps = np.abs(dataset.responses[:, None] - RESPONSES).max(2)
    assert gaps.min(1).max() < 1e-4
    found = gaps.argmin(1)
    shown = dataset.images[dataset.trials.stimulus][..., 0].astype(int)
    assert np.abs(shown - IMAGES[found]).max() <= 1
    return found.tolist()


def assert_right(dataset, split=False):
    found = trials_in(dataset)
    assert sorted(found) == list(range(TRIALS))
    assert not split or dataset.trials.split == SPLIT[found].tolist()
