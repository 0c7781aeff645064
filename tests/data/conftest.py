import io
import zipfile
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import pytest
from PIL import Image

from benchmarks.direct import Direct
from voxelsight.http import uploads
from voxelsight.paths import with_folders
from voxelsight_data.dataset import Dataset

RNG = np.random.default_rng(0)
# Twelve images; the first ten train once, and the last two are tested twice.
IMAGES = RNG.integers(0, 256, (12, 8, 8)).astype(np.uint8)
STIMULUS = np.array([3, 0, 7, 1, 9, 2, 8, 4, 6, 5, 10, 11, 10, 11])
SPLIT = ["train"] * 10 + ["test"] * 4
RESPONSES = (RNG.integers(-900, 900, (14, 24)) / 300).astype(np.float32)
NAMES = [f"n0151887{i % 10}_{100 * i + 10}" for i in range(12)]


def encoded(image, format="PNG", **options):
    content = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        content, format, **options
    )
    return content.getvalue()


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@dataclass
class Lab:
    folder: object

    def text(self, name, content, encoding="utf-8"):
        (self.folder / name).write_bytes(content.encode(encoding))
        return self.folder / name

    def npy(self, name, array):
        np.save(self.folder / name, array)
        return self.folder / name

    def npz(self, name, **arrays):
        np.savez(self.folder / name, **arrays)
        return self.folder / name

    def images(self, names=NAMES):
        return write_zip(
            self.folder / "images.zip",
            {f"set/{n}.png": encoded(i) for n, i in zip(names, IMAGES, strict=False)},
        )

    def table(self):
        rows = [f"{NAMES[s]}.png,{split}\n" for s, split in zip(STIMULUS, SPLIT, strict=True)]
        return self.text("trials.csv", "stimulus,split\n" + "".join(rows))

    def load(self, files, images=None, trials=None, mask=None, rois=None, **options):
        given = {
            "files": files,
            "images": images,
            "trials": trials,
            "mask": mask,
            "rois": list((rois or {}).values()),
        }
        direct = Direct(self.folder / "made")
        with ExitStack() as stack:

            def sent(slot, path, folder):
                """Packed and named as the client would send it."""
                path = stack.enter_context(uploads.as_file(path, slot))
                content = direct.made[direct.file(path)]
                name = folder + path.name
                direct.made[slot + name] = replace(content, id=slot + name, name=name)
                return direct.made[slot + name]

            inputs = {
                slot: [
                    sent(slot, *own)
                    for own in with_folders(paths if isinstance(paths, list) else [paths])
                ]
                for slot, paths in given.items()
                if paths is not None
            }
            made = direct.step(
                "import-dataset", options | {"roi_names": list(rois or {})}, **inputs
            )
        self.made = made
        self.summary = made.summary.as_stored()
        return Dataset.open(made.path)


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def assert_is_the_dataset(dataset, split=SPLIT):
    np.testing.assert_allclose(dataset.responses, RESPONSES, atol=1e-6)
    np.testing.assert_array_equal(dataset.images[dataset.trials.stimulus][..., 1], IMAGES[STIMULUS])
    assert len(dataset.images) == 12
    assert split is None or dataset.trials.split == split


@pytest.fixture
def study(tmp_path):
    from tests.data.planted import Study

    return Study(tmp_path)
