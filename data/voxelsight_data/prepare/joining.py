"""Turning and joining files' responses so that they fit what is known of the trials."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.regions import area_of
from voxelsight.schemas.wording import counted
from voxelsight_data.dataset import Array
from voxelsight_data.io.images import ImageArrays, Stack
from voxelsight_data.io.labels import HEMISPHERE, distinct_parts, entity, hemisphere, split_of
from voxelsight_data.io.recording import Recording
from voxelsight_data.io.table import OPTIONAL, Table, join_tables
from voxelsight_data.prepare.conditions import condition_in
from voxelsight_data.prepare.ordering import is_one_series
from voxelsight_data.prepare.pairing import match_stimuli

Arrangements = dict[tuple[str, str], Recording]  # by what the rows are, and how the files join
TIME_SERIES = (
    "If this is a time series, give its BIDS folder, or first make one response for each trial "
    "with: voxelsight betas RUN... --trials EVENTS --out DIR"
)


def _own_table(part: Recording) -> Table:
    table = part.table or Table(part.name, {}, [""] * part.trials)
    if "run" not in table.columns:
        return table
    runs = [f"{part.name}/{run}" for run in table.columns["run"]]  # each may number them from 1
    return replace(table, columns=table.columns | {"run": runs})


def _by_trials(parts: list[Recording], name: str, count_from: int | None) -> Recording | None:
    first = parts[0]
    if any(part.space != first.space or not np.array_equal(part.ids, first.ids) for part in parts):
        return None
    if len(parts) == 1:
        return first
    tables = list(map(_own_table, parts))
    if len({bool(table.columns.keys() - set(OPTIONAL)) for table in tables}) > 1:
        raise InputError(
            f"Only some of {name} describe their trials.\n"
            "Files that are joined need the same arrays."
        )
    table, pictures = join_tables(tables), first.pictures
    if any(part.pictures for part in parts) and not _share_images(parts, table):
        pictures, stimuli = _joined_pictures(parts, name, count_from)
        table = replace(table, columns=table.columns | {"stimulus": stimuli}, count_from=0)
    return replace(
        first,
        name=name,
        blocks=[block for part in parts for block in part.blocks],
        rois={region: roi for part in reversed(parts) for region, roi in part.rois.items()},
        table=table,
        pictures=pictures,
    )


def _share_images(parts: list[Recording], table: Table) -> bool:
    """Whether the parts of one file all number their stimuli in the same array of images."""
    arrays = {
        id(part.pictures.stacks[0].array) if isinstance(part.pictures, ImageArrays) else None
        for part in parts
    }
    return len(arrays) == 1 and "stimulus" in table.columns


def _joined_pictures(
    parts: list[Recording], name: str, count_from: int | None
) -> tuple[ImageArrays, list[str]]:
    """Each file numbers its own images. Returns them all, and each trial's number among them."""
    stacks: list[Stack] = []
    stimuli = []
    for part in parts:
        if not isinstance(part.pictures, ImageArrays):
            raise InputError(f"{part.name} holds no images, but the files that it joins do.")
        before = sum(map(len, stacks))
        rows = match_stimuli(part.table, part.trials, part.pictures, count_from)
        stimuli += ["" if row < 0 else str(before + row) for row in rows]
        stacks += part.pictures.stacks
    return ImageArrays(name, stacks), stimuli


def _region_names(parts: list[Recording]) -> list[str]:
    """The region that each file's name gives. Hemispheres alone, or mere numbers, give none."""
    own = distinct_parts(part.name for part in parts)
    names = [re.sub(r"^roi[_-]?|[/\\]", "_", own[p.name], flags=re.I).strip("_") for p in parts]
    kinds = {re.sub(r"[\d\W_]", "", HEMISPHERE.sub("", f"{name}.")) for name in names}
    return names if all(names) and (len(kinds) > 1 or all(map(area_of, names))) else []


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
    for place, region in enumerate(_region_names(parts)):
        inside = np.zeros(edges[-1], bool)
        inside[edges[place] : edges[place + 1]] = True
        rois[region] = inside | rois.get(region, False)
    hemispheres = {
        hemisphere(part.name) or "": slice(edges[i], edges[i + 1]) for i, part in enumerate(parts)
    }
    width = sum(part.blocks[0].width for part in parts)
    return replace(
        parts[0],
        name=name,
        blocks=[replace(parts[0].blocks[0], width=width, read=read)],
        space=" and ".join(part.space for part in parts),
        ids=np.arange(edges[-1]),
        rois=rois,
        hemispheres=hemispheres,
    )


