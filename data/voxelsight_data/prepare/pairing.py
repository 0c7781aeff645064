"""Which image each trial saw."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import product

from voxelsight.schemas.data_options import IMAGE_ENDINGS
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight.schemas.wording import counted
from voxelsight_data.io.archives import without_archive_ending
from voxelsight_data.io.images import Pictures
from voxelsight_data.io.labels import plain
from voxelsight_data.io.table import Table

WHOLE = re.compile(r"(\d{1,18})([.,]0+)?")
NO_STIMULUS = {"", "-1"}


def bare(name: str) -> str:
    """Without its image ending."""
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_ENDINGS) else name


def horikawa_name(label: str) -> str | None:
    """1518878.010042 is n01518878_10042. Printing the number may have dropped its last zeros."""
    found = re.fullmatch(r"(\d{7,8})[.,](\d+)", label)
    return f"n{int(found[1]):08}_{round(float(f'0.{found[2]}') * 1e6)}" if found else None


def are_numbers(cells: Collection[str]) -> bool:
    """Whether a column gives its stimuli as whole numbers rather than by name."""
    labels = set(cells) - NO_STIMULUS
    return bool(labels) and all(WHOLE.fullmatch(plain(label)) for label in labels)


def as_permutation(cells: Sequence[str]) -> list[int] | None:
    """The cells as places from 0, if they hold each number from 0, or from 1, just once."""
    numbers = [int(found[1]) for cell in cells if (found := WHOLE.fullmatch(cell))]
    first = int(0 not in numbers)
    places = [number - first for number in numbers]
    return places if sorted(places) == list(range(len(cells))) else None


def path_parts(name: str) -> tuple[tuple[str, ...], list[str]]:
    """A path's folders, and the ways to spell its last part, the most exact first."""
    *folders, leaf = plain(name).replace("\\", "/").split("/")  # macOS decomposes accents
    number = WHOLE.fullmatch(bare(leaf))
    spellings = [leaf, f"\0{bare(leaf).casefold()}", *([f"\1{int(number[1])}"] if number else [])]
    own = (without_archive_ending(folder).casefold() for folder in folders)
    return tuple(folder for folder in own if folder.strip(".")), spellings


