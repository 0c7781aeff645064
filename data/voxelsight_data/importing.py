"""Lab files in, one Dataset out. Everything is checked here, and trusted afterwards."""

import shutil
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import ImportOptions
from voxelsight.schemas.selection import NO_IMAGE, Trials
from voxelsight.schemas.work import Monitor
from voxelsight_data import limits, masks
from voxelsight_data.archives import Scratch
from voxelsight_data.arrays import CONTAINERS, open_container
from voxelsight_data.conditions import read_categories, read_conditions
from voxelsight_data.dataset import Voxels, save_tables
from voxelsight_data.joining import arrange
from voxelsight_data.onsets import read_onsets
from voxelsight_data.pairing import match_stimuli, short_names
from voxelsight_data.pictures import Pictures
from voxelsight_data.readers import imaging, nsd, read_file, read_pictures
from voxelsight_data.recording import Recording
from voxelsight_data.scenes import find_scenes
from voxelsight_data.sources import Source, reading
from voxelsight_data.splitting import split_trials
from voxelsight_data.trial_table import SPLITS, Table, read_tables
from voxelsight_data.writing import read_pieces, write_images, write_npy, write_responses


@dataclass(frozen=True)
class Uploads:
    files: list[Source]
    images: list[Source] = field(default_factory=list)
    trials: list[Source] = field(default_factory=list)
    mask: Source | None = None
    rois: list[tuple[str, Source]] = field(default_factory=list)


def _read(
    uploads: Uploads, options: ImportOptions, scratch: Scratch
) -> tuple[Recording, Table | None, Pictures | None]:
    files = scratch.unpack(uploads.files)
    found = [
        read_file(file, files, options, scratch)
        for file in files
        if not imaging.is_second_half(file)
    ]
    parts = [part for part in found if isinstance(part, Recording)]
    if not parts:
        raise InputError(f"{files[0].name} holds no responses.\nGive the file of responses too.")
    stimuli = [part for part in found if not isinstance(part, Recording)]
    pictures = (
        read_pictures(uploads.images, options, scratch)
        if uploads.images
        else next(iter(stimuli), None)
    )
    tables = scratch.unpack(uploads.trials)
    if tables and tables[0].kind in CONTAINERS:
        with reading(tables[0].name):
            table: Table | None = nsd.read_design(
                open_container(tables[0], scratch),
                options,
                [b for part in parts for b in part.blocks],
            )
    else:
        table = read_tables(tables) if tables else None

    counts, witness = set[int](), ""
    labelled = any(part.table and "stimulus" in part.table.columns for part in parts)
    if table:
        counts, witness = set(table.readings()), f"the trials in {table.name} number"
    elif pictures and not labelled:
        counts, witness = (
            {len(pictures.names)},
            f"no table of trials was given, and the images in {pictures.label} number",
        )
    elif all(part.pictures for part in parts) and not labelled:
        counts, witness = (
            {sum(len(part.pictures.names) for part in parts if part.pictures)},
            "its images number",
        )
    recording = arrange(parts, counts, witness, options)
    limits.check(recording.name, recording.trials, limits.TRIALS, "trials")
    if not (recording.trials and len(recording.ids)):
        raise InputError(
            f"{recording.name} has {recording.trials} trials and {len(recording.ids)} voxels."
        )
    return recording, table, pictures or recording.pictures


def _place(recording: Recording, uploads: Uploads, scratch: Scratch) -> Recording:
    for name, roi in recording.rois.items():
        if len(roi) != len(recording.ids):
            raise InputError(
                f"{recording.name}'s region {name} has {len(roi):,} values for "
                f"{len(recording.ids):,} voxels.\nIt needs one value for each voxel."
            )
    inside = None
    if uploads.mask:
        recording, inside = masks.locate(recording, uploads.mask, scratch)
    for name, source in uploads.rois:
        recording = masks.add_regions(recording, name, source, scratch)
    if inside is None and recording.grid and uploads.rois:  # the regions stand in for a mask
        inside = np.any(list(recording.rois.values()), axis=0)
    return recording if inside is None else recording.only(inside)


def _aligned(table: Table, trials: int) -> Table:
    """One row for each response, with no stimulus in the rows that are not trials."""
    rows = table.readings()[trials]
    columns = {name: [cells[row] for row in rows] for name, cells in table.columns.items()}
    roles = [table.roles[row] for row in rows]
    if "stimulus" in columns:
        dropped = [
            role or split.casefold() == "exclude"
            for role, split in zip(roles, columns.get("split", roles), strict=True)
        ]
        columns["stimulus"] = [
            "" if drop else cell for drop, cell in zip(dropped, columns["stimulus"], strict=True)
        ]
    return replace(table, columns=columns, roles=roles)


