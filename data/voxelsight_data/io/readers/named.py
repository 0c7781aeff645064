"""Our own .npz, GLMsingle's output, and any other file of named arrays."""

import re
from dataclasses import replace

import numpy as np

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.regions import area_of
from voxelsight.schemas.wording import counted
from voxelsight_data.io.arrays import Container
from voxelsight_data.io.columns import COLUMNS, NAME_LISTS, Columns, column_key, is_image
from voxelsight_data.io.image_axis import flat_axes, image_counts, read_stack
from voxelsight_data.io.images import ImageArrays
from voxelsight_data.io.labels import ENTITIES, distinct_parts, hemisphere, split_of
from voxelsight_data.io.readers.indices import exclusions_by_index, split_by_index, split_lists
from voxelsight_data.io.readers.regions import ATLAS, regions_in
from voxelsight_data.io.readers.regrouping import (
    by_cell,
    by_run,
    by_split,
    cell_of_runs,
    group_of,
    leaf_of,
    shared_out,
)
from voxelsight_data.io.recording import Recording, from_arrays, from_matrix, from_repeats
from voxelsight_data.io.table import Table
from voxelsight_data.io.trial_table import make_table
from voxelsight_data.prepare.account import Account
from voxelsight_data.prepare.ordering import natural
from voxelsight_data.prepare.pairing import NO_STIMULUS, are_numbers, as_permutation, by_number
from voxelsight_data.prepare.roles import REST, find_roles
from voxelsight_data.prepare.splitting import may_split

RESPONSES = ("responses", "betasmd", "modelmd", "betas", "fmri")
IMAGES = ("images", "stimuli", "prior")
MORE_IMAGES = ("stim", "stims", "stimulus", "image", "img", "imgs", "pictures")
# Only these describe nothing but trials. A `label` may as well be a voxel's.
TELLING = {"stimulus", "split", "session", "run", "onset"}


def _response_arrays(file: Container, usual: tuple[str, ...], options: ImportOptions) -> list[str]:
    """One, or several whose groups name their runs, sessions, regions or splits."""
    named = [name for name in file.arrays if leaf_of(name) in usual]
    if len(named) > 1 and len(set(map(leaf_of, named))) == 1:
        groups = distinct_parts(map(group_of, named)).values()
        if options.subject and options.subject in groups:
            return [named[list(groups).index(options.subject)]]
        if all(
            split_of(group)
            or hemisphere(f"{group}/")
            or area_of(group)
            or any(p.search(name) for p in ENTITIES.values())
            for group, name in zip(groups, named, strict=True)
        ) and not any(re.search(r"(?i)sub|^s\d", group) for group in groups):
            return named
    matrices = [name for name, own in file.arrays.items() if own.numeric and not own.length()]
    regions = [n for n in matrices if area_of(leaf_of(n)) and len(file.arrays[n].shape) == 2]
    are_regions = len(regions) > 1 and len(set(map(group_of, regions))) == 1
    if are_regions and not (named or options.responses_array):
        return regions
    return [file.choose(options.responses_array, RESPONSES, "responses", IMAGES + MORE_IMAGES)]


def _beside(file: Container, chosen: str) -> list[str]:
    """The arrays that may describe `chosen`, the nearest first: none beside other responses."""
    home = group_of(chosen)
    rivals = {group_of(name) for name in file.arrays if leaf_of(name) == leaf_of(chosen)}
    foreign = tuple(group for group in rivals if not home.startswith(group))
    names = [name for name in file.arrays if name != chosen and not name.startswith(foreign)]
    return sorted(names, key=lambda name: (group_of(name) != home, not name.startswith(home)))


def _columns(file: Container, names: list[str], trials: int) -> dict[str, tuple[str, list[str]]]:
    """For each header, the array of one value for each trial that has it, and its values."""
    found: dict[str, tuple[str, list[str]]] = {}
    for name in names:
        array, header = file.arrays[name], name.rpartition("/")[2]
        if array.length(trials) == trials and not header.casefold().startswith("roi"):
            found.setdefault(header, (name, array.texts()))
    return found