def _occasion(name: str) -> tuple[str | None, ...]:
    """What a file's name says of its trials, as against its voxels."""
    numbers = (entity(kind, name) for kind in ("session", "run", "repetition"))
    return *numbers, split_of(name), condition_in(name)


def _pairs(parts: list[Recording]) -> list[list[Recording]]:
    """Hemispheres two by two, the left first. Regions, with or without theirs, stay one group."""
    left = [part for part in parts if hemisphere(part.name) == "l"]
    right = [part for part in parts if hemisphere(part.name) == "r"]
    regions = _region_names(left)
    are_regions = regions and (all(map(area_of, regions)) or len({p.space for p in left}) > 1)
    if are_regions or not len(left) == len(right) == len(parts) / 2:
        return [parts]
    return [list(pair) for pair in zip(left, right, strict=True)]


def _same_trials(parts: list[Recording]) -> list[list[Recording]]:
    """The files in groups that each hold the same trials, such as a session's hemispheres."""
    occasions: dict[tuple[str | None, ...], list[Recording]] = {}
    for part in parts:
        occasions.setdefault(_occasion(part.name), []).append(part)
    groups = list(occasions.values()) if min(map(len, occasions.values())) > 1 else [parts]
    return [pair for group in groups for pair in _pairs(group)]


def _joined(
    parts: list[Recording], given: list[str], way: str, name: str, count_from: int | None
) -> Recording | None:
    if way == "trials":
        return _by_trials(parts, name, count_from)
    groups = _same_trials(parts)
    # A stored model knows its voxels by their places. Only one series is sorted by its numbers.
    names = [part.name for part in parts]
    leaves = {name.rpartition("/")[2] for name in names}
    is_series = len(leaves) > 1 and is_one_series(leaves)
    if len(groups) == 1 and set(names) <= set(given) and not is_series:
        groups = _same_trials(sorted(parts, key=lambda part: given.index(part.name)))
    wholes = [_by_voxels(group, group[0].name if len(groups) > 1 else name) for group in groups]
    return _by_trials(list(filter(None, wholes)), name, count_from) if all(wholes) else None


def _mismatch(found: Recording, counts: set[int], witness: str) -> InputError:
    wanted = min(counts)
    remedy = (
        TIME_SERIES
        if found.raw
        else (
            f"Each trial needs one row. The difference is {abs(found.trials - wanted):,}: make "
            "the two agree."
        )
    )
    if found.turned and not found.upright:
        shape = f"{found.trials:,} rows and {found.turned.trials:,} columns"
        remedy = f"Each trial needs one row, or one column. Make the two agree. {TIME_SERIES}"
    else:
        shape = f"{found.trials:,} {'volumes' if found.raw else 'trials'}"
    return InputError(f"{found.name} has {shape}, but {witness} {wanted:,}.\n{remedy}")


def _ways_to_join(
    parts: list[Recording], given: list[str], name: str, options: ImportOptions
) -> Arrangements:
    are_hemispheres = {hemisphere(part.name) for part in parts} == {"l", "r"}
    ways = (
        [options.join] if options.join else ["voxels"] if are_hemispheres else ["trials", "voxels"]
    )
    turns = [options.rows] if options.rows else ["trials", "voxels"]
    if not all(part.turned for part in parts):
        turns = ["trials"]
    found = {}
    for turn, way in product(turns, ways if len(parts) > 1 else ["trials"]):
        turned = [part.turned or part if turn == "voxels" else part for part in parts]
        if joined := _joined(turned, given, way, name, options.count_from):
            found[turn, way] = joined
    if not found:
        shapes = "; ".join(
            f"{part.name} has {counted(part.trials, 'trial')} and {part.space}"
            for part in parts[:4]
        )
        raise InputError(
            f"These files cannot be joined: {shapes}.\n"
            "Sessions need the same voxels, and hemispheres the same trials."
        )
    return found


