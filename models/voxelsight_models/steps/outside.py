"""Taking in pictures that were made elsewhere, as a step."""

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import OutsideOptions
from voxelsight.schemas.selection import NO_IMAGE, resolve_split
from voxelsight.schemas.steps import StepContext
from voxelsight.schemas.summaries.results import ReconstructionSummary
from voxelsight_data.dataset import ImageSet
from voxelsight_data.prepare.pairing import match_names
from voxelsight_models.evaluation.leakage import count_seen_in_training
from voxelsight_models.image_pool import thumbnails_in
from voxelsight_models.results import list_targets, write_result
from voxelsight_models.steps.inputs import pool_of
from voxelsight_models.training.compute import best_compute, gather


def _seen_in_training(context: StepContext[OutsideOptions]) -> int:
    """How many test stimuli are among the dataset's training images, or have duplicates there.

    Whatever made the pictures is taken to have trained on all of those.
    """
    shown = pool_of(context).selected
    thumbnails = thumbnails_in(context.one("dataset").path)
    return count_seen_in_training(thumbnails, shown["train"], shown["test"])


def import_reconstructions(context: StepContext[OutsideOptions]) -> ReconstructionSummary:
    """Each picture has its stimulus's name. An array has one for each, in the report's order."""
    trials, given = pool_of(context).dataset.trials, ImageSet.open(context.one("images").path)
    test = list_targets(trials, resolve_split(trials, context.selection).test, average=True)
    targets = [target for target in test if target.stimulus != NO_IMAGE]
    label, names = context.one("images").name, [target.name for target in targets]
    rows = match_names(set(names), given.names, label, "The dataset")
    if given.names == [str(row) for row in range(len(names))]:
        rows = {name: row for row, name in enumerate(names)}
    if missing := [name for name in names if name not in rows]:
        raise InputError(
            f"{label} has no picture for {len(missing):,} of the {len(names):,} test stimuli, "
            f"such as {missing[0]}.\nName each picture after its stimulus."
        )
    chosen = np.array([rows[name] for name in names], int)
    pictures = gather([(given.images, chosen)], context.options.size, best_compute())
    write_result(context.out, context.options.method, targets, pictures.numpy(), {})
    return ReconstructionSummary(
        method=context.options.method,
        model=None,
        dataset=context.one("dataset").key,
        targets=len(targets),
        seen_in_training=_seen_in_training(context),
        steps=[],
    )
