"""What was understood of a dataset: counts, a contact sheet, and a quick check of the pairing."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from voxelsight.schemas.regions import EARLY, area_of
from voxelsight.schemas.selection import NO_IMAGE, Selection, Trials, resolve_split
from voxelsight.schemas.summaries.data import DatasetSummary
from voxelsight.schemas.wording import counted
from voxelsight_data.dataset import Array, Dataset
from voxelsight_data.duplicates import duplicates_across
from voxelsight_data.io.arrays import NpyFile
from voxelsight_data.prepare.account import Account
from voxelsight_data.prepare.estimates import reliability
from voxelsight_data.prepare.evidence import (
    CHECK_TRIALS,
    CHECK_VOXELS,
    CONVINCING,
    is_far_better,
    looks_of,
    predictability,
    standardised,
)
from voxelsight_data.thumbnails import read_thumbnails

LISTED = 1000  # dropped rows or voxels in a summary; dropped.json has them all
ROW_CAUSES = ("rest_rows", "catch_trials", "excluded_trials", "nan_trials")
VOXEL_CAUSES = ("nan_voxels", "constant_voxels")


def check_pairing(folder: Path, dataset: Dataset, thumbnails: Array) -> list[str]:
    """Uses no test trial."""
    rows = np.flatnonzero(np.array(dataset.trials.split) == "train")[:CHECK_TRIALS]
    stimuli = np.array(dataset.trials.stimulus)[rows]
    if len(rows) < 40 or len(set(stimuli)) < 20 or NO_IMAGE in stimuli:
        return []
    file, step = NpyFile(folder / "responses.npy"), 1 + dataset.responses.shape[1] // CHECK_VOXELS
    sample = np.concatenate([file[slice(row, row + 1), slice(None, None, step)] for row in rows])
    sessions = np.array(dataset.trials.session or [""] * len(dataset.responses))[rows]
    responses, looks = standardised(sample, sessions), looks_of(thumbnails[stimuli])
    as_given = predictability(responses, looks, stimuli)
    later = predictability(responses[1:], looks[:-1], stimuli[:-1])
    earlier = predictability(responses[:-1], looks[1:], stimuli[1:])
    if is_far_better(max(later, earlier), as_given):
        way = "before" if later > earlier else "after"
        return [
            f"Each response fits the image of the row {way} it far better than its own. Shifting "
            "the rows by one would fix it: look for an extra or missing first row."
        ]
    if as_given < CONVINCING - 1:
        return [
            "In a quick check, the responses predict the images no better than chance. Compare "
            "the contact sheet with your records; weak or few trials can also cause this."
        ]
    return []


def contact_sheet(images: Array, captions: list[tuple[int, str]], path: Path) -> None:
    """`captions` holds rows of `images`, each with the lines to write under it."""
    tile, across = 112, 8
    sheet = Image.new(
        "RGB", (across * (tile + 8), max(1, -(-len(captions) // across)) * (tile + 40)), "white"
    )
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for place, (row, caption) in enumerate(captions):
        x, y = place % across * (tile + 8) + 4, place // across * (tile + 40) + 4
        if row != NO_IMAGE:
            sheet.paste(
                Image.fromarray(images[row]).resize((tile, tile), Image.Resampling.BOX), (x, y)
            )
        pen.text(
            (x, y + tile + 2), "\n".join(line[-18:] for line in caption.split("\n")), "black", font
        )
    sheet.save(path)


def _check_duplicates(trials: Trials, thumbnails: Array) -> list[str]:
    duplicates = duplicates_across(thumbnails, _shown(trials, "train"), _shown(trials, "test"))
    if not duplicates:
        return []
    train, test = next(iter(duplicates.items()))
    copies = counted(
        len(duplicates),
        "training image is a copy or near copy of a test image",
        "training images are copies or near copies of test images",
    )
    outcome = (
        "That inflates the scores."
        if trials.overlap_allowed
        else "Training leaves them out, unless you give `allow_overlap`."
    )
    return [f"{copies}, such as {trials.names[train]} of {trials.names[test]}. {outcome}"]


def _shown(trials: Trials, split: str) -> list[int]:
    """The stimuli of that split."""
    stimuli = {s for s, own in zip(trials.stimulus, trials.split, strict=True) if own == split}
    return sorted(stimuli - {NO_IMAGE})


def _save_preview(dataset: Dataset, path: Path) -> None:
    """A contact sheet of the first and last trials."""
    trials = dataset.trials
    every = range(len(trials.split))
    previewed = sorted({*every[:24], *every[-8:]})
    names = dict(enumerate(trials.names)) | {NO_IMAGE: "no image"}
    captions = []
    for trial, row in zip(previewed, trials.rows_of(previewed), strict=True):
        stimulus = trials.stimulus[trial]
        captions.append((stimulus, f"row {row}, {trials.split[trial]}\n{names[stimulus]}"))
    contact_sheet(dataset.images, captions, path)


def summarise(folder: Path, account: Account) -> DatasetSummary:
    """Of the dataset in `folder`, to which it adds `preview.png` and `dropped.json`."""
    dataset = Dataset.open(folder)
    trials, rois = dataset.trials, dataset.voxels.rois
    _save_preview(dataset, folder / "preview.png")
    rows = {cause: numbers for cause, numbers in account.rows.items() if numbers}
    voxels = {cause: ids for cause, ids in account.voxels.items() if ids}
    (folder / "dropped.json").write_text(json.dumps({"rows": rows, "voxels": voxels}))
    counts = Counter(trials.split)
    repeats = Counter(s for s in trials.stimulus if s != NO_IMAGE).values()
    thumbnails = read_thumbnails(folder)
    warnings = check_pairing(folder, dataset, thumbnails) + _check_duplicates(trials, thumbnails)
    quality = account.quality
    if quality:
        quality = quality.model_copy(update={"reliability": reliability(dataset)})
    return DatasetSummary(
        simulated=account.simulated,
        trials=len(trials.split),
        voxels=len(dataset.voxels.ids),
        space=dataset.voxels.space,
        stimuli=len(trials.names),
        image_size=dataset.images.shape[1] if trials.names else None,
        train_trials=counts["train"],
        validation_trials=len(resolve_split(trials, Selection()).validation),
        validation_is_cut_from_training=not counts["validation"],
        test_trials=counts["test"],
        test_stimuli=len(_shown(trials, "test")),
        trials_without_image=trials.stimulus.count(NO_IMAGE),
        repeats=(min(repeats, default=0), max(repeats, default=0)),
        sessions=account.sessions or len(set(trials.session or [])),
        sessions_corrected=bool(trials.session),
        runs=len(set(trials.run or [])),
        categories=len(set(trials.category or [])),
        session_scaled=dataset.voxels.session_scaled,
        rois={name: len(columns) for name, columns in rois.items()},
        areas={
            name: f"{area}, {'early' if area in EARLY else 'higher'}"
            for name in rois
            if (area := area_of(name))
        },
        dropped=dict.fromkeys(VOXEL_CAUSES + ROW_CAUSES, 0)
        | {cause: len(numbers) for cause, numbers in (rows | voxels).items()},
        dropped_rows={cause: numbers[:LISTED] for cause, numbers in rows.items()},
        dropped_voxels={cause: ids[:LISTED] for cause, ids in voxels.items()},
        unused=account.unused,
        notes=account.notes,
        warnings=account.warnings + warnings,
        quality=quality,
    )
