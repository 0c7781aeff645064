"""Opening an import's files, and joining their responses so that they fit the trials."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight_data.io import limits
from voxelsight_data.io.archives import Scratch
from voxelsight_data.io.arrays import CONTAINERS, open_container
from voxelsight_data.io.image_axis import image_counts
from voxelsight_data.io.images import Pictures
from voxelsight_data.io.labels import mentions
from voxelsight_data.io.readers import (
    imaging,
    named,
    nsd,
    read_file,
    read_pictures,
    spm,
    statistics,
)
from voxelsight_data.io.recording import Recording
from voxelsight_data.io.sources import Source, reading
from voxelsight_data.io.table import Table
from voxelsight_data.io.trial_table import read_tables
from voxelsight_data.prepare import masks
from voxelsight_data.prepare.account import Account
from voxelsight_data.prepare.joining import arrange
from voxelsight_data.prepare.ordering import order_files
from voxelsight_data.prepare.pairing import bare
from voxelsight_data.prepare.stimuli import with_names_found


@dataclass(frozen=True)
class Uploads:
    """What an import was given. `files` hold the responses."""

    files: list[Source]
    images: list[Source] = field(default_factory=list)
    trials: list[Source] = field(default_factory=list)
    mask: Source | None = None
    rois: list[tuple[str, Source]] = field(default_factory=list)


@dataclass(frozen=True)
class Contents:
    """What the uploads hold, before trials are paired with images."""

    recording: Recording
    table: Table | None
    pictures: Pictures | None
    typed: list[str]  # the names of the files of responses and of the tables, as they were typed


def _in_order(files: list[Source], options: ImportOptions) -> tuple[list[Source], list[str]]:
    """The files by their numbers, and their names in the order that was typed."""
    if options.file_order == "given":
        return files, []
    numbered, typed = order_files([file.name for file in files])
    return [files[place] for place in numbered], [files[place].name for place in typed]


def _table(
    files: list[Source], parts: list[Recording], options: ImportOptions, scratch: Scratch
) -> Table | None:
    if not (files and files[0].kind in CONTAINERS):
        return read_tables(files, options, scratch.account) if files else None
    scratch.account.leave("further file", [file.name for file in files[1:]], "the trials")
    with reading(files[0].name):
        file = open_container(files[0], scratch)
        if "masterordering" in file:
            return nsd.read_design(file, options, [b for part in parts for b in part.blocks])
        return named.read_table(file, options, scratch.account)


def _counts(
    parts: list[Recording], table: Table | None, pictures: Pictures | None
) -> tuple[list[set[int]], str]:
    """The numbers of trials that there could be, the likelier first, and what says so."""
    if table:
        counts = [set(table.readings(usual=True)), set(table.readings())]
        return counts, f"the trials in {table.name} number"
    turnings = [own for part in parts for own in (part, part.turned) if own]
    if any(own.table and "stimulus" in own.table.columns for own in turnings):
        return [], ""
    if pictures:
        lack = "neither `trials` nor `columns.stimulus` was given"
        return [{len(pictures.names)}], f"{lack}, and the images in {pictures.label} number"
    if all(part.pictures for part in parts):
        return [{sum(len(p.pictures.names) for p in parts if p.pictures)}], "its images number"
    return [], ""


def _with_own_names(part: Recording, pictures: Pictures) -> Recording:
    """With any of its columns that holds the images' names as `stimulus`, either way round."""
    return replace(
        part,
        table=part.table and with_names_found(part.table, pictures),
        turned=part.turned and _with_own_names(part.turned, pictures),
    )


def _named_after_images(parts: list[Recording], pictures: Pictures) -> list[Recording]:
    """With each map's image as its stimulus, where the maps' names hold those of the images."""
    tags = [part.tags() for part in parts]
    is_one_each = all(len(set(own)) == len(own) for own in tags)
    if not is_one_each or sum(map(len, tags)) == len(pictures.names) or any(p.table for p in parts):
        return parts
    stems = {bare(name.rpartition("/")[2]) for name in pictures.names}
    if not (found := mentions([tag for own in tags for tag in own], stems)):
        return parts
    stimuli = iter(found)
    tables = [Table(part.name, {"stimulus": list(islice(stimuli, part.trials))}) for part in parts]
    return [replace(part, table=own, turned=None) for part, own in zip(parts, tables, strict=True)]


