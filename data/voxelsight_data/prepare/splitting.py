"""Which split each trial is in: train, validation, test or exclude."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import IMAGINED, NO_IMAGE, Trials, hold_out
from voxelsight.schemas.wording import some
from voxelsight_data.io.columns import NO_COLUMN, TRUTHS, Columns, column_key, truths
from voxelsight_data.io.labels import SPLITS, split_of, splits_in
from voxelsight_data.io.table import Table
from voxelsight_data.prepare.account import Account

MARKS = re.compile(r"(?:is|in)?(train|test|h[eo]ldout)(?:ing)?(?:set|trials?|mask|idx)?")


def _default_test(trials: Trials, rows: list[int]) -> set[int]:
    """Of the trials `rows`: a tenth, or those of the few stimuli that were also imagined."""
    tenth = hold_out(trials, rows, "test")
    imagined = {trials.stimulus[row] for row in rows if trials.condition_of(row) == IMAGINED}
    if len(imagined) > len(trials.names) / 2:
        return set(tenth)
    test = {row for row in rows if trials.stimulus[row] in imagined}
    enough = len(imagined) >= len({trials.stimulus[row] for row in tenth})
    return test if enough else test | set(tenth)


def may_split(header: str, cell: str) -> bool:
    """Whether a column with that header and that cell could make a split."""
    return bool(
        split_of(cell) or (cell.casefold() in TRUTHS and MARKS.fullmatch(column_key(header)))
    )


def _marks(header: str, cells: list[str]) -> list[str] | None:
    """The splits in a column such as `is_test`, of 0 and 1."""
    named = MARKS.fullmatch(column_key(header))
    if not named or not (marks := truths(cells)):
        return None
    marked, other = ("train", "test") if named[1] == "train" else ("test", "train")
    return [{True: marked, False: other, None: ""}[mark] for mark in marks]


def split_columns(table: Table) -> Columns:
    """Every column that makes a split, with each row's. A rest or a catch trial needs none."""
    found, stated = {}, {"split", "stimulus"} & table.columns.keys() - table.headers.keys()
    for header, cells in (table.given | {own: table.columns[own] for own in stated}).items():
        first = next((c for c, role in zip(cells, table.roles, strict=True) if c and not role), "")
        if not may_split(header, first):
            continue
        cells = [
            "" if role and not split_of(cell) else cell
            for cell, role in zip(cells, table.roles, strict=True)
        ]
        splits = _marks(header, cells) or splits_in(cells)
        has_both = (
            len({cell for cell, role in zip(cells, table.roles, strict=True) if cell or not role})
            > 1
        )
        if splits and has_both:
            found[header] = splits
    return found


def _check_near_splits(table: Table, seen: list[int], account: Account) -> None:
    """A column of train and test with a slip or a third word in it is not passed over."""
    for header, cells in table.given.items():
        splits = Counter(SPLITS.get(cells[row].casefold()) for row in seen)
        if splits["train"] and splits["test"] and splits[None] < len(seen) / 4:
            row = next((row for row in seen if cells[row].casefold() not in SPLITS), seen[0])
            raise InputError(
                f"{table.where(row)} has the {header} {cells[row]!r}, where most have train or "
                f"test.\nCorrect it, or train on all but the tests with `columns.split={header}`, "
                "or split anew with `columns.split=none`."
            )
        if splits["test"] and splits[None] and not splits["train"]:
            account.note(
                f"The column {header} marks some trials `test`, but none `train`, so it is not "
                f"the split. `columns.split={header}` makes it that."
            )


def _chosen_split(table: Table, chosen: str, found: Columns) -> Columns:
    """In a column that the user chose, whatever is not held out trains."""
    for header, cells in table.given.items():
        if column_key(header) == column_key(chosen):
            splits = found.get(header) or [split_of(cell) or "train" for cell in cells]
            if "test" in splits:
                return {header: splits}
    raise InputError(
        f"{table.name} has no column {chosen} that marks test trials. It has "
        f"{some(list(table.given))}."
    )


def infer_split(
    table: Table, image_names: list[str], options: ImportOptions, account: Account
) -> tuple[str, list[str]] | None:
    """The split that a table makes without a `split` column, and what in it does so.

    `image_names` has each row's image, or "" for none.
    """
    if column_key(chosen := options.columns.get("split", "")) == NO_COLUMN:
        return None
    names = {"table names": [origin.file for origin in table.origins], "image names": image_names}
    named = replace(table, given=table.given | names)
    seen = [row for row, name in enumerate(image_names) if name and not table.roles[row]]
    found = {h: own for h, own in split_columns(named).items() if all(own[row] for row in seen)}
    if chosen:
        found = _chosen_split(named, chosen, found)
    elif not found:
        _check_near_splits(table, seen, account)
    if len({tuple(own[row] == "test" for row in seen) for own in found.values()}) > 1:
        first, *others = found
        raise InputError(
            f"The training and test trials of {table.name} differ between its {first} and its "
            f"{some(others)}.\nSay which holds, as with `columns.split={column_key(first)}`, or "
            "use neither with `columns.split=none`."
        )
    if not found:
        return None
    header, splits = next(iter(found.items()))
    of_image = {image_names[row]: splits[row] for row in seen}
    if options.new_trials and not any(image_names):
        return header, splits
    return header, [
        split or of_image.get(name, "train") if name else "test"
        for split, name in zip(splits, image_names, strict=True)
    ]


def split_trials(trials: Trials, table: Table, options: ImportOptions) -> list[Any]:
    """`table` has a row for each of the trials."""
    seen = [row for row, stimulus in enumerate(trials.stimulus) if stimulus != NO_IMAGE]
    if not any(table.cells("split")):
        train = set() if options.new_trials else set(seen) - _default_test(trials, seen)
        return ["train" if row in train else "test" for row in range(len(trials.stimulus))]
    splits, first_split = [], dict[int, str]()
    for row, (stimulus, cell) in enumerate(zip(trials.stimulus, table.cells("split"), strict=True)):
        split = SPLITS.get(cell.casefold(), "test" if stimulus == NO_IMAGE and not cell else None)
        if split is None:
            raise InputError(
                f"{table.where(row)} has the split {cell!r}.\n"
                "Each trial's must be train, validation, test or exclude. If the column means "
                "something else, give `columns.split=none`."
            )
        if stimulus == NO_IMAGE and split != "test" and options.new_trials:
            split = "exclude"
        elif stimulus == NO_IMAGE and split != "test":
            raise InputError(
                f"{table.where(row)} is marked {split}, but has no image.\n"
                "Give its stimulus and `images`, or mark it `test` or `exclude`."
            )
        if (
            stimulus != NO_IMAGE
            and first_split.setdefault(stimulus, split) != split
            and not options.allow_overlap
        ):
            raise InputError(
                f"{table.name} puts the image {trials.names[stimulus]}, or an equal one, in both "
                f"{first_split[stimulus]} and {split}, which would inflate every score.\n"
                "Keep its repeats on one side, or say that you mean it with `allow_overlap`. If "
                f"its {table.headers.get('split', 'split')} should not decide, give "
                "`columns.split=none`."
            )
        splits.append(split)
    return splits
