"""The steps that make datasets and image sets."""

from pathlib import Path

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import (
    DrawOptions,
    ImageSetOptions,
    ImportOptions,
    SimulateOptions,
)
from voxelsight.schemas.work import Input, Summary, Work
from voxelsight_data import importing
from voxelsight_data.account import Account
from voxelsight_data.archives import scratch_beside
from voxelsight_data.capacity import require_memory
from voxelsight_data.contents import Uploads
from voxelsight_data.dataset import ImageSet, save_names
from voxelsight_data.drawing import draw_stimuli
from voxelsight_data.duplicates import find_duplicates
from voxelsight_data.inspection import contact_sheet, summarise
from voxelsight_data.readers import read_pictures
from voxelsight_data.simulation import simulate
from voxelsight_data.sources import Source
from voxelsight_data.thumbnails import make_thumbnails
from voxelsight_data.writing import write_images


def _sources(files: list[Input]) -> list[Source]:
    return [Source(file.name, file.path) for file in files]


def _hashes(inputs: dict[str, list[Input]]) -> Summary:
    return {
        "files": [
            {"name": file.name, "sha256": file.key} for files in inputs.values() for file in files
        ]
    }


def import_dataset(work: Work[ImportOptions]) -> Summary:
    rois = _sources(work.all("rois"))
    names = work.options.roi_names or [roi.stem for roi in rois]
    if len(names) != len(rois):
        raise InputError(f"roi_names has {len(names)} names for {len(rois)} files.")
    files, images, trials, masks = (
        _sources(work.all(slot)) for slot in ("files", "images", "trials", "mask")
    )
    uploads = Uploads(
        files, images, trials, next(iter(masks), None), list(zip(names, rois, strict=True))
    )
    with scratch_beside(work.out) as scratch:
        importing.import_dataset(uploads, work.options, work.out, scratch, work.monitor)
    return summarise(work.out, scratch.account) | _hashes(work.inputs)


def _finish_images(out: Path, names: list[str]) -> Summary:
    save_names(out, names)
    images = ImageSet.open(out).images
    contact_sheet(images, list(enumerate(names[:32])), out / "preview.png")
    return {"images": len(names), "image_size": images.shape[1]}


def import_images(work: Work[ImageSetOptions]) -> Summary:
    with scratch_beside(work.out) as scratch:
        pictures = read_pictures(
            _sources(work.all("files")), ImportOptions(**work.options.model_dump()), scratch
        )
        rows = list(range(len(pictures.names)))
        path = work.out / "images.npy"
        write_images(pictures, rows, path, work.options, work.monitor, scratch.account)
    remarks = {"notes": scratch.account.notes, "unused": scratch.account.unused}
    return _finish_images(work.out, pictures.names) | remarks | _hashes(work.inputs)


def draw_images(work: Work[DrawOptions]) -> Summary:
    # Its own stream of numbers, so that it never repeats a simulated subject's stimuli.
    images, categories = draw_stimuli(
        work.options.count, work.options.size, np.random.default_rng([1, work.seed, 1])
    )
    np.save(work.out / "images.npy", images)
    return _finish_images(
        work.out, [f"{category}-{row}" for row, category in enumerate(categories)]
    )


def simulate_subject(work: Work[SimulateOptions]) -> Summary:
    options, rng = work.options, np.random.default_rng([2, work.seed, 2])
    count = options.train_stimuli + options.test_stimuli
    # Each stimulus has 14 maps of 64 x 64 floats at once.
    require_memory(
        f"Simulating {count:,} stimuli", count * 14 * 64**2 * 4, "Lower `train_stimuli`."
    )
    work.monitor.progress(0, "simulating a subject")
    if work.all("images"):
        images, labels = ImageSet.open(work.one("images").path).images[: 2 * count], None
        thumbnails = make_thumbnails(images)
        later = [max(a, b) for a, b in find_duplicates(thumbnails, thumbnails) if a != b]
        images = np.delete(images, later, axis=0)[:count]
        if len(images) < count:
            raise InputError(
                f"{work.one('images').name} has {len(images):,} distinct images, but the subject "
                f"is to see {count:,}."
            )
    else:
        images, labels = draw_stimuli(count, options.size, rng)
    simulate(images, labels, options, work.seed).save(work.out)
    account = Account(["This subject is simulated. No brain made these responses."])
    return summarise(work.out, account, simulated=True)
