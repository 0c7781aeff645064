"""Which side of the split each trial is on."""

from typing import Any

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import ImportOptions
from voxelsight.schemas.selection import IMAGINED, NO_IMAGE, Trials, hold_out
from voxelsight_data.trial_table import SPLITS


def _default_test(trials: Trials, rows: list[int]) -> set[int]:
    """Of the trials `rows`: a tenth, or those of the few stimuli that were also imagined."""
    tenth = hold_out(trials, rows, "test")
    imagined = {trials.stimulus[row] for row in rows if trials.condition_of(row) == IMAGINED}
    if len(imagined) > len(trials.names) / 2:
        return set(tenth)
    test = {row for row in rows if trials.stimulus[row] in imagined}
    enough = len(imagined) >= len({trials.stimulus[row] for row in tenth})
    return test if enough else test | set(tenth)


def split_trials(
    trials: Trials, given: list[str] | None, name: str, options: ImportOptions
) -> list[Any]:
    seen = [row for row, stimulus in enumerate(trials.stimulus) if stimulus != NO_IMAGE]
    if given is None:
        train = set() if options.new_trials else set(seen) - _default_test(trials, seen)
        return ["train" if row in train else "test" for row in range(len(trials.stimulus))]
    split, side_of = [], dict[int, str]()
    for row, (stimulus, cell) in enumerate(zip(trials.stimulus, given, strict=True)):
        side = SPLITS.get(cell.casefold(), "test" if stimulus == NO_IMAGE and not cell else None)
        if side is None:
            raise InputError(
                f"{name} gives trial {row:,} the split {cell!r}.\n"
                "Each trial's must be train, validation, test or exclude."
            )
        if stimulus == NO_IMAGE and side != "test" and options.new_trials:
            side = "exclude"
        elif stimulus == NO_IMAGE and side != "test":
            raise InputError(
                f"Trial {row:,} (from 0) of {name} is marked {side}, but has no image.\n"
                "Give its stimulus and --images, or mark it `test` or `exclude`."
            )
        if (
            stimulus != NO_IMAGE
            and side_of.setdefault(stimulus, side) != side
            and not options.allow_overlap
        ):
            raise InputError(
                f"{name} puts the image {trials.names[stimulus]}, or an equal one, in both "
                f"{side_of[stimulus]} and {side}, which would inflate every score.\n"
                "Keep its repeats on one side, or say that you mean it with --allow-overlap."
            )
        split.append(side)
    return split
