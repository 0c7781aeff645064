"""What is known about each trial, from a trials table or from BIDS event files."""

import re
from dataclasses import dataclass, field

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import IMAGE_ENDINGS
from voxelsight_data import limits
from voxelsight_data.conditions import CONDITION_COLUMNS, is_imagined
from voxelsight_data.onsets import clocks, read_onsets
from voxelsight_data.sources import Source
from voxelsight_data.tables import COLUMNS, HEADER_WITHIN, Rows, column_name, known_in, read_rows

Columns = dict[str, list[str]]
FIELDS = ("stimulus", "split", "session", "run", "category")
OPTIONAL = (*CONDITION_COLUMNS, "onset")  # files that are joined need not all have these
SPLITS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("validation", "val", "valid"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("exclude", "excluded"), "exclude"),
}
MISSING = {"", "n/a", "na", "nan", "none", "null", "#n/a", "-"}
REST = {"rest", "blank", "fixation", "baseline"}


@dataclass
class Table:
    name: str
    columns: Columns
    # Per row: "" for a trial, or "rest" or "catch". The responses may or may not include those.
    roles: list[str] = field(default_factory=list)
    count_from: int | None = None  # of stimulus numbers, where the format fixes it

    def __post_init__(self) -> None:
        self.roles = self.roles or [""] * len(next(iter(self.columns.values())))

    def readings(self) -> dict[int, list[int]]:
        """For each number of responses that would fit, the rows that they stand for."""
        choices = [
            [i for i, role in enumerate(self.roles) if role in kept]
            for kept in (("", "rest", "catch"), ("", "catch"), ("",))
        ]
        return {len(rows): rows for rows in choices}


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_ENDINGS) or bool(re.fullmatch(r"n\d{8}_\d+", cell))


def find_header(name: str, rows: Rows) -> tuple[dict[str, int], Rows]:
    """The place of each of our columns, and the rows below the header."""
    at = max(
        range(min(len(rows), HEADER_WITHIN)),
        key=lambda i: (known_in(rows[i][1]), sum(map(bool, rows[i][1]))),
    )
    header = [column_name(cell) for cell in rows[at][1]]
    places = {}
    for ours, spellings in COLUMNS.items():
        if spelling := next((s for s in spellings if s in header), None):
            if header.count(spelling) > 1:
                raise InputError(
                    f"{name} has two columns called {spelling}.\nRemove or rename one."
                )
            places[ours] = header.index(spelling)
    body = [
        (line, cells) for line, cells in rows[at + 1 :] if cells != rows[at][1]
    ]  # joined files repeat it
    for line, cells in body if places else []:
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {line} of {name} has {len(cells)} cells, but its header has "
                f"{len(header)}.\nPut quotes around a value that holds the separator."
            )
    return places, body


def _headerless(name: str, rows: Rows) -> dict[str, int]:
    columns = list(zip(*(cells for _, cells in rows), strict=False))
    tests = {"stimulus": _is_image, "split": lambda cell: cell.casefold() in SPLITS}
    places = {
        ours: [i for i, c in enumerate(columns) if all(map(test, c))]
        for ours, test in tests.items()
    }
    if len(places["stimulus"]) != 1:
        raise InputError(
            f"{name} has no header that we know: it starts with {' '.join(rows[0][1])[:80]!r}.\n"
            f"Name its columns in a header row: {', '.join(FIELDS)}."
        )
    return {ours: found[0] for ours, found in places.items() if found}


def _imagined(trial: dict[str, str]) -> bool:
    return any(is_imagined(trial.get(name, "")) for name in CONDITION_COLUMNS)


def _is_rest(trial: dict[str, str]) -> bool:
    """Only in an event file, which has onsets, is a blank stimulus a rest."""
    labels = {trial.get(name, "").casefold() for name in ("event", "stimulus", "category")}
    if labels & REST:
        return not _is_image(trial.get("stimulus", ""))
    if trial.get("stimulus") != "" or _imagined(trial):
        return False
    return "onset" in trial or trial.get("condition", "").casefold() in REST


def _in_time_order(trials: list[dict[str, str]], rows: list[int]) -> list[int]:
    columns = {name: [trials[row][name] for row in rows] for name in trials[0]}
    if not (onsets := read_onsets(columns)):
        return rows
    return [row for *_, row in sorted(zip(clocks(columns, len(rows)), onsets, rows, strict=True))]


