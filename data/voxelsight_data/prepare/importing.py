"""Lab files in, one Dataset out. Everything is checked here, and trusted afterwards."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import NO_IMAGE, Trials
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.wording import counted, some
from voxelsight_data.dataset import Voxels, save_tables
from voxelsight_data.io.archives import Scratch
from voxelsight_data.io.columns import NO_COLUMN, Columns, column_key
from voxelsight_data.io.images import Pictures
from voxelsight_data.io.labels import SPLITS, region_in
from voxelsight_data.io.recording import Recording
from voxelsight_data.io.table import DROPPED, Table
from voxelsight_data.io.writing import read_pieces, write_images, write_npy
from voxelsight_data.prepare import masks
from voxelsight_data.prepare.account import Account
from voxelsight_data.prepare.cleaning import Cleaned, write_responses
from voxelsight_data.prepare.conditions import read_categories, read_conditions
from voxelsight_data.prepare.contents import Contents, Uploads, read_uploads
from voxelsight_data.prepare.estimates import choose_voxels
from voxelsight_data.prepare.listing import FILE_NAMES, list_trials
from voxelsight_data.prepare.matcher import Listing, Matcher
from voxelsight_data.prepare.onsets import read_onsets
from voxelsight_data.prepare.pairing import short_names
from voxelsight_data.prepare.roles import CATCH_COLUMN
from voxelsight_data.prepare.scenes import find_scenes
from voxelsight_data.prepare.splitting import infer_split, split_trials

CAUSES = {"rest": "rest_rows", "catch": "catch_trials", "excluded": "excluded_trials"}


def _only_trials(listing: Listing, given: Table | None, account: Account) -> Listing:
    """Without the rests, catch trials and excluded ones, which the account lists."""
    table = listing.table
    excluded = [SPLITS.get(cell.casefold()) == "exclude" for cell in table.cells("split")]
    roles = {
        number: "excluded" if out and role not in DROPPED else role
        for number, role, out in zip(table.numbers, table.roles, excluded, strict=True)
    }
    answered = set(roles)
    for number, role in (dict(enumerate(given.roles if given else [])) | roles).items():
        if role in DROPPED or number not in answered:
            account.rows.setdefault(CAUSES.get(role, "unanswered_rows"), []).append(number)
    kept = [row for row, number in enumerate(table.numbers) if roles[number] not in DROPPED]
    if not kept:
        raise InputError(f"Every trial of {table.name} is excluded, a rest or a catch trial.")
    if account.rows.get("catch_trials") and "catch" in roles.values():
        account.note("Catch trials were dropped; `catch_trials=keep` keeps them.")
    if any(table.cells("exclude")):
        account.note(
            f"Trials were left out as the column {table.headers['exclude']} says; "
            "`columns.exclude=none` keeps them."
        )
    if practice := table.roles.count("practice"):
        account.note(
            f"The responses include {counted(practice, 'practice trial')}. A column `exclude` "
            "would leave them out."
        )
    return listing if len(kept) == len(table) else listing.take(kept)


def _check_exclusions(table: Table, options: ImportOptions) -> None:
    """A column such as `bad` that marks very many trials may as well be a rating."""
    header, marked = table.headers.get("exclude", ""), sum(map(bool, table.cells("exclude")))
    is_plain = "exclude" in options.columns or "clude" in header.casefold()
    if marked > len(table) / 3 and not is_plain:
        raise InputError(
            f"The column {header} of {table.name} would leave out {marked:,} of {len(table):,} "
            f"trials.\nSay that it should with `columns.exclude={column_key(header)}`, or keep "
            "them with `columns.exclude=none`."
        )


def _check_columns(table: Table, options: ImportOptions) -> None:
    for ours, name in options.columns.items():
        if ours != "split" and column_key(name) != NO_COLUMN and ours not in table.headers:
            raise InputError(
                f"{table.name} has no column {name}. It has {some(list(table.given)) or 'none'}."
            )
    is_typed = table.origins[0].line is not None  # so a blank is likelier a slip than no label
    for column in ("session", "run") if is_typed else ():
        if any(cells := table.cells(column)) and not all(cells):
            raise InputError(
                f"{table.where(cells.index(''))} has no {column}.\nFill it in on every trial's "
                f"row, or do without the column with `columns.{column}=none`."
            )


def _with_split(
    listing: Listing, pictures: Pictures | None, options: ImportOptions, account: Account
) -> Listing:
    """With the split that any column or name gives, if there is no column for it."""
    table, origins = listing.table, pictures.origins if pictures else []
    if pictures and pictures.names != origins:  # an array's images may have names of their own
        origins = [f"{origin} {name}" for origin, name in zip(origins, pictures.names, strict=True)]
    names = ["" if place == NO_IMAGE else origins[place] for place in listing.shown]
    if any(table.cells("split")):
        return listing
    if not (found := infer_split(table, names, options, account)):
        if account.split_lists and not (options.new_trials or "split" in options.columns):
            raise InputError(
                f"{account.split_lists[0]} seems to make a split, but is not a list of trials that "
                "we can read.\nGive each trial's side in a column `split`, or split anew with "
                "`columns.split=none`."
            )
        return listing
    header, splits = found
    account.note(f"Training and test trials were taken from the {header}.")
    if options.new_trials:
        account.note("Only the test trials are reconstructed; `columns.split=none` takes all.")
    same = [ours for ours, own in table.headers.items() if own == header and ours == "category"]
    columns = {ours: cells for ours, cells in table.columns.items() if ours not in same}
    headers = table.headers | {"split": header}
    return replace(
        listing, table=replace(table, columns=columns | {"split": splits}, headers=headers)
    )


def _store_images(
    pictures: Pictures,
    shown: list[int],
    folder: Path,
    options: ImportOptions,
    scratch: Scratch,
    monitor: Monitor,
) -> tuple[dict[int, int], list[str], list[str]]:
    """Equal images become one stimulus. Returns each row's stimulus, and their names and hashes."""
    rows, path = sorted(set(shown) - {NO_IMAGE}), folder / "images.npy"
    hashes: list[str] = []
    write_images(pictures, rows, path, options, monitor, scratch.account, hashes)
    stimulus = {digest: index for index, digest in enumerate(dict.fromkeys(hashes))}
    first = np.zeros(len(rows), bool)
    first[np.unique(hashes, return_index=True)[1]] = True
    if not first.all():
        every = Path(shutil.move(path, scratch.new_path()))
        shape = (len(stimulus), *np.load(every, mmap_mode="r").shape[1:])
        write_npy(path, shape, np.uint8, (piece[first[part]] for part, piece in read_pieces(every)))
        equal = counted(len(rows) - len(stimulus), "image equals", "images equal")
        scratch.account.note(f"{equal} an earlier one. Equal images are repeats of one stimulus.")
    unseen = sorted(set(range(len(pictures.names))) - set(rows))
    scratch.account.leave("image", [pictures.names[row] for row in unseen], pictures.label)
    names = short_names([pictures.names[row] for row in np.array(rows)[first]])
    stimulus_of = {row: stimulus[digest] for row, digest in zip(rows, hashes, strict=True)}
    return stimulus_of, names, list(stimulus)


