"""Which of the given files go with which run: by BIDS's rules, by their numbers, or in turn."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from voxelsight.bids import names as bids
from voxelsight.bids.gathering import SERIES_ENDING
from voxelsight.bids.layout import acquisition, check_subject, find_runs, is_bids, run_order
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.estimate_options import EstimateOptions
from voxelsight.schemas.wording import counted, some
from voxelsight_data.io.archives import Member, Scratch
from voxelsight_data.io.labels import HEMISPHERE, entity, hemisphere
from voxelsight_data.io.readers.imaging import is_second_half
from voxelsight_data.io.sources import Source
from voxelsight_data.prepare.ordering import order_files


@dataclass(frozen=True)
class RunUploads:
    """What an estimate was given."""

    files: list[Source]  # runs with their sidecars, or a BIDS folder's files, or archives of either
    trials: list[Source] = field(default_factory=list)
    confounds: list[Source] = field(default_factory=list)
    mask: Source | None = None


@dataclass(frozen=True)
class RunSources:
    """One run's files."""

    series: list[Source]  # one, or one for each hemisphere, or the two halves of a NIfTI pair
    sidecars: list[Source]  # a later one overrules an earlier
    events: Source | None = None
    confounds: Source | None = None
    mask: Source | None = None

    @property
    def name(self) -> str:
        """As messages call it. A BIDS name says all that its folders do."""
        name = self.series[0].name
        leaf = name.rpartition("/")[2]
        return leaf if is_bids([name]) else name


def _members(files: list[Source], scratch: Scratch) -> list[Member]:
    members = []
    for file in files:
        if file.kind in ("zip", "tar"):
            members += scratch.members(file)
        else:
            members.append(Member(file.name, file.path.stat().st_size, file.path))
    return members


def _in_bids_folder(
    members: list[Member], options: EstimateOptions, scratch: Scratch
) -> list[RunSources]:
    by_name = {member.name: member for member in members}
    layout = find_runs(by_name, options)
    needed = {name for run in layout.runs for name in run.names()}
    sources = {name: scratch.extract(by_name[name]) for name in needed}
    if without_run := [name.rpartition("/")[2] for name in layout.events_without_run]:
        scratch.account.warnings.append(
            f"{counted(len(without_run), 'event file has', 'event files have')} no preprocessed "
            f"run in this space, and played no part: {some(without_run)}"
        )
    return [
        RunSources(
            [sources[name] for name in run.series],
            [sources[name] for name in run.sidecars],
            sources.get(run.events or ""),
            sources.get(run.confounds or ""),
            sources.get(run.mask or ""),
        )
        for run in layout.runs
    ]


def _as_typed(sources: list[Source]) -> list[Source]:
    return [sources[place] for place in order_files([source.name for source in sources])[1]]


def _listed(members: list[Member], scratch: Scratch) -> list[RunSources]:
    sources = [scratch.extract(member) for member in members]
    sidecars = {source.name: source for source in sources if source.name.endswith(".json")}
    series = [source for source in sources if source.name not in sidecars]
    if not series:
        raise InputError(f"{members[0].name} is no run.\nGive the runs themselves too.")
    runs: dict[str, list[Source]] = {}
    for source in _as_typed(series):
        stem = SERIES_ENDING.sub(".", source.name)
        is_surface = not is_second_half(source) and source.kind in ("gifti", "mgh")
        runs.setdefault(HEMISPHERE.sub("", stem) if is_surface else stem, []).append(source)
    found = []
    for files in runs.values():
        files.sort(key=lambda file: (is_second_half(file), hemisphere(file.name) == "r"))
        own = [file.name for file in files if not is_second_half(file)]
        if len(set(map(hemisphere, own))) < len(own):
            raise InputError(f"{own[0]} and {own[1]} seem to be one run.\nGive each run once.")
        sidecar = sidecars.get(SERIES_ENDING.sub(".json", files[0].name))
        found.append(RunSources(files, [sidecar] if sidecar else []))
    return found


