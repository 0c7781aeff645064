"""One list of the trials: each one's row of the user's table, its response and its image."""

from dataclasses import replace

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight_data.io.columns import NAME_LISTS, NO_COLUMN, column_key
from voxelsight_data.io.labels import ENTITIES, distinct_parts, splits_in
from voxelsight_data.io.readers.nsd import SESSION
from voxelsight_data.io.recording import Recording
from voxelsight_data.io.table import Table
from voxelsight_data.prepare.conditions import conditions_in
from voxelsight_data.prepare.matcher import Listing, Matcher
from voxelsight_data.prepare.pairing import are_numbers
from voxelsight_data.prepare.stimuli import find_stimuli, with_names_found
from voxelsight_data.prepare.unnamed import pair_unnamed, without_doubt, without_false_rests

FILE_NAMES = "file names"


def _own_table(recording: Recording) -> Table:
    """What the files of responses say of their trials, in their arrays or else in their names."""
    table = recording.table or Table(recording.name, {}, [""] * recording.trials)
    tags, columns = recording.tags(), {}
    if len(names := set(tags)) > 1 or SESSION.search(recording.name):
        for ours, pattern in ENTITIES.items():
            found = {tag: pattern.search(tag) for tag in names}
            if all(found.values()):
                columns[ours] = [own[0].casefold() for tag in tags if (own := found[tag])]
    conditions, splits = conditions_in(tags), splits_in(tags, unmarked_train=True)
    if conditions:
        columns["condition"] = conditions
    for kinds in (conditions, splits):  # each kind of trial may number its runs from 1
        if kinds and "run" in columns:
            columns["run"] = [
                f"{kind} {run}" for kind, run in zip(kinds, columns["run"], strict=True)
            ]
    parts = distinct_parts(names)
    given = {FILE_NAMES: splits or [parts[tag] for tag in tags]} if len(names) > 1 else {}
    return replace(table, columns=columns | table.columns, given=table.given | given)


def _reading(table: Table, recording: Recording) -> list[int]:
    """The rows that have a response."""
    first, *others = table.readings()[recording.trials]
    if others:
        kinds = {table.roles[row] for row in set(first) ^ set(others[0])}
        raise InputError(
            f"{table.name} has {len(table):,} rows for {recording.trials:,} responses, and those "
            f"without one could be its {' or its '.join(sorted(kinds))} rows.\n"
            "Remove the rows that have no response."
        )
    return first


def _check_agreement(own: Table, table: Table, shown: list[int], matcher: Matcher) -> None:
    """A file's own numbers beside a table's names are codes that the table explains."""
    cells = own.columns["stimulus"]
    if not matcher.pictures or (are_numbers(cells) and not are_numbers(table.columns["stimulus"])):
        return
    own = replace(own, roles=table.roles, headers={})
    for row, other in enumerate(find_stimuli(own, matcher.pictures, matcher.options)):
        if other != shown[row] and NO_IMAGE not in (other, shown[row]):
            raise InputError(
                f"{table.where(row)} and {own.name} disagree on the trial's stimulus.\n"
                "Leave out `trials`, since the file names its own stimuli."
            )


def _merged(own: Table, table: Table, options: ImportOptions) -> Table:
    """A table outranks the files' own columns."""
    columns = own.columns | table.columns
    unwanted = {ours for ours, name in options.columns.items() if column_key(name) == NO_COLUMN}
    keeps_exclusions = "exclude" in own.columns or "split" not in table.columns
    return replace(
        table,
        columns={ours: cells for ours, cells in columns.items() if ours not in unwanted},
        given=own.given | table.given,
        headers=own.headers | table.headers,
        roles=[
            role or (other if other != "excluded" or keeps_exclusions else "")
            for role, other in zip(table.roles, own.roles, strict=True)
        ],
    )


def list_trials(given: Table | None, matcher: Matcher) -> Listing:
    """Pair each response with its row and its image. `given` is the user's table, if any."""
    recording, pictures, options = matcher.recording, matcher.pictures, matcher.options
    own = _own_table(recording)
    table = given.take(_reading(given, recording)) if given else own
    responses, shown, by_onset = list(range(len(table))), None, False
    if pictures and "stimulus" not in own.columns | options.columns:
        table = with_names_found(table, pictures)
    if pictures and "stimulus" in table.columns:
        shown = find_stimuli(table, pictures, options)
    if given:
        is_named = "stimulus" in own.columns
        responses, by_onset = matcher.responses_for(table, None if is_named else shown)
        own = own.take(responses)
        if shown and is_named:
            _check_agreement(own, table, shown, matcher)
    naming = table if "stimulus" in table.columns else own
    rows = table.time_order() if by_onset else range(len(table))
    table = _merged(own, table, options)

    if pictures is None:
        if any(table.cells("stimulus")) and not options.new_trials:
            raise InputError(
                f"{naming.name} names stimuli, but no images were given.\nAdd them as `images`."
            )
        listing = Listing(table, responses, [NO_IMAGE] * len(table))
    elif shown:
        listing = Listing(table, responses, shown)
        is_list = not given and table.headers.get("stimulus", "").casefold() in NAME_LISTS
        if is_list and shown == list(range(len(pictures.names))):  # perhaps of images, not trials
            listing = without_doubt(listing, matcher)
    elif "stimulus" in table.columns:
        roles = [
            own_role or ("" if role == "rest" else role)
            for own_role, role in zip(own.roles, table.roles, strict=True)
        ]
        shown = find_stimuli(replace(own, roles=roles), pictures, options)
        listing = without_false_rests(Listing(table, responses, shown), pictures)
    else:
        listing = pair_unnamed(table, responses, bool(given), matcher)
    return listing.take(rows) if by_onset else listing
