"""Turning and joining files' responses so that they fit what is known of the trials."""

import re
from dataclasses import replace
from itertools import product

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import ImportOptions
from voxelsight_data.dataset import Array
from voxelsight_data.pairing import match_stimuli
from voxelsight_data.pictures import ImageArrays, Stack
from voxelsight_data.recording import Block, Recording
from voxelsight_data.trial_table import Table, join_tables

RECIPE = (
    "If this is a raw time series, first make one response for each trial: "
    'see "From raw runs" in docs/your-data.md.'
)


def hemisphere(name: str) -> str | None:
    found = re.search(r"(?:^|[/_.-])(?:hemi-)?(l|r)(?:h|eft|ight)?(?=[_.-])", name.casefold())
    return found[1] if found else None


def _own_table(part: Recording) -> Table | None:
    """A file's table, with the session or run that its name gives."""
    columns = dict(part.table.columns) if part.table else {}
    if "run" in columns:  # each file may number its runs from 1
        columns["run"] = [f"{part.name}/{run}" for run in columns["run"]]
    for ours, pattern in (
        ("session", r"(?<![a-z])(ses-[a-z0-9]+|sess?(ion)?[_-]?\d+)"),
        ("run", r"(?<![a-z])run[_-]?\d+"),
    ):
        if ours not in columns and (found := re.search(pattern, part.name.casefold())):
            columns[ours] = [found[0]] * part.trials
    own = part.table or Table(part.name, {"": [""] * part.trials})
    return replace(own, columns=columns) if columns else None


def _by_trials(parts: list[Recording], name: str) -> Recording | None:
    first = parts[0]
    if any(part.space != first.space or not np.array_equal(part.ids, first.ids) for part in parts):
        return None
    tables = [table for part in parts if (table := _own_table(part))]
    if len(parts) == 1 and not re.search(r"betas_session\d", name):
        return first
    if len(tables) < len(parts) and any(part.table for part in parts):
        raise InputError(
            f"Only some of {name} describe their trials.\n"
            "Files that are joined need the same arrays."
        )
    table = join_tables(tables) if len(tables) == len(parts) else None
    pictures = first.pictures
    if len(parts) > 1 and any(part.pictures for part in parts):
        pictures, table = _joined_pictures(parts, table, name)
    return replace(
        first,
        name=name,
        blocks=[b for part in parts for b in part.blocks],
        table=table,
        pictures=pictures,
    )


def _joined_pictures(
    parts: list[Recording], table: Table | None, name: str
) -> tuple[ImageArrays, Table]:
    """Each file numbers its own images."""
    stacks: list[Stack] = []
    stimuli = []
    for part in parts:
        if not isinstance(part.pictures, ImageArrays):
            raise InputError(f"{part.name} holds no images, but the files that it joins do.")
        before = sum(map(len, stacks))
        rows = match_stimuli(part.table, part.trials, part.pictures, None)
        stimuli += ["" if row < 0 else str(before + row) for row in rows]
        stacks += part.pictures.stacks
    columns = (table.columns if table else {}) | {"stimulus": stimuli}
    return ImageArrays(name, stacks), Table(name, columns, count_from=0)


def _by_voxels(parts: list[Recording], name: str) -> Recording | None:
    if len(parts) == 1 or any(
        part.trials != parts[0].trials or len(part.blocks) > 1 or part.grid for part in parts
    ):
        return None

    def read(start: int, stop: int) -> Array:
        return np.hstack([part.blocks[0].read(start, stop) for part in parts])

    edges = np.cumsum([0] + [len(part.ids) for part in parts])
    rois = {
        roi: np.concatenate([part.rois.get(roi, np.zeros(len(part.ids), bool)) for part in parts])
        for roi in dict.fromkeys(roi for part in parts for roi in part.rois)
    }
    sides = {
        hemisphere(part.name) or "": slice(edges[i], edges[i + 1]) for i, part in enumerate(parts)
    }
    block = Block(name, parts[0].trials, sum(part.blocks[0].width for part in parts), read)
    space = " and ".join(part.space for part in parts)
    return replace(
        parts[0],
        name=name,
        blocks=[block],
        space=space,
        ids=np.arange(edges[-1]),
        rois=rois,
        sides=sides,
    )