def _own_table(
    file: Container, names: list[str], home: str, trials: int, options: ImportOptions
) -> tuple[Table | None, set[str]]:
    """What the arrays `names` say of so many trials in the group `home`, and which of them do."""
    found = _columns(file, names, trials)
    texts = {header for header, (name, _) in found.items() if not file.arrays[name].numeric}
    given: Columns = {header: cells for header, (_, cells) in found.items()}
    near = [name for name in names if name.startswith(home)]
    given = exclusions_by_index(file, near, trials) | given
    if "split" not in given:
        given |= split_by_index(file, near, trials)
    table = make_table(file.source.name, given, options)
    given = {
        header: cells
        for header, cells in table.given.items()
        if header in {*table.headers.values(), *options.columns.values()}
        or (header in texts and not ATLAS.fullmatch(column_key(header)))  # perhaps images' names
        or may_split(header, cells[0])
        or as_permutation(cells) not in (None, list(range(trials)))
    }
    if not given:
        return None, set()
    is_ours = file.source.kind == "npz" and table.headers.get("stimulus") == "stimulus"
    table = replace(table, given=given, count_from=0 if is_ours else None)
    # Whoever saved a label beside each response meant it as a trial, unless it says otherwise.
    roles = [
        "" if role == "rest" and stimulus.casefold() not in REST else role
        for role, stimulus in zip(
            find_roles(table, options.catch_trials or "keep"), table.cells("stimulus"), strict=True
        )
    ]
    return replace(table, roles=roles), {found[header][0] for header in given.keys() & found.keys()}


def _image_names(file: Container, names: list[str], table: Table | None) -> tuple[str, list[str]]:
    """The array that names each image, as against each trial's, and those names."""
    keys = {column_key(name) for name in (*NAME_LISTS, *COLUMNS["stimulus"], "names")}
    own = table.headers.get("stimulus") if table else None
    for name in names:
        array, header = file.arrays[name], name.rpartition("/")[2]
        if column_key(header) in keys and header != own and not array.numeric and array.length():
            return name, array.texts()
    return "", []


def _image_array(file: Container, names: list[str], options: ImportOptions) -> str | None:
    if options.images_array in file.arrays:
        return options.images_array
    for leaf in (
        [leaf_of(options.images_array)] if options.images_array else IMAGES[:2] + MORE_IMAGES
    ):
        for name in (name for name in names if leaf_of(name) == leaf and file.arrays[name].numeric):
            shape = file.arrays[name].shape
            if not file.arrays[name].length() and (len(shape) > 2 or flat_axes(shape)):
                return name
    return None


def _name_in_turn(stimuli: list[str], images: int) -> bool:
    """Whether the trials' stimuli are names, with an image for each trial."""
    return len(stimuli) == images and all(stimuli) and not are_numbers(stimuli)


def _are_of_trials(listed: list[str], numbers: list[str]) -> bool:
    """Whether names stand each beside its trial's number, rather than list the images."""
    if len(listed) != len(numbers):
        return False
    is_ranked = sorted(listed, key=natural) == [
        listed[place] for place in np.argsort(as_permutation(numbers) or range(len(numbers)))
    ]
    return len(set(listed)) < len(listed) or (is_ranked and len(set(numbers)) == len(numbers))


def _with_names(table: Table, header: str, listed: list[str], options: ImportOptions) -> Table:
    """With each trial's name under `header`, from the list that its stimulus's number counts in."""
    cells = table.columns["stimulus"]
    if not _are_of_trials(listed, cells):
        first = table.count_from if options.count_from is None else options.count_from
        places = by_number(set(cells) - NO_STIMULUS, len(listed), header, table.name, first)
        listed = [listed[places[cell]] if cell in places else "" for cell in cells]
    table = replace(table, given=table.given | {header: listed})
    if not any(map(is_image, listed)):  # they may name no files
        return table
    given = {own: cells for own, cells in table.given.items() if own != table.headers["stimulus"]}
    columns, headers = table.columns | {"stimulus": listed}, table.headers | {"stimulus": header}
    return replace(table, columns=columns, given=given, headers=headers)


def _with_stimuli(
    recording: Recording,
    file: Container,
    names: list[str],
    images: str | None,
    options: ImportOptions,
    account: Account,
) -> Recording:
    """With the file's own images, and with names for stimuli that it gives by number."""
    table = recording.table
    source, listed = _image_names(file, names, table)
    header = source.rpartition("/")[2]
    if images:
        counts = image_counts(table, {own.trials for own in (recording, recording.turned) if own})
        pictures = ImageArrays(
            file.source.name, [read_stack(file, images, options, counts, account)]
        )
        if len(listed) == len(pictures.names):
            pictures.names = listed
            file.used.add(source)
            if table:  # as many as the trials, they would pass for a column
                table = replace(table, given={h: c for h, c in table.given.items() if h != header})
        elif table and _name_in_turn(cells := table.cells("stimulus"), len(pictures.names)):
            table = replace(table, columns=table.columns | {"stimulus": pictures.names})
            pictures.names, table.count_from = cells, 0
        return replace(recording, table=table, pictures=pictures)
    is_list = any(map(is_image, listed)) or header.casefold() in NAME_LISTS
    if table and is_list and are_numbers(table.cells("stimulus")):
        file.used.add(source)
        return replace(recording, table=_with_names(table, header, listed, options))
    return recording


