"""One list of the trials: each one's row of the user's table, its response and its image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import ImportOptions
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight_data import evidence
from voxelsight_data.account import Account
from voxelsight_data.columns import NO_COLUMN, column_key
from voxelsight_data.conditions import imagery_in
from voxelsight_data.labels import ENTITIES, distinct_parts, sides_in
from voxelsight_data.matching import as_typed, find_facets, match
from voxelsight_data.pairing import are_numbers, match_stimuli
from voxelsight_data.pictures import Pictures
from voxelsight_data.readers.nsd import SESSION
from voxelsight_data.recording import Recording
from voxelsight_data.stimuli import find_stimuli, with_names_found
from voxelsight_data.table import DROPPED, Table

FILE_NAMES = "file names"
FEWEST_STIMULI = 12  # to weigh one order against another


@dataclass(frozen=True)
class Listing:
    table: Table  # a row for each response
    responses: list[int]  # each row's place among the recording's trials
    shown: list[int]  # each row's place among the pictures, or NO_IMAGE

    def take(self, rows: Sequence[int]) -> "Listing":
        return Listing(
            self.table.take(rows), [self.responses[r] for r in rows], [self.shown[r] for r in rows]
        )


def _own_table(recording: Recording) -> Table:
    """What the files of responses say of their trials, in their arrays or else in their names."""
    table = recording.table or Table(recording.name, {}, [""] * recording.trials)
    tags, columns = recording.tags(), {}
    if len(names := set(tags)) > 1 or SESSION.search(recording.name):
        for ours, pattern in ENTITIES.items():
            found = {tag: pattern.search(tag) for tag in names}
            if all(found.values()):
                columns[ours] = [own[0].casefold() for tag in tags if (own := found[tag])]
    conditions, sides = imagery_in(tags), sides_in(tags, unmarked_train=True)
    if conditions:
        columns["condition"] = conditions
    for kinds in (conditions, sides):  # each kind of trial may number its runs from 1
        if kinds and "run" in columns:
            columns["run"] = [
                f"{kind} {run}" for kind, run in zip(kinds, columns["run"], strict=True)
            ]
    parts = distinct_parts(names)
    given = {FILE_NAMES: sides or [parts[tag] for tag in tags]} if len(names) > 1 else {}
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


@dataclass(frozen=True)
class Matcher:
    recording: Recording
    pictures: Pictures | None
    typed: Sequence[str]  # the files of responses and the tables, in the order that was typed
    options: ImportOptions
    account: Account

    def _orders(self, table: Table) -> dict[str, list[int]]:
        """Each row's response in every way that could be meant, by the options that choose it."""
        recording, options = self.recording, self.options
        plain, in_time = list(range(len(table))), table.time_order()
        facets = [] if options.file_order == "given" else find_facets(recording.tags(), table)
        ways = {"names": (plain, plain, facets)}
        if options.file_order is None:
            sure = [facet for facet in facets if facet.is_sure]
            responses = as_typed(recording.files(), self.typed)
            rows = as_typed([origin.file for origin in table.origins], self.typed)
            ways["given"] = (responses, rows, sure)
        found: dict[str, list[int]] = {}
        for timing in [options.trial_order] if options.trial_order else ["rows", "onsets"]:
            for way, (responses, rows, own) in ways.items():
                sequence = [in_time[row] for row in rows] if timing == "onsets" else rows
                order = match(responses, sequence, own, recording.name, table)
                if order not in found.values():
                    found[f"{way} {timing}"] = order
        return found

    def _best(self, orders: dict[str, list[int]], table: Table, shown: list[int]) -> str | None:
        """The order in which the responses predict the images far better than in any other."""
        sides, first = table.cells("split"), next(iter(orders.values()))
        seen = (row for row in range(len(table)) if shown[row] != NO_IMAGE)
        usable = [row for row in seen if not sides[row].casefold().startswith("test")]
        moved = [row for row in usable if any(own[row] != first[row] for own in orders.values())]
        rows = list(dict.fromkeys(moved + usable))[: evidence.CHECK_TRIALS]
        stimuli = np.array([shown[row] for row in rows])
        if self.pictures is None or len(set(stimuli[: len(moved)])) < FEWEST_STIMULI:
            return None
        small = np.concatenate(list(self.pictures.read(stimuli.tolist(), 32, self.options.fit)))
        looks, sessions = evidence.looks_of(small.mean(3)), np.array(table.cells("session"))[rows]
        sample = self.recording.sample(evidence.CHECK_VOXELS)
        scores = {}
        for name, order in orders.items():
            responses = evidence.standardised(sample[[order[row] for row in rows]], sessions)
            scores[name] = evidence.predictability(responses, looks, stimuli, len(moved))
        best, second, *_ = sorted(scores, key=scores.__getitem__, reverse=True)
        return best if evidence.is_far_better(scores[best], scores[second]) else None

    def _doubt(self, orders: dict[str, list[int]], table: Table) -> InputError:
        if any(name.startswith("given") for name in orders):
            return InputError(
                f"The names of {self.recording.name} or of their tables give another order than "
                "the one that they came in.\nSay which is the order of the trials with "
                "`file_order=names` or `file_order=given`."
            )
        row = next(row for place, row in enumerate(table.time_order()) if row != place)
        return InputError(
            f"{table.where(row)} has an onset that is out of order, so the responses could follow "
            "the rows or the onsets.\nSay which with `trial_order=rows` or `trial_order=onsets`."
        )

    def responses_for(self, table: Table, shown: list[int] | None) -> tuple[list[int], bool]:
        """Each row's response, and whether they follow the onsets rather than the rows.

        Without `shown`, no image depends on it, and names alone decide.
        """
        orders = self._orders(table)
        chosen = next(iter(orders))
        if shown and len(orders) > 1:
            if not (best := self._best(orders, table, shown)):
                raise self._doubt(orders, table)
            chosen, (way, timing) = best, best.split()
            self.account.note(
                "The order of the responses was in doubt. They predict the images only with "
                f"`file_order={way}` and `trial_order={timing}`, so that was taken."
            )
        elif orders[chosen] != list(range(len(table))):
            self.account.note(
                f"The responses are in another order than {table.name}, and were matched to it by "
                f"their {'onsets' if self.options.trial_order == 'onsets' else 'names'}."
            )
        return orders[chosen], chosen.endswith("onsets")