def _sessions_and_runs(
    columns: Columns, options: ImportOptions
) -> tuple[list[str] | None, list[str] | None]:
    """Runs are unique across sessions. Sessions that are not to be corrected only group trials."""
    session, run = columns.get("session"), columns.get("run")
    if session and run:
        pairs = zip(session, run, strict=True)
        run = [b if b.startswith(f"{a}/") else f"{a}/{b}" for a, b in pairs]
    return (session, run) if options.zscore_sessions else (None, run or session)


def _onsets(table: Table, columns: Columns, account: Account) -> list[float] | None:
    """Each file counts time from its own start, so two that share a run give no onsets."""
    clocks = set(table.clocks())
    onsets = read_onsets(columns) if len({own[:2] for own in clocks}) == len(clocks) else None
    if "onset" in columns and onsets is None:
        account.note(
            "The onsets are not all numbers of seconds, or start again within a run, so the rows "
            "are taken to be in time order."
        )
    return onsets


def _voxels(recording: Recording, cleaned: Cleaned, account: Account) -> Voxels:
    usable = cleaned.voxels
    account.voxels["nan_voxels"] = recording.ids[cleaned.nan_voxels].tolist()
    account.voxels["label_columns"] = recording.ids[cleaned.label_columns].tolist()
    constant = ~(usable | cleaned.nan_voxels | cleaned.label_columns)
    account.voxels["constant_voxels"] = recording.ids[constant].tolist()
    rois = {name: np.flatnonzero(roi[usable]).tolist() for name, roi in recording.rois.items()}
    account.leave("empty region", [name for name in rois if not rois[name]], recording.name)
    whole = region_in(recording.files()) or "all"
    if not (rois := {name: own for name, own in rois.items() if own}) and whole != "all":
        account.note(f"Every voxel counts as {whole}, as the name of {recording.name} says.")
    return Voxels(
        space=recording.space,
        ids=recording.ids[usable].tolist(),
        rois=rois or {whole: list(range(usable.sum()))},
    )