def _pair(
    recording: Recording, given: Table | None, pictures: Pictures | None, options: ImportOptions
) -> tuple[dict[str, list[str]], list[str], list[int]]:
    """Each trial's labels, its role, and its row of `pictures`. A table outranks the file's own."""
    tables = [_aligned(table, recording.trials) for table in (recording.table, given) if table]
    columns = {name: cells for table in tables for name, cells in table.columns.items()}
    roles = tables[-1].roles if tables else [""] * recording.trials
    naming = [table for table in tables if "stimulus" in table.columns]
    if pictures is None:
        if naming and any(naming[-1].columns["stimulus"]) and not options.new_trials:
            raise InputError(
                f"{naming[-1].name} names stimuli, but no images were given.\n"
                "Add them with --images."
            )
        return columns, roles, [NO_IMAGE] * recording.trials
    sources: list[Table | None] = [*naming] or [None]
    matches = [match_stimuli(t, recording.trials, pictures, options.count_from) for t in sources]
    for trial, (own, other) in enumerate(zip(matches[0], matches[-1], strict=True)):
        if own != other and NO_IMAGE not in (own, other):
            raise InputError(
                f"{recording.name} and {naming[-1].name} disagree on the stimulus of trial "
                f"{trial:,} (from 0).\nLeave out --trials, since the file names its own stimuli."
            )
    return columns, roles, matches[-1]


def _store_images(
    pictures: Pictures,
    shown: list[int],
    folder: Path,
    options: ImportOptions,
    scratch: Scratch,
    monitor: Monitor,
) -> tuple[dict[int, int], list[str], list[str], list[str]]:
    """Equal images become one stimulus. Returns each row's stimulus, names, hashes and remarks."""
    rows, path = sorted(set(shown) - {NO_IMAGE}), folder / "images.npy"
    hashes: list[str] = []
    remarks = write_images(pictures, rows, path, options, monitor, hashes)
    stimulus = {digest: index for index, digest in enumerate(dict.fromkeys(hashes))}
    first = np.zeros(len(rows), bool)
    first[np.unique(hashes, return_index=True)[1]] = True
    if not first.all():
        every = Path(shutil.move(path, scratch.new_path()))
        shape = (len(stimulus), *np.load(every, mmap_mode="r").shape[1:])
        write_npy(path, shape, np.uint8, (piece[first[part]] for part, piece in read_pieces(every)))
        remarks.append(
            f"{len(rows) - len(stimulus):,} images equal an earlier one, and count as its repeats."
        )
    names = short_names([pictures.names[row] for row in np.array(rows)[first]])
    return (
        {row: stimulus[digest] for row, digest in zip(rows, hashes, strict=True)},
        names,
        list(stimulus),
        remarks,
    )


def _sessions_and_runs(
    columns: dict[str, list[str]], options: ImportOptions
) -> tuple[list[str] | None, list[str] | None]:
    """Runs are unique across sessions. Sessions that are not to be corrected only group trials."""
    session, run = columns.get("session"), columns.get("run")
    if session and run:
        run = [f"{a}/{b}" for a, b in zip(session, run, strict=True)]
    return (session, run) if options.zscore_sessions else (None, run or session)


def import_dataset(
    uploads: Uploads, options: ImportOptions, folder: Path, scratch: Scratch, monitor: Monitor
) -> tuple[dict[str, int], list[str]]:
    """Write a Dataset's files in `folder`. Returns counts of what was dropped, and remarks."""
    recording, table, pictures = _read(uploads, options, scratch)
    recording = _place(recording, uploads, scratch)
    columns, roles, shown = _pair(recording, table, pictures, options)
    excluded = [SPLITS.get(cell.casefold()) == "exclude" for cell in columns.get("split", roles)]
    kept = np.array([not role and not out for role, out in zip(roles, excluded, strict=True)])
    if not kept.any():
        raise InputError(f"Every trial of {recording.name} is excluded, a rest or a catch trial.")
    columns = {
        name: np.array(cells)[kept].tolist() for name, cells in columns.items() if any(cells)
    }
    shown = np.array(shown)[kept].tolist()

    stimulus_of, names, hashes, remarks = dict[int, int](), list[str](), list[str](), list[str]()
    if pictures and max(shown) != NO_IMAGE:
        stimulus_of, names, hashes, remarks = _store_images(
            pictures, shown, folder, options, scratch, monitor
        )
    else:
        np.save(folder / "images.npy", np.empty((0, 1, 1, 3), np.uint8))
    session, run = _sessions_and_runs(columns, options)
    stimulus = [stimulus_of.get(row, NO_IMAGE) for row in shown]
    trials = Trials(
        stimulus=stimulus,
        split=[],
        session=session,
        run=run,
        onset=read_onsets(columns),
        category=read_categories(columns, stimulus),
        condition=read_conditions(columns, stimulus),
        names=names,
        hashes=hashes,
        overlap_allowed=options.allow_overlap,
    )
    if "onset" in columns and trials.onset is None:
        remarks.append(
            "The onsets are not all numbers of seconds, or start again within a run, so the rows "
            "are taken to be in time order."
        )
    trials.scenes = find_scenes(np.load(folder / "images.npy", mmap_mode="r"), trials)
    trials.split = split_trials(trials, columns.get("split"), (table or recording).name, options)

    usable, dropped = write_responses(
        recording,
        kept,
        not options.new_trials,
        scratch.new_path(),
        folder / "responses.npy",
        monitor,
    )
    rois = {
        name: np.flatnonzero(roi[usable]).tolist()
        for name, roi in recording.rois.items()
        if roi[usable].any()
    }
    voxels = Voxels(
        space=recording.space,
        ids=recording.ids[usable].tolist(),
        rois=rois or {"all": list(range(usable.sum()))},
    )
    save_tables(folder, trials, voxels)
    listed = Counter(table.roles if table else roles)
    return dropped | {
        "rest_rows": listed["rest"],
        "catch_trials": listed["catch"],
        "excluded_trials": sum(excluded),
    }, remarks