def _in_turn(
    table: Table, responses: list[int], pictures: Pictures, options: ImportOptions
) -> Listing:
    """Where nothing names the stimuli: an image for each row, or for each that is not dropped."""
    rows = list(range(len(table)))
    kept = [row for row in rows if table.roles[row] not in DROPPED]
    rows = kept if len(pictures.names) == len(kept) else rows
    places, own = match_stimuli(None, len(rows), pictures, None), table.take(rows)
    facets = [] if options.file_order == "given" else find_facets(pictures.origins, own)
    shown = dict(zip(rows, match(places, places, facets, pictures.label, own), strict=True))
    return Listing(table, responses, [shown.get(row, NO_IMAGE) for row in range(len(table))])


def _without_false_rests(listing: Listing, pictures: Pictures) -> Listing:
    """Rows labelled as rests are trials after all, if each turns out to have its own image."""
    table = listing.table
    pairs = zip(listing.shown, table.roles, strict=True)
    resting = [place for place, role in pairs if role == "rest" and place != NO_IMAGE][:8]
    images = (image for batch in pictures.read(resting, 16, "crop") for image in batch)
    if len({image.tobytes() for image in images}) <= max(1, len(resting) / 2):
        return listing
    roles = ["" if role == "rest" else role for role in table.roles]
    return replace(listing, table=replace(table, roles=roles))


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
    return replace(
        table,
        columns={ours: cells for ours, cells in columns.items() if ours not in unwanted},
        given=own.given | table.given,
        headers=own.headers | table.headers,
        roles=[
            role or (other if other != "excluded" or "split" not in table.columns else "")
            for role, other in zip(table.roles, own.roles, strict=True)
        ],
    )


def _unnamed(table: Table, responses: list[int], has_table: bool, matcher: Matcher) -> Listing:
    """The trials, with images that nothing but their order and their names pairs with them."""
    pictures = matcher.pictures
    assert pictures
    places = list(range(len(pictures.names)))
    if pictures is matcher.recording.pictures and len(places) == len(table):  # side by side
        return _without_false_rests(Listing(table, responses, responses), pictures)
    if has_table or len(places) != len(table):
        return _without_false_rests(_in_turn(table, responses, pictures, matcher.options), pictures)
    order, _ = matcher.responses_for(Table(pictures.label, {"stimulus": pictures.origins}), places)
    return Listing(table, responses, np.argsort(order).tolist())


def list_trials(given: Table | None, matcher: Matcher) -> Listing:
    recording, pictures, options = matcher.recording, matcher.pictures, matcher.options
    own = _own_table(recording)
    table = given.take(_reading(given, recording)) if given else own
    responses, shown, by_onset = list(range(len(table))), None, False
    if pictures and "stimulus" not in own.columns | table.columns | options.columns:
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
    elif "stimulus" in table.columns:
        roles = [
            own_role or ("" if role == "rest" else role)
            for own_role, role in zip(own.roles, table.roles, strict=True)
        ]
        shown = find_stimuli(replace(own, roles=roles), pictures, options)
        listing = _without_false_rests(Listing(table, responses, shown), pictures)
    else:
        listing = _unnamed(table, responses, bool(given), matcher)
    return listing.take(rows) if by_onset else listing
