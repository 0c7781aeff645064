"""Which image each trial saw."""

import re
import unicodedata
from collections import Counter, defaultdict

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import IMAGE_ENDINGS
from voxelsight.schemas.selection import NO_IMAGE
from voxelsight_data.pictures import Pictures
from voxelsight_data.trial_table import Table

WHOLE = re.compile(r"(\d{1,18})([.,]0+)?")


def bare(name: str) -> str:
    """Without its image ending."""
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_ENDINGS) else name


def horikawa_name(label: str) -> str | None:
    """1518878.010042 is n01518878_10042. Printing the number may have dropped its last zeros."""
    found = re.fullmatch(r"(\d{7,8})[.,](\d+)", label)
    return f"n{int(found[1]):08}_{round(float(f'0.{found[2]}') * 1e6)}" if found else None


def _spellings(name: str) -> list[str]:
    """Ways to name a file, the most exact first."""
    parts = (
        unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    )  # macOS decomposes accents
    tails = ["/".join(parts[i:]) for i in range(len(parts))]
    number = WHOLE.fullmatch(bare(parts[-1]))
    return [
        *tails,
        *(f"\0{bare(tail).casefold()}" for tail in tails),
        *([f"\1{int(number[1])}"] if number else []),
    ]


def match_names(labels: set[str], names: list[str], folder: str, table: str) -> dict[str, int]:
    """The row of `names` for each label that has one."""
    files = defaultdict(list)
    for row, name in enumerate(names):
        for spelling in _spellings(name):
            files[spelling].append(row)
    rows = {}
    for label in sorted(labels):
        spellings = _spellings(label) + _spellings(horikawa_name(label) or label)
        found = next((files[spelling] for spelling in spellings if spelling in files), [])
        if len(found) > 1:
            raise InputError(
                f"{table}'s stimulus {label} matches both {names[found[0]]} and {names[found[1]]} "
                f"in {folder}.\n"
                "Give its folder and its ending in the table, or remove one of the files."
            )
        if found:
            rows[label] = found[0]
    return rows


def _by_number(
    numbers: dict[str, int], pictures: Pictures, table: str, first: int | None
) -> dict[str, int]:
    low, high, count = min(numbers.values()), max(numbers.values()), len(pictures.names)
    if first is None and low > 0 and high < count:
        raise InputError(
            f"{table} numbers its stimuli {low:,} to {high:,}, and {pictures.label} has {count:,} "
            "images, so the first could be 0 or 1.\nSay which with --count-from."
        )
    first = int(low > 0) if first is None else first
    if low < first or high - first >= count:
        raise InputError(
            f"{table} numbers its stimuli {low:,} to {high:,}, but {pictures.label} has images "
            f"{first} to {count - 1 + first:,}.\n"
            "Give every image, or say where the numbers start with --count-from."
        )
    return {label: number - first for label, number in numbers.items()}


def match_stimuli(
    table: Table | None, trials: int, pictures: Pictures, count_from: int | None
) -> list[int]:
    """For each trial, its row of `pictures`, or NO_IMAGE."""
    if table is None or "stimulus" not in table.columns:
        if len(pictures.names) != trials:
            raise InputError(
                f"There are {trials:,} trials, but {pictures.label} has {len(pictures.names):,} "
                "images.\nGive one image for each trial, or a table with a `stimulus` column as "
                "--trials."
            )
        return list(range(trials))
    labels = set(table.columns["stimulus"]) - {"", "-1"}
    numbers = {label: int(found[1]) for label in labels if (found := WHOLE.fullmatch(label))}
    all_numbers = bool(labels) and len(numbers) == len(labels)
    first = table.count_from if count_from is None else count_from
    rows = (
        {}
        if pictures.numbered or (all_numbers and count_from is not None)
        else match_names(labels, pictures.names, pictures.label, table.name)
    )
    if all_numbers and not rows:  # numbers that name some files are names, and the rest are missing
        rows = _by_number(numbers, pictures, table.name, first)
    if missing := sorted(labels - rows.keys()):
        remedy = (
            "If the numbers are places in the files' order, say so with --count-from."
            if all_numbers
            else "Add the images, or correct the names."
        )
        raise InputError(
            f"{table.name} names {len(missing):,} stimuli that {pictures.label} lacks, such as "
            f"{missing[0]}. It has names like {pictures.names[0]}.\n{remedy}"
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
