"""Each run's events from the user's tables: which are trials, and whether their times can be."""

import re
from dataclasses import dataclass

import numpy as np

from voxelsight.bids import names as bids
from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.estimate_options import EstimateOptions
from voxelsight.schemas.selection import IMAGINED
from voxelsight.schemas.wording import counted, some
from voxelsight_data.dataset import Array
from voxelsight_data.io.columns import column_key
from voxelsight_data.io.labels import SPLITS, entity, words
from voxelsight_data.io.numbers import decimal_mark, read_number
from voxelsight_data.io.table import Table
from voxelsight_data.io.trial_table import read_tables
from voxelsight_data.prepare.account import Account
from voxelsight_data.prepare.conditions import CONDITION_COLUMNS, condition_in, is_imagined
from voxelsight_data.prepare.pairing import NO_STIMULUS, bare
from voxelsight_data.prepare.roles import REST
from voxelsight_data.timeseries.run import Events
from voxelsight_data.timeseries.run_sources import RunSources, pair

NOT_AN_IMAGE = re.compile(r"\.(wav|mp[34]|ogg|flac|aiff?|m4a|avi|mov|mkv|webm|mpe?g|txt)$", re.I)
PAUSE = re.compile(r"i[ts]i|fix(ation)?[ _-]?(cross|dot|point)?", re.I)
ANSWER = {"response", "resp", "button", "buttonpress", "keypress", "press"}  # words of a kind
LINGERING = 4  # seconds. A trial that ended longer before the first volume peaked before it too


@dataclass(frozen=True)
class RunEvents:
    """One run's events by onset."""

    events: Events
    trials: Table  # the user's rows of those that are trials, with their onsets as numbers


def _parts_by_run(table: Table) -> dict[str, Table]:
    """The rows of each run that the table's own columns name, under a name such as run-2."""
    kinds = [kind for kind in ("session", "run") if kind in table.headers]
    rows_of: dict[str, list[int]] = {}
    for row in range(len(table) if "run" in kinds else 0):
        if not table.columns["run"][row]:
            raise InputError(f"{table.where(row)} has no run.\nFill it in on every row.")
        labels = (table.columns[kind][row] for kind in kinds)
        name = " ".join(
            label if entity(kind, label) else f"{kind[:3]}-{label}"
            for kind, label in zip(kinds, labels, strict=True)
        )
        rows_of.setdefault(name, []).append(row)
    return {name: table.take(rows) for name, rows in rows_of.items()}


def _check_applies(table: Table, runs: list[RunSources]) -> None:
    """One table is several runs' only by BIDS's inheritance, and never another run's."""
    own = bids.parse(table.name)
    names = [bids.parse(run.name) for run in runs]
    if not all(own and name and own.applies_to(name) for name in names):
        pair([run.name for run in runs], [table.name], "events")


def read_event_tables(
    runs: list[RunSources], options: EstimateOptions, account: Account
) -> list[Table]:
    """Each run's table."""
    tables = {}
    for run in runs:
        if not run.events:
            raise InputError(
                f"The run {run.name} has no events.\nAdd its _events.tsv where BIDS puts it, or "
                "give every run's as `trials`."
            )
        if run.events not in tables:
            reading = ImportOptions(columns=options.columns)
            tables[run.events] = read_tables([run.events], reading, account)
    if len(tables) == 1:
        (table,) = tables.values()
        parts = _parts_by_run(table)
        if len(parts) > 1 and len(runs) == 1 and not entity("run", runs[0].name):
            raise InputError(
                f"{table.name} has the events of {len(parts)} runs, but only {runs[0].name} was "
                "given.\nGive each run as a file of its own, with onsets from its first volume."
            )
        if len(parts) > 1:
            places = pair([run.name for run in runs], list(parts), "events")
            return [list(parts.values())[place] for place in places]
        _check_applies(table, runs)
    return [tables[run.events] for run in runs if run.events]


