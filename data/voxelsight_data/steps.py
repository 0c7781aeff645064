"""The steps that make datasets and image sets, and the one that takes in an exported model."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import (
    DrawOptions,
    ImageSetOptions,
    ImportOptions,
    Options,
    SimulateOptions,
)
from voxelsight.schemas.resources import ExportedModel
from voxelsight.schemas.work import Input, Summary, Work
from voxelsight_data import importing
from voxelsight_data.copies import find_copies, fingerprints
from voxelsight_data.dataset import ImageSet, save_names
from voxelsight_data.drawing import draw_stimuli
from voxelsight_data.inspection import contact_sheet, summarise
from voxelsight_data.readers import read_pictures
from voxelsight_data.simulation import simulate
from voxelsight_data.sources import Scratch, Source, reading
from voxelsight_data.writing import write_images

MANIFEST = "voxelsight-model.json"


@contextmanager
def _scratch(out: Path) -> Iterator[Scratch]:
    """Beside the output, since the system's temporary folder is often small or in memory."""
    with TemporaryDirectory(dir=out.parent) as folder, Scratch(Path(folder)) as scratch:
        yield scratch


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
    uploads = importing.Uploads(
        files, images, trials, next(iter(masks), None), list(zip(names, rois, strict=True))
    )
    with _scratch(work.out) as scratch:
        dropped, remarks = importing.import_dataset(
            uploads, work.options, work.out, scratch, work.monitor
        )
    return summarise(work.out, dropped, remarks) | _hashes(work.inputs)


def _finish_images(out: Path, names: list[str]) -> Summary:
    save_names(out, names)
    images = ImageSet.open(out).images
    contact_sheet(images, list(enumerate(names[:32])), out / "preview.png")
    return {"images": len(names), "image_size": images.shape[1]}


def import_images(work: Work[ImageSetOptions]) -> Summary:
    with _scratch(work.out) as scratch:
        pictures = read_pictures(
            _sources(work.all("files")), ImportOptions(**work.options.model_dump()), scratch
        )
        rows = list(range(len(pictures.names)))
        remarks = write_images(pictures, rows, work.out / "images.npy", work.options, work.monitor)
    return _finish_images(work.out, pictures.names) | {"notes": remarks} | _hashes(work.inputs)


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
    work.monitor.progress(0, "simulating a subject")
    if work.all("images"):
        images, labels = ImageSet.open(work.one("images").path).images[: 2 * count], None
        prints = fingerprints(images)
        images = np.delete(images, [a for a, b in find_copies(prints, prints) if a > b], axis=0)[
            :count
        ]
        if len(images) < count:
            raise InputError(
                f"{work.one('images').name} has {len(images):,} distinct images, but the subject "
                f"is to see {count:,}."
            )
    else:
        images, labels = draw_stimuli(count, options.size, rng)
    simulate(images, labels, options, work.seed).save(work.out)
    return summarise(
        work.out, {}, ["This subject is simulated. No brain made these responses."], simulated=True
    )


def import_model(work: Work[Options]) -> Summary:
    (source,) = _sources(work.all("file"))
    with _scratch(work.out) as scratch:
        members = (
            {member.name: member for member in scratch.members(source)}
            if source.kind == "tar"
            else {}
        )
        if MANIFEST not in members:
            raise InputError(
                f"{source.name} is not an exported model.\n"
                "Make one with `voxelsight models export`."
            )
        with reading(source.name), members.pop(MANIFEST).open() as file:
            manifest = ExportedModel.model_validate(json.load(file))
        for name, member in members.items():
            if not name.endswith((".safetensors", ".json", ".npy", ".png")):
                raise InputError(f"{source.name} holds {name}. No model has such a file.")
            (work.out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(scratch.extract(member).path, work.out / name)
    return manifest.model_dump()
