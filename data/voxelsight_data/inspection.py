"""What was understood of a dataset: counts, a contact sheet, and a quick check of the pairing."""

from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from voxelsight.schemas.regions import EARLY, area_of
from voxelsight.schemas.selection import NO_IMAGE, Selection, choose_sides
from voxelsight.schemas.work import Summary
from voxelsight_data.arrays import NpyFile
from voxelsight_data.dataset import Array, Dataset
from voxelsight_data.duplicates import duplicates_across
from voxelsight_data.thumbnails import RESOLUTION, read_thumbnails

CHECK_TRIALS, CHECK_VOXELS = 800, 4000
CONVINCING = 3.0  # standard errors


def _predictability(responses: Array, looks: Array, stimuli: Array) -> float:
    """How far above chance, in standard errors, ridge predicts `looks` of held-out stimuli."""
    kernel = responses @ responses.T
    predicted = np.empty_like(looks)
    folds = np.unique(stimuli, return_inverse=True)[1] % 5
    for held in (folds == fold for fold in np.unique(folds)):
        system = kernel[np.ix_(~held, ~held)] + kernel.diagonal().mean() * np.eye(
            (~held).sum(), dtype=np.float32
        )
        predicted[held] = kernel[np.ix_(held, ~held)] @ np.linalg.solve(
            system, looks[~held] - looks[~held].mean(0)
        )
        predicted[held] -= predicted[held].mean(0)
    matches = predicted @ (looks - looks.mean(0)).T
    return float(matches.trace() / np.sqrt(2 * np.square(matches).sum() / len(looks) + 1e-12))


def check_pairing(folder: Path, dataset: Dataset, thumbnails: Array) -> list[str]:
    """Uses no test trial."""
    rows = np.flatnonzero(np.array(dataset.trials.split) == "train")[:CHECK_TRIALS]
    stimuli = np.array(dataset.trials.stimulus)[rows]
    if len(rows) < 40 or len(set(stimuli)) < 20 or NO_IMAGE in stimuli:
        return []
    file, step = NpyFile(folder / "responses.npy"), 1 + dataset.responses.shape[1] // CHECK_VOXELS
    responses = np.concatenate(
        [file[slice(row, row + 1), slice(None, None, step)] for row in rows]
    ).astype(np.float64)
    sessions = np.array(dataset.trials.session or [""] * len(dataset.responses))[rows]
    for session in np.unique(sessions):
        responses[sessions == session] -= responses[sessions == session].mean(0)
    responses = (responses / (responses.std(0) + 1e-30)).astype(np.float32)
    grey = thumbnails[stimuli].astype(np.float32)
    maps = [grey, *(np.abs(np.gradient(grey, axis=axis)) for axis in (1, 2))]
    cell = RESOLUTION // 8
    looks = np.hstack([m.reshape(-1, 8, cell, 8, cell).mean((2, 4)).reshape(-1, 64) for m in maps])
    looks = (looks - looks.mean(0)) / (looks.std(0) + 0.1)
    as_given = _predictability(responses, looks, stimuli)
    later = _predictability(responses[1:], looks[:-1], stimuli[:-1])
    earlier = _predictability(responses[:-1], looks[1:], stimuli[1:])
    if max(later, earlier) > max(CONVINCING + 1, 2 * as_given):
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
    side, across = 112, 8
    sheet = Image.new(
        "RGB", (across * (side + 8), max(1, -(-len(captions) // across)) * (side + 40)), "white"
    )
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for place, (row, caption) in enumerate(captions):
        x, y = place % across * (side + 8) + 4, place // across * (side + 40) + 4
        if row != NO_IMAGE:
            sheet.paste(
                Image.fromarray(images[row]).resize((side, side), Image.Resampling.BOX), (x, y)
            )
        pen.text(
            (x, y + side + 2), "\n".join(line[-18:] for line in caption.split("\n")), "black", font
        )
    sheet.save(path)


def summarise(
    folder: Path, dropped: dict[str, int], remarks: list[str], simulated: bool = False
) -> Summary:
    dataset = Dataset.open(folder)
    trials, rois = dataset.trials, dataset.voxels.rois
    counts = Counter(trials.split)
    shown = {
        side: sorted(
            {s for s, own in zip(trials.stimulus, trials.split, strict=True) if own == side}
            - {NO_IMAGE}
        )
        for side in ("train", "test")
    }
    thumbnails = read_thumbnails(folder)
    warnings = check_pairing(folder, dataset, thumbnails)
    if duplicates := duplicates_across(thumbnails, shown["train"], shown["test"]):
        train, test = (trials.names[stimulus] for stimulus in next(iter(duplicates.items())))
        outcome = (
            "That inflates the scores."
            if trials.overlap_allowed
            else "Training leaves them out, unless you pass --allow-overlap."
        )
        warnings.append(
            f"{len(duplicates):,} training images are copies or near copies of test images, "
            f"such as {train} of {test}. {outcome}"
        )
    rows = sorted({*range(min(24, len(trials.split))), *range(len(trials.split))[-8:]})
    captions = [
        (s, f"row {row}, {trials.split[row]}\n{trials.names[s] if s != NO_IMAGE else 'no image'}")
        for row in rows
        for s in [trials.stimulus[row]]
    ]
    contact_sheet(dataset.images, captions, folder / "preview.png")
    repeats = Counter(s for s in trials.stimulus if s != NO_IMAGE).values()
    return {
        "simulated": simulated,
        "trials": len(trials.split),
        "voxels": len(dataset.voxels.ids),
        "space": dataset.voxels.space,
        "stimuli": len(trials.names),
        "image_size": dataset.images.shape[1] if trials.names else None,
        "train_trials": counts["train"],
        "validation_trials": len(choose_sides(trials, Selection()).validation),
        "validation_is_cut_from_training": not counts["validation"],
        "test_trials": counts["test"],
        "test_stimuli": len(shown["test"]),
        "trials_without_image": trials.stimulus.count(NO_IMAGE),
        "repeats": [min(repeats, default=0), max(repeats, default=0)],
        **{
            name: len(set(labels or []))
            for name, labels in (
                ("sessions", trials.session),
                ("runs", trials.run),
                ("categories", trials.category),
            )
        },
        "session_scaled": dataset.voxels.session_scaled,
        "rois": {name: len(columns) for name, columns in rois.items()},
        "areas": {
            name: f"{area}, {'early' if area in EARLY else 'higher'}"
            for name in rois
            if (area := area_of(name))
        },
        "dropped": dropped,
        "notes": remarks,
        "warnings": warnings,
    }