def _likeliest(
    fitting: Arrangements,
    parts: list[Recording],
    space: str | None,
    fits_mask: Callable[[Recording], bool],
) -> Arrangements:
    """Of those whose trials fit, the ones that the files' names and arrays speak for."""
    regions = _region_names(parts)
    are_regions = bool(regions) and all(map(area_of, regions))
    are_occasions = len({_occasion(part.name) for part in parts}) == len(parts) or all(
        part.table and part.table.columns for part in parts
    )
    preferences: list[Callable[[str, str, Recording], bool]] = [
        lambda turn, way, joined: joined.space == space,
        lambda turn, way, joined: bool(joined.table and "stimulus" in joined.table.columns),
        lambda turn, way, joined: turn == "trials" and parts[0].upright,
        lambda turn, way, joined: way == "voxels" and are_regions,
        lambda turn, way, joined: way == "trials" and are_occasions,
        lambda turn, way, joined: fits_mask(joined),
    ]
    for prefers in preferences:
        if len(fitting) > 1:
            fitting = {key: r for key, r in fitting.items() if prefers(*key, r)} or fitting
    return fitting


def _check_names(parts: list[Recording], way: str, joined: Recording, witness: str) -> None:
    """Files whose shapes happen to fit are not joined against what their names say."""
    if len({entity("subject", part.name) for part in parts} - {None}) > 1:
        raise InputError(
            f"{joined.name} hold several subjects.\nImport each subject alone, or say that you "
            f"mean to join them with `join={way}`."
        )
    occasions = {_occasion(part.name) for part in parts}
    has_hemispheres = any(hemisphere(part.name) for part in parts)
    if way == "voxels" and len(occasions) == len(parts) > 1 and not has_hemispheres:
        raise InputError(
            f"By their names, {joined.name} hold different trials, but {witness or 'each has'} "
            f"{joined.trials:,}.\nGive `trials` with a row for each trial of every file, or say "
            "that they are more voxels of the same trials with `join=voxels`."
        )


def arrange(
    parts: list[Recording],
    given: list[str],
    counts: list[set[int]],
    witness: str,
    fits_mask: Callable[[Recording], bool],
    options: ImportOptions,
) -> Recording:
    """`counts` has the numbers of trials that `witness` allows, the likelier ones first.

    `given` has the files' names in the order that they came in.
    """
    name = parts[0].name if len(parts) == 1 else f"{parts[0].name} with {len(parts) - 1} more"
    found = _ways_to_join(parts, given, name, options)
    sound = {key: r for key, r in found.items() if not r.table or len(r.table) == r.trials}
    tiers = ({key: r for key, r in sound.items() if r.trials in own} for own in counts)
    fitting = next(filter(None, tiers), {}) if counts else sound
    if not fitting:
        first = next(iter((sound or found).values()))
        if first.table and not sound:
            raise _mismatch(first, {len(first.table)}, "its own trials' labels number")
        raise _mismatch(first, counts[0], witness)
    fitting = _likeliest(fitting, parts, options.space, fits_mask)
    if len({turn for turn, _ in fitting}) > 1:
        raise InputError(
            f"{name} is {parts[0].trials:,} by {len(parts[0].ids):,}, and either could be the "
            "trials.\nSay what its rows are with `rows=trials` or `rows=voxels`"
            + ("." if counts or parts[0].trials == len(parts[0].ids) else ", or give `trials`.")
        )
    if len(fitting) > 1:
        raise InputError(
            f"{name} could be more trials of the same voxels, or more voxels of the same trials.\n"
            "Say which with `join=trials` or `join=voxels`."
        )
    (((_, way), joined),) = fitting.items()
    if not options.join:
        _check_names(parts, way, joined, witness)
    return joined
