"""The steps that make datasets and image sets."""

from pathlib import Path

import numpy as np

from voxelsight.schemas.data_options import (
    DrawOptions,
    ImageSetOptions,
    ImportOptions,
    SimulateOptions,
)
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.steps import Artifact, StepContext
from voxelsight.schemas.summaries.data import (
    DatasetSummary,
    EstimateSummary,
    FileRecord,
    ImageSetSummary,
)
from voxelsight_data.capacity import require_memory
from voxelsight_data.dataset import ImageSet, save_names
from voxelsight_data.duplicates import find_duplicates
from voxelsight_data.io.archives import scratch_beside
from voxelsight_data.io.readers import read_pictures
from voxelsight_data.io.sources import Source
from voxelsight_data.io.writing import write_images
from voxelsight_data.prepare import importing
from voxelsight_data.prepare.account import Account
from voxelsight_data.prepare.contents import Uploads
from voxelsight_data.prepare.estimates import TRIALS_FILE
from voxelsight_data.prepare.inspection import contact_sheet, summarise
from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_data.simulation.subject import simulate
from voxelsight_data.thumbnails import make_thumbnails


def sources_of(files: list[Artifact]) -> list[Source]:
    """Uploaded files, for reading."""
    return [Source(file.name, file.path) for file in files]


def file_records(inputs: dict[str, list[Artifact]]) -> list[FileRecord]:
    """The name and checksum of each file among a step's inputs."""
    files = [file for slot in inputs.values() for file in slot if file.kind == "file"]
    return [FileRecord(name=file.name, sha256=file.key) for file in files]


def _import(
    context: StepContext[ImportOptions], files: list[Source], trials: list[Source]
) -> DatasetSummary:
    rois = sources_of(context.all("rois"))
    names = context.options.roi_names or [roi.stem for roi in rois]
    if len(names) != len(rois):
        raise InputError(f"roi_names has {len(names)} names for {len(rois)} files.")
    images, masks = sources_of(context.all("images")), sources_of(context.all("mask"))
    uploads = Uploads(
        files, images, trials, next(iter(masks), None), list(zip(names, rois, strict=True))
    )
    with scratch_beside(context.out) as scratch:
        importing.import_dataset(uploads, context.options, context.out, scratch, context.monitor)
    summary = summarise(context.out, scratch.account)
    summary.files = file_records(context.inputs)
    return summary


def import_dataset(context: StepContext[ImportOptions]) -> DatasetSummary:
    """A dataset from a lab's files."""
    return _import(context, sources_of(context.all("files")), sources_of(context.all("trials")))


def import_estimate(context: StepContext[ImportOptions]) -> DatasetSummary:
    """The import that an estimate's files would get if the user gave them."""
    estimate = context.one("estimate")
    made = estimate.summary_as(EstimateSummary)
    betas = [Source(name, estimate.path / name) for name in made.betas]
    summary = _import(context, betas, [Source(TRIALS_FILE, estimate.path / TRIALS_FILE)])
    summary.files = [*(made.files or []), *(summary.files or [])]
    return summary


def _finish_images(out: Path, names: list[str]) -> ImageSetSummary:
    save_names(out, names)
    images = ImageSet.open(out).images
    contact_sheet(images, list(enumerate(names[:32])), out / "preview.png")
    return ImageSetSummary(images=len(names), image_size=images.shape[1])


def import_images(context: StepContext[ImageSetOptions]) -> ImageSetSummary:
    """An image set from folders, archives or arrays."""
    with scratch_beside(context.out) as scratch:
        pictures = read_pictures(
            sources_of(context.all("files")), ImportOptions(**context.options.model_dump()), scratch
        )
        rows = list(range(len(pictures.names)))
        path = context.out / "images.npy"
        write_images(pictures, rows, path, context.options, context.monitor, scratch.account)
    summary = _finish_images(context.out, pictures.names)
    summary.notes, summary.unused = scratch.account.notes, scratch.account.unused
    summary.files = file_records(context.inputs)
    return summary


def draw_images(context: StepContext[DrawOptions]) -> ImageSetSummary:
    """An image set of drawn shapes."""
    # Its own stream of numbers, so that it never repeats a simulated subject's stimuli.
    images, categories = draw_stimuli(
        context.options.count, context.options.size, np.random.default_rng([1, context.seed, 1])
    )
    np.save(context.out / "images.npy", images)
    return _finish_images(
        context.out, [f"{category}-{row}" for row, category in enumerate(categories)]
    )


def simulate_subject(context: StepContext[SimulateOptions]) -> DatasetSummary:
    """A dataset of simulated responses, to drawn shapes or to the given images."""
    options, rng = context.options, np.random.default_rng([2, context.seed, 2])
    count = options.train_stimuli + options.test_stimuli
    # Each stimulus has 14 maps of 64 x 64 floats at once.
    require_memory(
        f"Simulating {count:,} stimuli", count * 14 * 64**2 * 4, "Lower `train_stimuli`."
    )
    context.monitor.progress(0, "simulating a subject")
    if context.all("images"):
        images, labels = ImageSet.open(context.one("images").path).images[: 2 * count], None
        thumbnails = make_thumbnails(images)
        later = [max(a, b) for a, b in find_duplicates(thumbnails, thumbnails) if a != b]
        images = np.delete(images, later, axis=0)[:count]
        if len(images) < count:
            raise InputError(
                f"{context.one('images').name} has {len(images):,} distinct images, but the "
                f"subject is to see {count:,}."
            )
    else:
        images, labels = draw_stimuli(count, options.size, rng)
    simulate(images, labels, options, context.seed).save(context.out)
    account = Account()
    account.note_simulated()
    return summarise(context.out, account)