def _numbers(table: Table, header: str) -> Array:
    """That column in seconds, with NaN for n/a."""
    cells = table.given[header]
    decimal = decimal_mark(cells) or ","
    numbers = [read_number(cell, decimal) for cell in cells]
    for row, number in enumerate(numbers):
        if number is None or np.isinf(number):
            raise InputError(
                f"{table.where(row)} has the {header} {cells[row]!r:.40}.\n"
                "It must be a number of seconds, or n/a."
            )
    return np.array(numbers, float)


def _times(table: Table, account: Account) -> tuple[Array, Array]:
    """Each row's onset and duration."""
    if "onset" not in table.headers:
        raise InputError(
            f"{table.name} has no column onset. It has {some(list(table.given))}.\nGive each "
            "event's seconds from the run's first volume, or name yours with `columns.onset=NAME`."
        )
    onsets = _numbers(table, table.headers["onset"])
    header = next((own for own in table.given if column_key(own) in ("duration", "dur")), None)
    if header is None:
        account.note("With no column `duration`, events were taken to be brief.")
        return onsets, np.zeros(len(table))
    durations = np.nan_to_num(_numbers(table, header))
    if (durations < 0).any():
        raise InputError(f"{table.where(int(durations.argmin()))} has a negative duration.")
    return onsets, durations


def _pauses(table: Table) -> Array:
    """Marks for the intervals between trials, which show nothing or always the same mark."""
    marks = np.array([bool(PAUSE.fullmatch(kind)) for kind in table.cells("event")])
    shown = {table.cells("stimulus")[row] for row in np.flatnonzero(marks)} - {""}
    return marks & (len(shown) <= 1)


def _answers(table: Table) -> Array:
    """Marks for the subject's answers, whose rows may repeat the image that they answer."""
    marks = np.array([bool(ANSWER & set(words(kind))) for kind in table.cells("event")])
    stimuli = np.array(table.cells("stimulus"))
    others = set(stimuli[~marks & ~_rests(table)])
    return marks & (bool(others) and set(stimuli[marks]) - {""} <= others)


def _rests(table: Table) -> Array:
    """Marks for the rows that only say when nothing happened."""
    labels = zip(*map(table.cells, ("event", "category", "condition", "stimulus")), strict=True)
    named = [bool(REST & {bare(cell).casefold() for cell in own}) for own in labels]
    shown = zip(table.cells("stimulus"), table.roles, strict=True)
    # A baseline that shows several images is a condition like any other.
    shows = [
        bool(cell) and bare(cell).casefold() not in REST and role not in ("rest", "blank")
        for cell, role in shown
    ]
    return np.logical_and(named, np.logical_not(shows)) | _pauses(table)


def _with_images(table: Table) -> Array:
    cells = table.cells("stimulus")
    shown = [cell not in NO_STIMULUS and not NOT_AN_IMAGE.search(cell) for cell in cells]
    return np.logical_and(shown, ~_rests(table) & ~_answers(table))


def _trials(table: Table, kinds_with_images: set[str]) -> Array:
    """Marks for the rows that show an image, or are imagined, or are tests of an unknown one."""
    if not kinds_with_images:
        others = _rests(table) | _answers(table)
        return np.logical_and(~others, [role != "rest" for role in table.roles])
    is_imagery_run = condition_in(table.name.rpartition("/")[2]) == IMAGINED
    marks = _with_images(table)
    for row in np.flatnonzero(~marks & ~_rests(table)):
        labels = [table.cells(column)[row] for column in CONDITION_COLUMNS]
        is_test = SPLITS.get(table.cells("split")[row].casefold()) == "test"
        is_like_a_trial = table.cells("event")[row] in kinds_with_images
        marks[row] = not table.cells("stimulus")[row] and (
            any(map(is_imagined, labels)) or (is_like_a_trial and (is_test or is_imagery_run))
        )
    return marks


def _check_onsets(table: Table, onsets: Array, run: str, length: float) -> None:
    """Of the trials, whose rows `table` holds. The run lasts `length` seconds."""
    if not len(table):
        return
    last = int(onsets.argmax())
    late = f"{table.where(last)} has the onset {onsets[last]:g}, but {run} ends at {length:g} s."
    if 20 * length < onsets[last] < 1000 * length and np.ptp(onsets) > 10 * length:
        raise InputError(f"{late}\nThe onsets seem to be in milliseconds. Give them in seconds.")
    if onsets[last] >= length:
        count = counted(int((onsets >= length).sum()), "trial lies", "trials lie")
        raise InputError(
            f"{late}\n{count} past the end. Onsets count from the run's first volume. Check the "
            "TR and that these are the run's own events, or remove trials that were not scanned."
        )