def _leave_columns(table: Table, contents: Contents, trials: Trials, account: Account) -> None:
    idle = set() if trials.condition or trials.category else {"condition", "trial_type"}
    if not {"rest_rows", "catch_trials"} & account.rows.keys():
        idle.add("event")
    used = {header for ours, header in table.headers.items() if ours not in idle}
    if "catch_trials" in account.rows:
        used |= {header for header in table.given if CATCH_COLUMN.fullmatch(column_key(header))}
    if account.estimate_records:  # the estimate read these
        used |= {
            header for header in table.given if column_key(header) in ("duration", "trialtype")
        }
    unused = [header for header in table.given if header not in {*used, FILE_NAMES}]
    listed = contents.table.given if contents.table else {}
    account.leave("column", [own.strip() for own in unused if own in listed], table.name)
    beside = [own.strip() for own in unused if own not in listed]
    account.leave("column", beside, contents.recording.name)


def import_dataset(
    uploads: Uploads, options: ImportOptions, folder: Path, scratch: Scratch, monitor: Monitor
) -> None:
    """Write a Dataset's files in `folder`. The scratch's account tells what was done."""
    account, contents = scratch.account, read_uploads(uploads, options, scratch)
    recording = masks.apply(contents.recording, uploads.mask, uploads.rois, options, scratch)
    recording = choose_voxels(recording, bool(uploads.mask), options, account)
    pictures = contents.pictures
    listing = list_trials(
        contents.table, Matcher(recording, pictures, contents.typed, options, account)
    )
    rows_given = len(contents.table or listing.table)
    _check_exclusions(listing.table, options)
    listing = _only_trials(listing, contents.table, account)
    _check_columns(listing.table, options)
    listing = _with_split(listing, pictures, options, account)

    splits = [SPLITS.get(cell.casefold(), "") for cell in listing.table.cells("split")]
    paths = scratch.new_path(), folder / "responses.npy"
    cleaned = write_responses(
        recording, listing.responses, splits, options.new_trials, paths, monitor
    )
    if not cleaned.trials.all():
        numbers = np.array(listing.table.numbers)
        account.rows["nan_trials"] = sorted(numbers[~cleaned.trials & ~cleaned.empty].tolist())
        account.rows["empty_trials"] = sorted(numbers[cleaned.empty].tolist())
        listing = listing.take(np.flatnonzero(cleaned.trials).tolist())

    stimulus_of, names, hashes = dict[int, int](), list[str](), list[str]()
    if pictures and max(listing.shown) != NO_IMAGE:
        stimulus_of, names, hashes = _store_images(
            pictures, listing.shown, folder, options, scratch, monitor
        )
    else:
        np.save(folder / "images.npy", np.empty((0, 1, 1, 3), np.uint8))
    table, stimulus = listing.table, [stimulus_of.get(row, NO_IMAGE) for row in listing.shown]
    columns = {name: cells for name, cells in table.columns.items() if any(cells)}
    session, run = _sessions_and_runs(columns, options)
    account.sessions = len(set(columns.get("session", [])))
    trials = Trials(
        stimulus=stimulus,
        split=[],
        row=table.numbers,
        rows_given=rows_given,
        session=session,
        run=run,
        onset=_onsets(table, columns, account),
        category=read_categories(columns, stimulus),
        condition=read_conditions(columns, stimulus),
        names=names,
        hashes=hashes,
        overlap_allowed=options.allow_overlap,
    )
    if not names and not options.new_trials:
        account.note("No trial has an image, so nothing can be trained. Give them as `images`.")
    trials.scenes = find_scenes(np.load(folder / "images.npy", mmap_mode="r"), trials)
    trials.split = split_trials(trials, table, options)
    _leave_columns(table, contents, trials, account)
    save_tables(folder, trials, _voxels(recording, cleaned, account))