def _responses(file: Container, chosen: str, name: str) -> Recording:
    array = file[chosen]
    if len(array.shape) == 4:
        turned = from_arrays(name, [array], 0) if array.shape[1:3] != (1, 1) else None
        return replace(from_arrays(name, [array], 3), turned=turned, upright=True)
    if len(array.shape) == 1:
        return from_arrays(name, [replace(array, data=array.whole()[None])])
    if len(array.shape) == 3 and 1 < array.shape[1] < min(array.shape[::2]):
        return from_repeats(name, array)
    return from_matrix(name, array)


def _check_lengths(file: Container, names: list[str], recording: Recording) -> None:
    """Going on without a `stimulus` or a `split` would pair or test the wrong trials."""
    for name in (name for name in names if name in ("stimulus", "split")):
        length = file.arrays[name].length()
        if length and length not in (recording.trials, (recording.turned or recording).trials):
            raise InputError(
                f"{recording.name} has {counted(length, 'value')} in {name}, but "
                f"{counted(recording.trials, 'trial')}.\nIt needs one value for each trial."
            )


def _read_one(
    file: Container,
    chosen: str,
    name: str,
    wants_images: bool,
    options: ImportOptions,
    account: Account,
) -> Recording:
    recording, names = _responses(file, chosen, name), _beside(file, chosen)
    if chosen == "responses" and file.source.kind == "npz" and options.rows is None:
        recording = replace(recording, turned=None)  # our own format fixes the orientation
    _check_lengths(file, names, recording)
    images = _image_array(file, names, options) if wants_images else None
    # A list of trials above one of several parts is not of that part alone.
    home = "" if name == file.source.name else group_of(chosen)
    tables = [
        (own, *_own_table(file, names, home, own.trials, options))
        for own in (recording, recording.turned)
        if own
    ]
    telling = [entry for entry in tables if entry[1] and TELLING & entry[1].columns.keys()]
    ways = []
    for own, table, used in telling if len(telling) == 1 and not options.rows else tables:
        file.used.update(used)
        own = replace(own, table=table, rois=regions_in(file, names, own), matlab=file.matlab)
        ways.append(_with_stimuli(own, file, names, images, options, account))
    return replace(ways[0], turned=ways[1] if len(ways) > 1 else None)


def read(
    file: Container, wants_images: bool, options: ImportOptions, account: Account
) -> list[Recording]:
    """The file's responses, in several parts if it has them so."""
    asked = options.responses_array  # `X` stands for `X_train` and `X_test` too
    usual: tuple[str, ...] = (leaf_of(asked),) if asked else RESPONSES
    if cell := cell_of_runs(file, usual, IMAGES + MORE_IMAGES):
        account.note(f"Each of the cells of {file.label(cell)} was read as a run.")
        file, usual = by_cell(file, cell), (leaf_of(cell),)
    elif asked in file.arrays:
        usual = ()
    file = by_split(by_run(file, usual), usual)
    chosen = _response_arrays(file, usual, options)
    chosen.sort(key=lambda own: (split_of(own) == "test", natural(own)))
    file = shared_out(file, chosen)
    names = {
        own: f"{file.source.name}/{own}" if len(chosen) > 1 else file.source.name for own in chosen
    }
    parts = [_read_one(file, own, names[own], wants_images, options, account) for own in chosen]
    file.leave_the_rest(account)
    account.split_lists += split_lists(file)
    return parts


def read_images(
    files: list[Container], options: ImportOptions, counts: set[int], account: Account
) -> ImageArrays:
    """The images of one file after another's."""
    stacks = []
    for file in files:
        name = file.choose(options.images_array, IMAGES, "images", RESPONSES)
        stacks.append(read_stack(file, name, options, counts, account))
    pictures = ImageArrays(", ".join(file.source.name for file in files), stacks)
    source, listed = _image_names(files[0], list(files[0].arrays), None)
    if len(listed) == len(pictures.names):
        pictures.names = listed
        files[0].used.add(source)
    for file in files:
        file.leave_the_rest(account)
    return pictures


def read_table(file: Container, options: ImportOptions, account: Account) -> Table:
    """A table of trials that was saved as arrays."""
    lengths = sorted({array.length() for array in file.arrays.values()} - {0}, reverse=True)
    for trials in lengths:
        table, used = _own_table(file, list(file.arrays), "", trials, options)
        if table and table.columns:
            file.used.update(used)
            file.leave_the_rest(account)
            return replace(table, roles=find_roles(table, options.catch_trials))
    raise InputError(
        f"{file.source.name} has no array of stimuli, splits or runs. It has {file.listing()}.\n"
        "Say which holds what, as with `columns.stimulus=NAME`."
    )
