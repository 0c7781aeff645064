"""Which rows of a table are trials, and which are rests, catch trials or mere lines of a log."""

import re
from collections import Counter
from itertools import pairwise

from voxelsight_data.io.columns import column_key, is_image, truths
from voxelsight_data.io.labels import SPLITS
from voxelsight_data.io.table import Table
from voxelsight_data.prepare.conditions import CONDITION_COLUMNS, is_imagined

REST = {"rest", "blank", "fixation", "baseline"}
CATCH = re.compile(r"\bcatch|one.?back", re.IGNORECASE)
CATCH_COLUMN = re.compile(r"(is)?(catch|oneback)(trials?)?")
PRACTICE = re.compile(r"prac(ti[cs]e)?[ _]?(list|proc|trials?|block)?", re.IGNORECASE)
PRACTICE_LOOP = re.compile(r".*prac.*this(trial|rep)?n")  # as PsychoPy's `practice.thisN`
LOGGED = {"pulse", "response", "manual", "port input", "nothing"}  # beside Presentation's pictures
MOST_CATCHES = 0.25  # of the trials. A design that repeats more of them does so to measure them


def _idle_roles(table: Table, imagined: list[bool]) -> list[str]:
    """`rest` or `blank` for the rows that show no stimulus."""
    stimuli = table.columns.get("stimulus")
    if stimuli is None or not any(stimuli):
        labels = zip(table.cells("event"), table.cells("category"), strict=True)
        return ["rest" if REST & {cell.casefold() for cell in own} else "" for own in labels]
    labels = zip(*map(table.cells, ("event", "category", "condition")), strict=True)
    resting = [bool(REST & {cell.casefold() for cell in own}) for own in labels]
    # A baseline that shows several images is a condition. One mark, such as `+` or 0, is no image.
    shown = {cell for cell, rests in zip(stimuli, resting, strict=True) if rests and cell}
    is_mark = len({cell.casefold() for cell in shown} - REST) == 1
    roles = []
    for stimulus, rests, imagines, split in zip(
        stimuli, resting, imagined, table.cells("split"), strict=True
    ):
        if stimulus.casefold() in REST or (rests and not stimulus):
            roles.append("rest")
        elif rests and is_mark:
            roles.append("blank" if is_image(stimulus) else "rest")
        elif stimulus or imagines:
            roles.append("")
        elif "onset" in table.columns and SPLITS.get(split.casefold()) != "test":
            roles.append("rest")
        else:
            roles.append("blank")
    return roles


def _repeats(table: Table, rows: list[int], imagined: list[bool]) -> dict[int, int]:
    """For each of `rows` that shows the image of the trial just before it, that trial."""
    if not {"onset", "stimulus"} <= table.columns.keys():
        return {}
    showing = list(zip(table.columns["stimulus"], table.clocks(), strict=True))
    in_time = [rows[place] for place in table.take(rows).time_order()]
    return {
        row: before
        for before, row in pairwise(in_time)
        if showing[row] == showing[before] and not (imagined[row] or imagined[before])
    }


def _is_one_back(table: Table, rows: list[int], repeats: dict[int, int]) -> bool:
    """Whether the repeats are a task's: few, single, and more than a random order would give."""
    clocks, stimuli, splits = table.clocks(), table.columns["stimulus"], table.cells("split")
    lengths = Counter(clocks[row] for row in rows)
    showings = Counter((clocks[row], stimuli[row]) for row in rows)
    by_chance = sum(n * (n - 1) / lengths[clock] for (clock, _), n in showings.items())
    single = sum(before not in repeats for before in repeats.values())
    # Test images may be shown twice running where training images are not.
    affected = {(clocks[row], splits[row]) for row in repeats}
    around = sum((clocks[row], splits[row]) in affected for row in rows)
    return single >= 0.8 * len(repeats) and 2 * by_chance < len(repeats) <= MOST_CATCHES * around


def _practice(table: Table) -> set[int]:
    """The rows of a loop or a phase of practice."""
    rows = set()
    for header, cells in table.given.items():
        key = column_key(header)
        marks = truths(cells) if key in ("practice", "ispractice") else None
        if marks or PRACTICE_LOOP.fullmatch(key):
            rows |= {row for row, mark in enumerate(marks or cells) if mark}
        elif names := {cell for cell in set(cells) if PRACTICE.fullmatch(cell)}:
            rows |= {row for row, cell in enumerate(cells) if cell in names}
    return rows if len(rows) < len(table) / 2 else set()


def find_roles(table: Table, catch_trials: str | None) -> list[str]:
    """Each row's role, as `Table.roles` describes. `catch_trials` is the import's option."""
    conditions = list(zip(*map(table.cells, CONDITION_COLUMNS), strict=True))
    imagining = {labels: any(map(is_imagined, labels)) for labels in set(conditions)}
    imagined = [imagining[labels] for labels in conditions]
    roles = _idle_roles(table, imagined)
    events = [event.casefold() for event in table.cells("event")]
    if "picture" in events:
        roles = [
            "rest" if event in LOGGED else role for event, role in zip(events, roles, strict=True)
        ]
    rows = [row for row, role in enumerate(roles) if not role]
    marked = {row for row in rows if CATCH.search(events[row])}
    for header, cells in table.given.items():
        if CATCH_COLUMN.fullmatch(column_key(header)) and (marks := truths(cells)):
            marked |= {row for row in rows if marks[row]}
    if len(marked) > len(rows) / 2:  # the label names the task
        marked = set()
    repeats = _repeats(table, rows, imagined)
    caught = set() if catch_trials == "keep" else marked
    if repeats and catch_trials != "keep" and (catch_trials or _is_one_back(table, rows, repeats)):
        caught = marked | set(repeats)
    for row in marked | set(repeats):
        roles[row] = "catch" if row in caught else "repeat"
    for row in _practice(table):
        roles[row] = roles[row] or "practice"
    for row, (split, mark) in enumerate(zip(*map(table.cells, ("split", "exclude")), strict=True)):
        if (mark or SPLITS.get(split.casefold()) == "exclude") and roles[row] != "rest":
            roles[row] = "excluded"
    return roles
