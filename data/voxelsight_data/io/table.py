"""What is known about each trial, wherever it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, groupby

from voxelsight.schemas.errors import InputError
from voxelsight_data.io.columns import LIKE_ONSET, TRIAL_NUMBER, Columns, column_key
from voxelsight_data.prepare.conditions import CONDITION_COLUMNS
from voxelsight_data.prepare.onsets import clocks, order_in_time, span_an_experiment
from voxelsight_data.prepare.ordering import natural

# Files that are joined need not all have these.
OPTIONAL = (*CONDITION_COLUMNS, "event", "onset", "exclude")
DROPPED = ("rest", "catch", "excluded")
REPEATS = ("catch", "repeat")
# The roles that a lab may have fitted no response to: most often, and then in any combination.
USUAL_GAPS = [(), ("rest",), ("rest", *REPEATS)]
KINDS_OF_GAP = [("rest",), ("blank",), ("excluded",), ("catch",), ("repeat",), ("practice",)]


@dataclass(frozen=True)
class Origin:
    """Where the user finds a row."""

    file: str
    line: int | None = None


@dataclass
class Table:
    """Columns of text, with a row for each trial and perhaps for other events.

    A row's role is "" for a plain trial. A `rest`, a `catch` trial and an `excluded` one are
    dropped. A `blank`, which shows no stimulus, a `repeat` of the trial before and a `practice`
    trial are kept if they have a response.
    """

    name: str
    columns: Columns  # under our names
    roles: list[str] = field(default_factory=list)
    count_from: int | None = None  # of stimulus numbers, where the format fixes it
    given: Columns = field(default_factory=dict)  # every column, under the user's own names
    headers: dict[str, str] = field(default_factory=dict)  # the user's name for each of ours
    origins: list[Origin] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)  # of each row, in the table as it was given

    def __post_init__(self) -> None:
        count = len(self.roles or next(iter((self.columns | self.given).values()), []))
        self.roles = self.roles or [""] * count
        self.origins = self.origins or [Origin(self.name)] * count
        self.numbers = self.numbers or list(range(count))

    def __len__(self) -> int:
        return len(self.roles)

    def cells(self, column: str) -> list[str]:
        """That column, or an empty one."""
        return self.columns.get(column) or [""] * len(self)

    def where(self, row: int) -> str:
        """How a message begins that points the user to a row."""
        origin = self.origins[row]
        if origin.line is None:
            return f"Row {self.numbers[row]:,} (from 0) of {self.name}"
        return f"Line {origin.line} of {origin.file}"

    def take(self, rows: Sequence[int]) -> "Table":
        """Just those rows, in that order."""
        return replace(
            self,
            columns={name: [cells[row] for row in rows] for name, cells in self.columns.items()},
            given={name: [cells[row] for row in rows] for name, cells in self.given.items()},
            roles=[self.roles[row] for row in rows],
            origins=[self.origins[row] for row in rows],
            numbers=[self.numbers[row] for row in rows],
        )

    def clocks(self) -> list[tuple[str, ...]]:
        """Each row's session, run and file, within which onsets count from one start."""
        files = (origin.file for origin in self.origins)
        own = clocks(self.columns, len(self))
        return [(*clock, file) for clock, file in zip(own, files, strict=True)]

    def _times(self) -> list[str]:
        """The onsets, or else the trials' numbers, or a log's own times."""
        others = (
            cells
            for pattern in (TRIAL_NUMBER, LIKE_ONSET)
            for header, cells in self.given.items()
            if pattern.fullmatch(column_key(header))
            and (pattern is TRIAL_NUMBER or span_an_experiment(cells))
        )
        return self.columns.get("onset") or next(others, self.cells("onset"))

    def time_order(self) -> list[int]:
        """The rows as their onsets or numbers put them. Without any that can, as they stand."""
        clocks, onsets = self.clocks(), self._times()
        rows_of: dict[tuple[str, ...], list[int]] = {}
        for row, clock in enumerate(clocks):
            rows_of.setdefault(clock, []).append(row)
        runs = list(rows_of)
        if len(runs) < len(list(groupby(clocks))):  # a table sorted by something else mixes them
            runs.sort(key=lambda clock: natural(" ".join(clock)))
        orders = {run: order_in_time([onsets[row] for row in rows_of[run]]) for run in runs}
        if not any(orders.values()):
            return list(range(len(self)))
        return [
            rows_of[run][place] for run in runs for place in orders[run] or range(len(rows_of[run]))
        ]

    def readings(self, usual: bool = False) -> dict[int, list[list[int]]]:
        """For each number of responses that would fit, the sets of rows that they may stand for."""
        kinds = [kind for kind in KINDS_OF_GAP if kind[0] in self.roles]
        unusual = [sum(own, ()) for n in range(len(kinds)) for own in combinations(kinds, n + 1)]
        found: dict[int, list[list[int]]] = {}
        for gaps in USUAL_GAPS if usual else unusual:
            rows = [row for row, role in enumerate(self.roles) if role not in gaps]
            if rows and rows not in found.setdefault(len(rows), []):
                found[len(rows)].append(rows)
        return found if usual else found | self.readings(usual=True)


def join_tables(tables: list[Table]) -> Table:
    """One table after another. They need the same columns, apart from OPTIONAL ones."""
    first = tables[0]
    for table in tables:
        if (table.columns.keys() ^ first.columns.keys()).difference(OPTIONAL):
            raise InputError(
                f"{first.name} gives {', '.join(first.columns)}, but {table.name} gives "
                f"{', '.join(table.columns)}.\nFiles that are joined need the same columns."
            )

    def joined(parts: list[Columns]) -> Columns:
        return {
            name: [
                cell
                for table, part in zip(tables, parts, strict=True)
                for cell in part.get(name, [""] * len(table))
            ]
            for name in dict.fromkeys(name for part in parts for name in part)
        }

    return Table(
        first.name if len(tables) == 1 else f"{first.name} with {len(tables) - 1} more",
        joined([table.columns for table in tables]),
        [role for table in tables for role in table.roles],
        first.count_from,
        joined([table.given for table in tables]),
        {ours: header for table in tables for ours, header in table.headers.items()},
        [origin for table in tables for origin in table.origins],
    )