def _check_durations(name: str, events: Events, length: float) -> None:
    """Of the trials, and of each other kind. A single event that is no trial may span the run."""
    groups = {"trials": events.is_trial} | {
        f"{kind or 'unlabelled'} events": ~events.is_trial & (events.kinds == kind)
        for kind in np.unique(events.kinds[~events.is_trial])
    }
    for noun, marks in groups.items():
        if marks.sum() < (1 if noun == "trials" else 2):
            continue
        typical = np.median(events.durations[marks])
        gap = np.ptp(events.onsets[marks]) / max(1, marks.sum() - 1)
        if typical > length or (typical >= 50 and typical > 3 * gap > 0):
            raise InputError(
                f"The {noun} of {name} last {typical:g} s, in a run of {length:g} s.\n"
                "The durations seem to be in milliseconds. Give them in seconds."
            )


def _once_each(table: Table, account: Account) -> Table:
    """Without exact copies of rows, which would share their event's response."""
    first: dict[tuple[str, ...], int] = {}
    for row, cells in enumerate(zip(*table.given.values(), strict=True)):
        first.setdefault(cells, row)
    copies = sorted(set(range(len(table))) - set(first.values()))
    account.leave("repeated row", [f"line {table.origins[row].line}" for row in copies], table.name)
    return table.take(list(first.values()))


def _of_run(
    table: Table, is_trial: Array, run: str, length: float, shift: float, account: Account
) -> RunEvents:
    onsets, durations = _times(table, account)
    onsets = onsets + shift
    untimed, early = np.isnan(onsets), onsets + durations < -LINGERING
    for marks, why in ((untimed, "with no onset"), (early, "from before the first volume")):
        lost = [f"line {table.origins[row].line}" for row in np.flatnonzero(marks & is_trial)]
        if lost:
            account.unused.append(
                f"{counted(len(lost), 'trial')} of {table.name} {why}: {some(lost)}"
            )
    is_trial = is_trial & ~untimed & ~early
    rows = np.flatnonzero(is_trial)
    _check_onsets(table.take(rows.tolist()), onsets[rows], run, length)
    modelled = np.flatnonzero((onsets < length) & ~_rests(table))
    modelled = modelled[np.argsort(onsets[modelled], kind="stable")]
    kinds = [table.cells("event")[row] for row in modelled]
    events = Events.of(onsets[modelled], durations[modelled], is_trial[modelled], kinds)
    _check_durations(table.name, events, length)
    trials = table.take(modelled[events.is_trial].tolist())
    trials.given[table.headers["onset"]] = [f"{t:.10g}" for t in events.onsets[events.is_trial]]
    return RunEvents(events, trials)


def find_events(
    tables: list[Table], runs: list[str], lengths: list[float], shift: float, account: Account
) -> list[RunEvents]:
    """Of each run, given its table, its name and its seconds. `shift` is added to every onset."""
    tables = [_once_each(table, account) for table in tables]
    kinds_with_images = {
        table.cells("event")[row] for table in tables for row in np.flatnonzero(_with_images(table))
    }
    found = [
        _of_run(table, _trials(table, kinds_with_images), run, length, shift, account)
        for table, run, length in zip(tables, runs, lengths, strict=True)
    ]
    others = [str(kind) for own in found for kind in own.events.kinds[~own.events.is_trial]]
    if others:
        kinds = some(sorted({kind or "unlabelled" for kind in others}))
        events = counted(
            len(others),
            "event was modelled, but is no trial",
            "events were modelled, but are no trials",
        )
        account.note(f"{events}: {kinds}.")
    if empty := [run for run, own in zip(runs, found, strict=True) if not len(own.trials)]:
        account.warnings.append(f"No event is a trial with an image in {some(empty)}.")
    return found