def _with_repeats(part: Recording, is_alone: bool, pictures: Pictures | None) -> Recording:
    """With its stimuli, if nothing but the number of images could say what its axes are."""
    stimuli = part.trials // part.repeats
    if not (is_alone and pictures and len(pictures.names) == stimuli != len(part.ids)):
        raise InputError(
            f"{part.name} has the shape {stimuli, part.repeats, len(part.ids)}, which is read as "
            "(stimuli, repeats, voxels) only with an image for each stimulus and no table.\n"
            "Give it as (trials, voxels), as `array.reshape(-1, array.shape[-1])` does in NumPy, "
            "with a row of `trials` for each. Give volumes as (x, y, z, trials)."
        )
    numbers = [str(trial // part.repeats) for trial in range(part.trials)]
    names = numbers if pictures.numbered else [pictures.names[int(own)] for own in numbers]
    return replace(part, table=Table(part.name, {"stimulus": names}, count_from=0))


def _leave_labels_of_voxels(parts: list[Recording], whole: Recording, account: Account) -> None:
    """What would have described a matrix's trials, had it been the other way round."""
    taken = whole.table.given if whole.table else {}
    for part in parts:
        tables = [own.table for own in (part, part.turned) if own and own.table]
        left = [header for own in tables for header in own.given if header not in taken]
        account.leave("column", left, part.name)


def read_uploads(uploads: Uploads, options: ImportOptions, scratch: Scratch) -> Contents:
    """Open every file, and turn and join the responses so that they fit the trials."""
    unpacked = scratch.unpack(uploads.files)
    files = [file for file in unpacked if not imaging.is_second_half(file)]
    files = statistics.only_estimates(files, scratch.account)
    files, typed_files = _in_order(spm.without_model(files, scratch.account), options)
    found = [
        part
        for file in files
        for part in read_file(file, unpacked, not uploads.images, options, scratch)
    ]
    parts = spm.trial_betas([p for p in found if isinstance(p, Recording)], scratch.account)
    if not parts:
        raise InputError(f"{unpacked[0].name} holds no responses.\nGive the file of responses too.")
    tables, typed_tables = _in_order(scratch.unpack(uploads.trials), options)
    table = _table(tables, parts, options, scratch)
    pictures = next((part for part in found if not isinstance(part, Recording)), None)
    if uploads.images:
        sizes = {sum(p.trials for p in parts), sum((p.turned or p).trials for p in parts)}
        sizes |= {parts[0].trials // parts[0].repeats}
        counts = image_counts(table or parts[0].table, sizes)
        pictures = read_pictures(uploads.images, options, scratch, counts)

    if repeated := next((part for part in parts if part.repeats > 1), None):
        is_alone = len(parts) == 1 and not (table or repeated.table)
        parts = [_with_repeats(repeated, is_alone, pictures or repeated.pictures)]
        scratch.account.note(f"{repeated.name} was read as (stimuli, repeats, voxels).")
    if pictures and "stimulus" not in options.columns:
        parts = [_with_own_names(part, pictures) for part in parts]
        parts = parts if table else _named_after_images(parts, pictures)
    fits_mask = partial(masks.fits, uploads.mask, scratch)
    given = [file.name for file in unpacked]
    recording = arrange(parts, given, *_counts(parts, table, pictures), fits_mask, options)
    _leave_labels_of_voxels(parts, recording, scratch.account)
    limits.check(recording.name, recording.trials, limits.TRIALS, "trials")
    if not (recording.trials and len(recording.ids)):
        raise InputError(
            f"{recording.name} has {recording.trials} trials and {len(recording.ids)} voxels."
        )
    return Contents(recording, table, pictures or recording.pictures, typed_files + typed_tables)