def _joined(parts: list[Recording], way: str, name: str) -> Recording | None:
    if way == "trials":
        return _by_trials(parts, name)
    sides = [[part for part in parts if hemisphere(part.name) == side] for side in "lr"]
    if len(sides[0]) == len(sides[1]) == len(parts) / 2:  # left first, whatever order they came in
        pairs = [_by_voxels(list(pair), pair[0].name) for pair in zip(*sides, strict=True)]
        return _by_trials([pair for pair in pairs if pair], name) if all(pairs) else None
    return _by_voxels(parts, name)


def _mismatch(found: Recording, counts: set[int], witness: str) -> InputError:
    wanted = min(counts)
    remedy = (
        RECIPE
        if found.raw
        else (
            f"Each trial needs one row. The difference is {abs(found.trials - wanted):,}: make "
            "the two agree."
        )
    )
    if found.turned:
        shape = f"{found.trials:,} rows and {found.turned.trials:,} columns"
        remedy = f"Each trial needs one row, or one column. Make the two agree. {RECIPE}"
    else:
        shape = f"{found.trials:,} {'volumes' if found.raw else 'trials'}"
    return InputError(f"{found.name} has {shape}, but {witness} {wanted:,}.\n{remedy}")


def arrange(
    parts: list[Recording], counts: set[int], witness: str, options: ImportOptions
) -> Recording:
    """`counts` are the numbers of trials that `witness` allows; none if nothing says."""
    name = parts[0].name if len(parts) == 1 else f"{parts[0].name} with {len(parts) - 1} more"
    sided = {hemisphere(part.name) for part in parts} == {"l", "r"}
    ways = [options.join] if options.join else ["voxels"] if sided else ["trials", "voxels"]
    turns = [options.rows] if options.rows else ["trials", "voxels"]
    if not all(part.turned for part in parts):
        turns = ["trials"]
    found = {}
    for turn, way in product(turns, ways):
        turned = [part.turned or part if turn == "voxels" else part for part in parts]
        if joined := _joined(turned, way if len(parts) > 1 else "trials", name):
            found[turn, way if len(parts) > 1 else "trials"] = joined
    if not found:
        shapes = "; ".join(
            f"{part.name} has {part.trials:,} trials and {part.space}" for part in parts[:4]
        )
        raise InputError(
            f"These files cannot be joined: {shapes}.\n"
            "Sessions need the same voxels, and hemispheres the same trials."
        )

    def own_counts(recording: Recording) -> set[int]:
        return set(recording.table.readings()) if recording.table else set()

    fitting = {
        key: r
        for key, r in found.items()
        if r.trials in (counts or {r.trials}) and r.trials in (own_counts(r) or {r.trials})
    }
    if not fitting:
        first = next(iter(found.values()))
        wrong_itself = first.trials not in (own_counts(first) or {first.trials})
        raise _mismatch(
            first,
            *(
                (own_counts(first), "its own trials' labels number")
                if wrong_itself
                else (counts, witness)
            ),
        )
    fitting = {key: r for key, r in fitting.items() if r.space == options.space} or fitting
    # Files that each describe their own trials are sessions.
    fitting = {key: r for key, r in fitting.items() if key[1] == "trials" and r.table} or fitting
    if len({turn for turn, _ in fitting}) > 1:
        raise InputError(
            f"{name} is {parts[0].trials:,} by {len(parts[0].ids):,}, and either could be the "
            "trials.\nSay what its rows are with --rows trials or --rows voxels, or give "
            "--trials."
        )
    if len(fitting) > 1:
        raise InputError(
            f"{name} could be more trials of the same voxels, or more voxels of the same trials.\n"
            "Say which with --join trials or --join voxels."
        )
    return next(iter(fitting.values()))
