"""Taking in pictures that were made elsewhere, as a step."""

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import OutsideOptions
from voxelsight.schemas.selection import NO_IMAGE, choose_sides, stimuli_by_side
from voxelsight.schemas.work import Summary, Work
from voxelsight_data.dataset import ImageSet
from voxelsight_data.duplicates import find_duplicates
from voxelsight_data.pairing import match_names
from voxelsight_models.compute import gather
from voxelsight_models.results import list_targets, write_result
from voxelsight_models.steps.inputs import dataset_of, thumbnails_in


def _seen_in_training(work: Work[OutsideOptions]) -> int:
    """How many test stimuli are among the dataset's training images, or have duplicates there.

    Whatever made the pictures is taken to have trained on all of those.
    """
    shown = stimuli_by_side(dataset_of(work).trials, work.selection)
    thumbnails = thumbnails_in(work.one("dataset").path)
    pairs = find_duplicates(thumbnails[shown["train"]], thumbnails[shown["test"]])
    duplicated = {shown["test"][place] for _, place in pairs}
    return len(duplicated | (set(shown["train"]) & set(shown["test"])))


def import_reconstructions(work: Work[OutsideOptions]) -> Summary:
    """Each picture has its stimulus's name. An array has one for each, in the report's order."""
    trials, given = dataset_of(work).trials, ImageSet.open(work.one("images").path)
    targets = [
        t
        for t in list_targets(trials, choose_sides(trials, work.selection).test, True)
        if t.stimulus != NO_IMAGE
    ]
    label, names = work.one("images").name, [target.name for target in targets]
    rows = match_names(set(names), given.names, label, "The dataset")
    if given.names == [str(row) for row in range(len(names))]:
        rows = {name: row for row, name in enumerate(names)}
    if missing := [name for name in names if name not in rows]:
        raise InputError(
            f"{label} has no picture for {len(missing):,} of the {len(names):,} test stimuli, "
            f"such as {missing[0]}.\nName each picture after its stimulus."
        )
    pictures = gather(
        [(given.images, np.array([rows[name] for name in names], int))], work.options.size
    )
    write_result(work.out, work.options.method, targets, pictures.numpy(), {})
    return {
        "method": work.options.method,
        "model": None,
        "dataset": work.one("dataset").key,
        "targets": len(targets),
        "seen_in_training": _seen_in_training(work),
        "steps": [],
    }
