"""How each trial met its stimulus, from columns that may as well hold something else."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

from voxelsight.schemas.selection import IMAGINED, NO_IMAGE, SEEN
from voxelsight_data.io.labels import distinct_parts, words

CONDITION_COLUMNS = ("condition", "trial_type")
SEEN_WORDS = re.compile(r"see(n|ing)?|perceiv(e|ed|ing)|percept(ion|ual)?|view(ed|ing)|vision")
IMAGINED_WORDS = re.compile(r"\b(imagery|imagin(e|ed|ing|ation|ary)|visuali[sz](e|ed|ing))\b")
# In a file's name, other words may as well be a day's, a region's or a pipeline's.
WAYS_TO_MEET = re.compile(
    r"\b((un)?attend(ed)?|ignored?|passive|active|recall(ed)?|(un)?aware|(in)?visible)\b"
)
# These say where a trial stands in the design. They cross with stimuli, but name no condition.
DESIGN_MARKS = re.compile(
    r"\b(catch|(one|two|n)? ?back|rep(eat(s|ed)?|etition)?|(non)?target|oddball|probe"
    r"|rest|blank|fixation|train(ing)?|validation|test(ing)?|run|block|trial)\b"
)


def _words(label: str) -> str:
    """`MentalImagery_2` is `mental imagery`."""
    return " ".join(word for word in words(label) if not word.isdigit())


def is_imagined(label: str) -> bool:
    """Whether a label says that the stimulus was imagined rather than seen."""
    return bool(IMAGINED_WORDS.search(_words(label)))


def condition_in(name: str) -> str:
    """The condition that a file's name gives, or ""."""
    found = WAYS_TO_MEET.search(_words(name))
    return IMAGINED if is_imagined(name) else found[0] if found else ""


def conditions_in(names: Sequence[str]) -> list[str] | None:
    """Each file's condition, if their names differ in it. Where one gives none, it is left open."""
    named = {name: condition_in(part) for name, part in distinct_parts(names).items()}
    return [named[name] for name in names] if len(set(named.values())) > 1 else None


def _tidy(label: str) -> str:
    """One spelling for each label, and none for a mark of the design."""
    if is_imagined(label):
        return IMAGINED
    if SEEN_WORDS.fullmatch(_words(label)):
        return SEEN
    is_mark = not DESIGN_MARKS.sub("", _words(label)).strip() and bool(_words(label))
    is_catch = re.search(r"\b(catch|(one)?back|repeat(s|ed)?)\b", _words(label))
    return "" if is_mark or is_catch else label.casefold()


def _crossing(labels: Sequence[str], stimuli: Sequence[int]) -> set[str]:
    """The labels that share stimuli with another: two or more, and half of those of either."""
    labels_of = defaultdict(set)
    for label, stimulus in zip(labels, stimuli, strict=True):
        if stimulus != NO_IMAGE and label not in ("", IMAGINED):
            labels_of[stimulus].add(label)
    shown = Counter(label for own in labels_of.values() for label in own)
    shared = Counter(
        pair
        for own in labels_of.values()
        for pair in combinations(sorted(label for label in own if shown[label] > 1), 2)
    )
    return {
        label
        for (first, second), count in shared.items()
        if count >= max(2, min(shown[first], shown[second]) / 2)
        for label in (first, second)
    }


def _from_column(cells: Sequence[str], stimuli: Sequence[int]) -> list[str] | None:
    spelling = {cell: _tidy(cell) for cell in set(cells)}
    labels = [spelling[cell] for cell in cells]
    if SEEN in labels:  # whatever the user sets beside "seen" is another way to meet a stimulus
        return [label or SEEN for label in labels]
    conditions = _crossing(labels, stimuli) | ({IMAGINED} & set(labels))
    return [label if label in conditions else SEEN for label in labels] if conditions else None


def read_categories(
    columns: Mapping[str, Sequence[str]], stimuli: Sequence[int]
) -> list[str] | None:
    """The `category` column, or else one such as `trial_type` that sorts the stimuli into kinds."""
    if "category" in columns:
        return list(columns["category"])
    for cells in (columns[name] for name in CONDITION_COLUMNS if name in columns):
        spelling = {cell: _tidy(cell) for cell in set(cells)}
        kinds = defaultdict(set)
        for cell, stimulus in zip(cells, stimuli, strict=True):
            if stimulus != NO_IMAGE and spelling[cell]:
                kinds[stimulus].add(spelling[cell])
        names = {name for own in kinds.values() for name in own}
        one_each = all(len(own) == 1 for own in kinds.values())
        if one_each and 2 <= len(names) <= len(kinds) / 2 and not names & {SEEN, IMAGINED}:
            return [min(kinds.get(stimulus, {""})) for stimulus in stimuli]
    return None


def read_conditions(
    columns: Mapping[str, Sequence[str]], stimuli: Sequence[int]
) -> list[str] | None:
    """Each trial's condition, or None where the columns hold only categories, names or marks."""
    found = [_from_column(columns[name], stimuli) for name in CONDITION_COLUMNS if name in columns]
    if not any(found):
        return None
    conditions = []
    for labels in zip(*filter(None, found), strict=True):
        others = dict.fromkeys(label for label in labels if label != SEEN)
        conditions.append(IMAGINED if IMAGINED in others else " ".join(others) or SEEN)
    return conditions
