"""The files of an experiment's report."""

import shutil
from pathlib import Path

import numpy as np
import torch

from voxelsight.schemas.report.experiment import Report, ScoredMethod
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight.schemas.summaries.models import EncoderSummary
from voxelsight.schemas.summaries.results import summaries_of
from voxelsight_data.dataset import Array
from voxelsight_models.image_pool import thumbnails_in
from voxelsight_models.report import output
from voxelsight_models.report.content import ReportInputs


def write_report(folder: Path, report: Report, inputs: ReportInputs) -> None:
    """Write report.json, metrics.csv, grid.png, report.html and each method's pictures."""
    pool = inputs.pool
    images, shown = pool.dataset.images, [target.stimulus for target in report.targets]
    gallery: output.Gallery = {}
    if any(stimulus != NO_IMAGE for stimulus in shown):
        gallery["stimulus"] = _pictures_of(images, shown)
    for made in inputs.methods:
        gallery[made.method] = list(made.pictures)
        shutil.copytree(made.folder / made.method, folder / made.method)
        shutil.copyfile(made.folder / "reconstructions.npy", folder / f"{made.method}.npy")
        for name, array in (("samples", made.samples), ("agreement", made.agreement)):
            if array is not None:
                np.save(folder / f"{made.method}.{name}.npy", array)
    nearest = _nearest(thumbnails_in(pool.datasets[0]), shown, pool.training_stimuli)
    title = "Reconstructions"
    if report.dataset.simulated:
        title += " from a simulated subject"

    output.write_json(folder / "report.json", report)
    output.write_csv(folder / "metrics.csv", _table(report))
    conditions = [target.condition for target in report.targets]
    output.write_grid(folder / "grid.png", gallery, title, conditions)
    output.write_page(
        folder / "report.html",
        "report.html",
        title=title,
        report=report,
        rankers=[made for made in inputs.methods if made.candidates is not None],
        samplers=[made for made in inputs.methods if made.agreement is not None],
        encoders=summaries_of(report.steps, EncoderSummary),
        gallery=gallery | {"nearest training": _pictures_of(images, nearest)},
    )


def _pictures_of(images: Array, stimuli: list[int]) -> list[Array | None]:
    return [None if stimulus == NO_IMAGE else images[stimulus] for stimulus in stimuli]


def _nearest(thumbnails: Array, shown: list[int], train: list[int]) -> list[int]:
    """For each of the stimuli `shown`, the one of `train` with the nearest thumbnail, if any."""
    if not train:
        return [NO_IMAGE] * len(shown)
    pixels = torch.from_numpy(thumbnails).flatten(1).float()
    places = torch.cdist(pixels[shown], pixels[train]).argmin(1).tolist()
    return [
        NO_IMAGE if stimulus == NO_IMAGE else train[place]
        for stimulus, place in zip(shown, places, strict=True)
    ]


def _table(report: Report) -> output.Table:
    """Of metrics.csv. The condition, where there are several, is the last column."""
    table: output.Table = [["method", "stimulus", "trials", *report.metrics]]
    if report.conditions:
        table[0].append("condition")
    known = [target for target in report.targets if target.stimulus != NO_IMAGE]
    for name, method in report.methods.items():
        # Where no image is known, the table still lists the pictures.
        per_image = method.per_image if isinstance(method, ScoredMethod) else {}
        for place, target in enumerate(known or report.targets):
            values = [per_image[metric][place] for metric in report.metrics]
            table.append([name, target.name, len(target.rows), *values])
            if report.conditions:
                table[-1].append(target.condition)
    return table