def _in_order(runs: list[RunSources], subject: str | None) -> list[RunSources]:
    """Of a list, which must be one subject's and, by any BIDS names, hold each run once."""
    runs = [runs[place] for place in order_files([run.name for run in runs])[0]]
    names = [bids.parse(run.name) for run in runs]
    named = [name for name in names if name and {"sub", "task"} <= name.entities.keys()]
    if len(named) < len(runs):
        return runs
    subjects = sorted({name.entities["sub"] for name in named})
    if len(subjects) > 1:
        raise InputError(f"The runs are of several subjects: {some(subjects)}.\nGive one's alone.")
    check_subject(subject, subjects)
    seen: dict[tuple[str | None, ...], bids.BidsName] = {}
    for name in named:
        earlier = seen.setdefault(acquisition(name), name)
        if earlier.entities != name.entities:
            raise InputError(
                f"{earlier.path} and {name.path} seem to be one run.\nGive each run once."
            )
    # Runs that only their folders tell apart stay as those put them.
    return [runs[place] for place in run_order(named)] if len(seen) == len(runs) else runs


def _by_bids_names(runs: Sequence[str], tables: Sequence[str]) -> list[int | None] | None:
    """Each run's nearest table, if BIDS names tell the tables apart and say which fit."""
    run_names = list(filter(None, map(bids.parse, runs)))
    table_names = list(filter(None, map(bids.parse, tables)))
    distinct = {tuple(name.entities.items()) for name in table_names}
    if len(run_names) < len(runs) or len(distinct) < len(tables):
        return None
    found = [bids.applying(table_names, run) for run in run_names]
    tasks = [{name.entities.get("task") for name in names} for names in (run_names, table_names)]
    are_of_other_tasks = None not in tasks[0] | tasks[1] and not tasks[0] & tasks[1]
    if not (any(found) or are_of_other_tasks):
        return None
    return [tables.index(own[-1].path) if own else None for own in found]


def _by_numbers(runs: Sequence[str], tables: Sequence[str]) -> list[int | None] | None:
    """Each run's table of the same session and run, if every name has a number of its own."""
    kinds = [
        kind
        for kind in ("subject", "session", "run")
        if all(entity(kind, name) for name in [*runs, *tables])
    ]
    run_keys, table_keys = (
        [tuple(entity(kind, name) for kind in kinds) for name in names] for names in (runs, tables)
    )
    if not kinds or len(set(run_keys)) < len(runs) or len(set(table_keys)) < len(tables):
        return None
    return [table_keys.index(key) if key in table_keys else None for key in run_keys]


def pair(runs: Sequence[str], tables: Sequence[str], noun: str) -> list[int]:
    """For each run's name, the place of its table's. `noun` is what the tables hold."""
    places = _by_bids_names(runs, tables) or _by_numbers(runs, tables)
    if places is None and len(runs) != len(tables):
        raise InputError(
            f"There are {noun} for {counted(len(tables), 'run')}, but "
            f"{counted(len(runs), 'run was', 'runs were')} given, and their names do not say which "
            f"go together.\nGive {noun} for each run, in the runs' order."
        )
    if places is None:
        return list(range(len(runs)))
    if None in places:
        raise InputError(
            f"The run {runs[places.index(None)]} has no {noun}: they are {some(tables, 4)}.\n"
            "Add its own, or leave the run out."
        )
    return [place for place in places if place is not None]


def _tables_for(runs: list[RunSources], tables: list[Source], noun: str) -> list[Source]:
    tables = _as_typed(tables)
    places = pair([run.name for run in runs], [table.name for table in tables], noun)
    return [tables[place] for place in places]


def find_sources(
    uploads: RunUploads, options: EstimateOptions, scratch: Scratch
) -> list[RunSources]:
    """The runs in order. A single table of events is every run's, and may have a column `run`."""
    members = _members(uploads.files, scratch)
    if not members:
        raise InputError(f"{uploads.files[0].name} holds no files.")
    is_folder = is_bids(member.name for member in members)
    if not is_folder and (options.task or options.space):
        raise InputError("`task` and `space` choose among a BIDS folder's runs, not from a list.")
    runs = _in_bids_folder(members, options, scratch) if is_folder else _listed(members, scratch)
    if events := scratch.unpack(uploads.trials):
        paired = events * len(runs) if len(events) == 1 else _tables_for(runs, events, "events")
        runs = [replace(run, events=own) for run, own in zip(runs, paired, strict=True)]
    if confounds := scratch.unpack(uploads.confounds):
        paired = _tables_for(runs, confounds, "confounds")
        runs = [replace(run, confounds=own) for run, own in zip(runs, paired, strict=True)]
    return runs if is_folder else _in_order(runs, options.subject)