def _tails(folders: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [folders[start:] for start in range(len(folders) + 1)]


def _without_stand_ins(found: dict[str, tuple[int, int]], names: list[str]) -> dict[str, int]:
    """`found` has each label's row of `names`, and the number of folders on which they agree.

    Where they part, `stim/a.png` may well be `images/a.png`. But `house/1.png` is not `face/1.png`
    if there are images in `house`, if the table knows `face`, or if both would get one file.
    """
    if not any("/" in label or "\\" in label for label in found):
        return {label: row for label, (row, _) in found.items()}

    def parting(path: str, depth: int) -> str | None:
        folders = path_parts(path)[0]
        return folders[-1 - depth] if len(folders) > depth else None

    here = {folder for name in names for folder in path_parts(name)[0]}
    listed = {folder for label in found for folder in path_parts(label)[0]}
    claims = defaultdict(set)
    for label, (row, depth) in found.items():
        if not depth and (folder := parting(label, depth)):
            claims[row].add(folder)
    rows = {}
    for label, (row, depth) in found.items():
        wanted, actual = parting(label, depth), parting(names[row], depth)
        is_other = wanted and actual and (wanted in here or actual in listed)
        if not (is_other or len(claims[row]) > 1):
            rows[label] = row
    return rows


def _without_other_endings(rows: dict[str, int], names: list[str]) -> dict[str, int]:
    """`a.png` may stand for `a.bmp`, unless the table names both."""

    def ending(name: str) -> str:
        return name.removeprefix(bare(name)).casefold()

    exact = {row for label, row in rows.items() if ending(label) == ending(names[row])}
    return {
        label: row
        for label, row in rows.items()
        if row not in exact or ending(label) in ("", ending(names[row]))
    }


def match_names(labels: set[str], names: list[str], folder: str, table: str) -> dict[str, int]:
    """The row of `names` for each label that has one: that which shares most of its folders."""
    files = defaultdict(list)
    for row, name in enumerate(names):
        folders, spellings = path_parts(name)
        for key in product(_tails(folders), spellings):
            files[key].append(row)
    found, doubtful = {}, {}
    for label in sorted(labels):
        folders, spellings = path_parts(label)
        if other := horikawa_name(label):
            spellings += path_parts(other)[1]
        if best := next((k for k in product(_tails(folders), spellings) if k in files), None):
            found[label] = files[best][0], len(best[0])
            if len(files[best]) > 1:
                doubtful[label] = files[best]
    rows = _without_other_endings(_without_stand_ins(found, names), names)
    for label in (label for label in doubtful if label in rows):
        first, second = names[doubtful[label][0]], names[doubtful[label][1]]
        raise InputError(
            f"{table}'s stimulus {label} matches both {first} and {second} in {folder}.\n"
            "Give its folder and its ending in the table, or remove one of the files."
        )
    return rows


def by_number(
    labels: set[str], count: int, owner: str, table: str, first: int | None
) -> dict[str, int]:
    """Each label's place among `owner`'s `count` images, which are numbered from `first`."""
    numbers = {label: int(found[1]) for label in labels if (found := WHOLE.fullmatch(plain(label)))}
    low, high = min(numbers.values()), max(numbers.values())
    if first is None and low > 0 and high < count:
        raise InputError(
            f"{table} numbers its stimuli {low:,} to {high:,}, and {owner} has {count:,} "
            "images, so the first could be 0 or 1.\nSay which with `count_from`."
        )
    first = int(low > 0) if first is None else first
    if low < first or high - first >= count:
        raise InputError(
            f"{table} numbers its stimuli {low:,} to {high:,}, but {owner} has images "
            f"{first} to {count - 1 + first:,}.\n"
            "Give every image, or say where the numbers start with `count_from`."
        )
    return {label: number - first for label, number in numbers.items()}


def _by_number_in_name(labels: set[str], names: list[str]) -> dict[str, int]:
    """The row of `img_7.png` for 7, if a stray or missing file has moved it from its place."""
    ends = (re.search(r"(?<!\d)(\d{1,18})$", bare(name)) for name in names)
    numbered = [(int(end[1]), row) for row, end in enumerate(ends) if end]
    row_of, shifts = dict(numbered), {number - row for number, row in numbered}
    is_in_place = len(numbered) == len(names) and shifts in ({0}, {1})
    if is_in_place or len(row_of) < len(numbered):
        return {}
    numbers = {label: int(found[1]) for label in labels if (found := WHOLE.fullmatch(plain(label)))}
    if not set(numbers.values()) <= row_of.keys():
        return {}
    return {label: row_of[number] for label, number in numbers.items()}


def match_stimuli(
    table: Table | None, trials: int, pictures: Pictures, count_from: int | None
) -> list[int]:
    """For each trial, its row of `pictures`, or NO_IMAGE."""
    if table is None or "stimulus" not in table.columns:
        if len(pictures.names) != trials:
            raise InputError(
                f"There are {counted(trials, 'trial')}, but {pictures.label} has "
                f"{counted(len(pictures.names), 'image')}.\nGive one image for each trial, or a "
                "table with a `stimulus` column as `trials`."
            )
        return list(range(trials))
    labels = set(table.columns["stimulus"]) - NO_STIMULUS
    all_numbers = are_numbers(labels)
    first = table.count_from if count_from is None else count_from
    rows = (
        {}
        if all_numbers and (pictures.numbered or count_from is not None)
        else match_names(labels, pictures.names, pictures.label, table.name)
    )
    if all_numbers and not rows and first is None and not pictures.numbered:
        rows = _by_number_in_name(labels, pictures.names)
    if all_numbers and not rows:  # numbers that name some files are names, and the rest are missing
        rows = by_number(labels, len(pictures.names), pictures.label, table.name, first)
    if missing := sorted(labels - rows.keys()):
        remedy = (
            "If the numbers are places in the files' order, say so with `count_from`."
            if all_numbers
            else "Add the images, or correct the names and their folders."
        )
        if not missing[0].isascii():
            remedy += " If the name looks garbled, save the table as UTF-8 or as .xlsx."
        raise InputError(
            f"{table.name} names {counted(len(missing), 'stimulus', 'stimuli')} that "
            f"{pictures.label} lacks, such as {missing[0]}. It has names like "
            f"{pictures.names[0]}.\n{remedy}"
        )
    return [rows.get(label, NO_IMAGE) for label in table.columns["stimulus"]]


def short_names(paths: list[str]) -> list[str]:
    """Each file's name without its ending; with its folders too, where names would collide."""
    safe = [re.sub(r"[\x00-\x1f\x7f\\]", "_", bare(path))[-120:] for path in paths]
    names = [path.rpartition("/")[2] for path in safe]
    whole = [path.replace("/", "_") for path in safe]
    for longer in (whole, [f"{name}_{row}" for row, name in enumerate(whole)]):
        uses = Counter(name.casefold() for name in names)
        names = [longer[i] if uses[name.casefold()] > 1 else name for i, name in enumerate(names)]
    return names
