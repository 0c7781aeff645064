"""The order in which several files are meant, which is seldom the one that a shell gives."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, pairwise

# A shell sorts by code in the C locale. In most others it looks past case and punctuation.
COLLATIONS: list[Callable[[str], str]] = [str, lambda name: re.sub(r"[\W_]", "", name.casefold())]
MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
MONTH = re.compile(rf"(?<=\d{{4}}[_-])({'|'.join(MONTHS)})(?=[_-]\d)")
WITHIN_RUN = re.compile(
    r"(?<![a-z])(?:trial|event|cope|pe|con|beta)[_-]?\d+(?=.*(?:run|block|scan|ses)[a-z]*[_-]?\d)",
    re.IGNORECASE,
)
TEXT = (1000, "")  # in a sort key, text comes after any number


def natural(name: str) -> list[tuple[int, str]]:
    """A sort key that puts beta_2 before beta_10."""
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if part.isdigit() else (TEXT[0], part)
        for part in re.split(r"([0-9]+)", name.casefold())
    ]


def _pattern(name: str) -> str:
    return re.sub(r"[0-9]+", "", name.removesuffix(".gz"))


def is_one_series(names: Iterable[str]) -> bool:
    """Whether the names differ only in their numbers."""
    return len(set(map(_pattern, names))) == 1


def _is_sorted(names: Sequence[str]) -> bool:
    keys = [*COLLATIONS, natural]
    return any(all(key(a) <= key(b) for a, b in pairwise(names)) for key in keys)  # type: ignore[operator]


def _numbers_fall(names: Sequence[str]) -> bool:
    """Whether some name first differs from the next by a larger number."""
    for before, after in pairwise(map(natural, names)):
        a, b = next(((a, b) for a, b in zip(before, after, strict=False) if a != b), (TEXT, TEXT))
        if TEXT > a > b:
            return True
    return False


def _stretches(names: Sequence[str], places: list[int]) -> list[list[int]]:
    """Consecutive files that one `*` could have listed: of one folder, and with no name twice."""
    stretches, seen = [[places[0]]], {names[places[0]]}
    for before, place in pairwise(places):
        if (
            names[place] in seen
            or names[place].rpartition("/")[0] != names[before].rpartition("/")[0]
        ):
            stretches.append([])
            seen.clear()
        stretches[-1].append(place)
        seen.add(names[place])
    return stretches


def _orders(names: Sequence[str]) -> tuple[list[int], list[int]]:
    def by_number(places: list[int]) -> list[int]:
        return sorted(places, key=lambda place: natural(names[place]))

    # PsychoPy has named its logs by dates such as 2023_Nov_28.
    names = [MONTH.sub(lambda own: f"{MONTHS.index(own[0]) + 1:02}", name) for name in names]
    everything = list(range(len(names)))
    if _is_sorted(names):
        groups = groupby(everything, lambda place: _pattern(names[place]))
        places = [place for _, group in groups for place in by_number(list(group))]
        if _numbers_fall([names[place] for place in places]):  # as in `10_face 2_house`
            places = by_number(everything)
        return places, places
    numbered, typed = [], []
    for _, group in groupby(everything, lambda place: _pattern(names[place])):
        places, own = list(group), list[int]()
        whole = _is_sorted([names[place] for place in places])
        for stretch in [places] if whole else _stretches(names, places):
            own += by_number(stretch) if _is_sorted([names[p] for p in stretch]) else stretch
        repeated = len({names[place] for place in places}) < len(places)  # their folders are lost
        numbered += own if repeated else by_number(places)
        typed += own
    # Names of several patterns that take turns, as `face_3 house_1 face_1`, were put so on purpose.
    patterns = [pattern for pattern, _ in groupby(map(_pattern, names))]
    return (numbered, typed) if len(set(patterns)) == len(patterns) else (everything, everything)


def order_files(names: Sequence[str]) -> tuple[list[int], list[int]]:
    """The places of `names` in the order of their numbers, and in the order that was typed.

    The second undoes only a shell's sorting, which puts beta_10 before beta_2. Where the two
    differ, the user either chose an order or listed a folder in none.
    """
    numbered, typed = _orders(names)
    if is_one_series(names) and all(map(WITHIN_RUN.search, names)):  # as `trial2_run1` has it
        numbered = sorted(numbered, key=lambda place: natural(WITHIN_RUN.sub("", names[place])))
    return numbered, typed