def _roles(trials: list[dict[str, str]]) -> list[str]:
    """Only in an event file is an image that is shown twice running a catch trial."""
    roles, previous = ["rest" if _is_rest(trial) else "" for trial in trials], None
    timed = "onset" in trials[0] and "stimulus" in trials[0]
    for row in _in_time_order(trials, [row for row, role in enumerate(roles) if not role]):
        trial = trials[row]
        showing = trial.get("stimulus"), trial.get("session"), trial.get("run")
        marked = re.search(r"\bcatch|one.?back", trial.get("event", "").casefold())
        if marked or (timed and showing == previous and not _imagined(trial)):
            roles[row] = "catch"
        previous = None if _imagined(trial) else showing
    return roles


def _cell(column: str, cells: list[str], place: int) -> str:
    cell = cells[place] if place < len(cells) and cells[place].casefold() not in MISSING else ""
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", cell) if column in ("session", "run") else cell


def _check(where: str, trial: dict[str, str], filled: set[str]) -> None:
    split = trial.get("split", "train")
    if split.casefold() not in SPLITS and (split or trial.get("stimulus") != ""):
        raise InputError(
            f"{where} has the split {split!r}.\n"
            "Each trial's must be train, validation, test or exclude."
        )
    for column in ("session", "run"):
        if column in filled and not trial[column]:
            raise InputError(f"{where} has no {column}.\nFill it in on every trial's row.")


def _read(source: Source) -> Table:
    name, rows = source.name, read_rows(source)
    places, body = find_header(name, rows)
    if not places or any(map(_is_image, rows[0][1])):
        places, body = _headerless(name, rows), rows
    limits.check(name, len(body), limits.TRIALS, "rows")
    if not body:
        raise InputError(f"{name} has a header but no trials.")
    if "stimulus" not in places and any(map(_is_image, body[0][1])):
        raise InputError(
            f"{name} names images in a column that we do not know.\nCall that column `stimulus`."
        )
    trials = [{ours: _cell(ours, cells, i) for ours, i in places.items()} for _, cells in body]
    roles, filled = _roles(trials), {ours for ours in places if any(t[ours] for t in trials)}
    for (line, _), trial, role in zip(body, trials, roles, strict=True):
        if not role:
            _check(f"Line {line} of {name}", trial, filled)
    columns = {
        ours: [trial[ours] for trial in trials] for ours in (*FIELDS, *OPTIONAL) if ours in places
    }
    if "onset" in places:
        if "event" in places and "stimulus" not in places:
            columns.setdefault("category", [trial["event"] for trial in trials])
        for ours, entity in (("session", "ses"), ("run", "run")):
            if found := re.search(rf"(?:^|[_/]){entity}-([A-Za-z0-9]+)", name):
                columns.setdefault(ours, [found[1]] * len(body))
    if not columns:
        raise InputError(
            f"{name} says nothing about its trials.\n"
            f"Give it one of the columns {', '.join(FIELDS)}."
        )
    return Table(name, columns, roles)


def _share_a_run(tables: list[Table]) -> bool:
    """Whether two of the files have trials that no session or run tells apart."""
    each = [set(clocks(table.columns, len(table.roles))) for table in tables]
    return sum(map(len, each)) > len(set().union(*each))


def join_tables(tables: list[Table]) -> Table:
    first = tables[0]
    for table in tables:
        if (table.columns.keys() ^ first.columns.keys()).difference(OPTIONAL):
            raise InputError(
                f"{first.name} gives {', '.join(first.columns)}, but {table.name} gives "
                f"{', '.join(table.columns)}.\nFiles that are joined need the same columns."
            )
    columns = {
        name: [
            cell for table in tables for cell in table.columns.get(name, [""] * len(table.roles))
        ]
        for name in dict.fromkeys(name for table in tables for name in table.columns)
    }
    if "onset" in columns and _share_a_run(tables):  # each file counts time from its own start
        columns["onset"] = [""] * len(columns["onset"])
    name = first.name if len(tables) == 1 else f"{first.name} with {len(tables) - 1} more"
    return Table(
        name, columns, [role for table in tables for role in table.roles], first.count_from
    )


def read_tables(sources: list[Source]) -> Table:
    return join_tables([_read(source) for source in sources])
