"""What a file's name, or any other label, says: a split, a run, a session, a hemisphere."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby, takewhile

from voxelsight.schemas.regions import area_of

SPLITS = {
    **dict.fromkeys(("train", "training", "trn", "estimation"), "train"),
    **dict.fromkeys(("validation", "val", "valid"), "validation"),
    **dict.fromkeys(("test", "testing", "tst", "heldout", "holdout"), "test"),
    **dict.fromkeys(("exclude", "excluded"), "exclude"),
}
ENTITIES = {
    "session": re.compile(r"(?<![a-z])(?:ses-([a-z0-9]+)|sess?(?:ion)?[_ -]?(\d+))", re.IGNORECASE),
    "run": re.compile(r"(?<![a-z])run[_ -]?(\d+)", re.IGNORECASE),
}
SUBJECT = re.compile(r"(?<![a-z])(?:sub-([a-z0-9]+)|subj?(?:ect)?[_ -]?(\d+))", re.IGNORECASE)
REPETITION = re.compile(r"(?<![a-z])rep(?:eat|etition)?[_ -]?(\d+)", re.IGNORECASE)
HEMISPHERE = re.compile(
    r"(?:^|(?<=[/_.-]))(?:hemi-)?([lr])(?:h|eft|ight)?(?=[/_.-])", re.IGNORECASE
)
ENDING = re.compile(r"(\.(func|shape|dscalar|dtseries))?(\.[A-Za-z]\w{1,4})?(\.gz)?$")
# In a file's name, these may as well be a version or a plain word.
NOT_AREAS = re.compile(r"v\d[a-z]?|it|lo\d?|loc|vp|vt|tos|(?i:early|ventral)")
LONGEST_LABEL = 8  # words


def plain(text: str) -> str:
    """With full-width digits, composed accents and the like in their ordinary form."""
    return unicodedata.normalize("NFKC", text)


def words(label: str) -> list[str]:
    """`ImageTest_007` is image, test and 7."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain(label)).casefold()
    return [word.lstrip("0") or "0" for word in re.findall(r"[^\W\d_]+|\d+", parted)]


def hemisphere(name: str) -> str | None:
    """`l` or `r`, where a name says so."""
    found = HEMISPHERE.search(name)
    return found[1].lower() if found else None


def region_in(files: Iterable[str]) -> str | None:
    """The one visual area that all of these files' names give, such as `V1` in `s1_V1.npy`."""
    found = set()
    for file in set(files):
        parts = re.split(r"[\W_]+", ENDING.sub("", file, count=1))
        named = {part for part in parts if area_of(part) and not NOT_AREAS.fullmatch(part)}
        found |= named or {""}
    return (found.pop() or None) if len(found) == 1 else None


def entity(kind: str, label: str) -> str | None:
    """A label's `session`, `run`, `subject` or `repetition`. `run-02` and `Run2` are equal."""
    found = (ENTITIES | {"subject": SUBJECT, "repetition": REPETITION})[kind].search(label)
    return "".join(words(found[found.lastindex or 0])) if found else None


def distinct_parts(names: Iterable[str]) -> dict[str, str]:
    """What tells each name from the others: `V1` and `PPA`, of `s1_V1.npy` and `s1_PPA.npy`."""
    pieces = {name: re.split(r"([/\\_. -]+)", ENDING.sub("", name, count=1)) for name in names}

    def shared(rows: Iterable[Iterable[str]]) -> int:
        return len(list(takewhile(lambda own: len(set(own)) == 1, zip(*rows, strict=False))))

    start, end = shared(pieces.values()), shared(map(reversed, pieces.values()))
    return {
        name: "".join(own[start : len(own) - end]).strip("/\\_. -") for name, own in pieces.items()
    }


def split_of(label: str) -> str | None:
    """The first split, such as `train`, that a label names."""
    bare = (re.sub(r"(set|data)$", "", word) for word in words(label))
    return next((SPLITS[word] for word in bare if word in SPLITS), None)


def splits_in(labels: Sequence[str], unmarked_train: bool = False) -> list[str] | None:
    """Each label's split, if the labels have both training and test. An empty label has none.

    With `unmarked_train`, as for `betas` beside `betas_test`, a few marked as tests are enough.
    """
    parts = distinct_parts(set(labels) - {""})
    splits = {label: split_of(part) for label, part in parts.items()}
    if unmarked_train and "train" not in splits.values():
        marked = sum(bool(splits.get(label)) for label in labels)
        if marked < len(labels) / 2 and not any("retest" in words(label) for label in parts):
            splits = {label: split or "train" for label, split in splits.items()}
    found = set(splits.values())
    if None in found or "train" not in found or not found & {"test", "validation"}:
        return None
    held_out = {} if "test" in found else {"validation": "test"}  # as vim-1 calls its test set
    named = [splits.get(label) or "" for label in labels]
    return [held_out.get(split, split) for split in named]


def training_first(labels: Sequence[str]) -> list[int]:
    """The places of `labels`, without the alphabet's putting `test` before `train`."""
    splits, places = splits_in(labels) or [], list(range(len(labels)))
    if len(list(groupby(splits))) > len(set(splits)):  # they take turns, so the order is meant
        return places
    return sorted(places, key=lambda place: splits[place] != "train") if splits else places


def mentions(texts: Sequence[str], labels: Collection[str]) -> list[str] | None:
    """For each text, the longest of `labels` among its words. None unless each has its own."""
    known: dict[str, str] = {}
    for label in sorted(labels):
        if (key := "".join(words(label))) and not key.isdigit():
            known.setdefault(key, label)
    for key, label in list(known.items()):  # `faces.npy` holds the trials marked `face`
        if len(key) > 2:
            known.setdefault(key[:-1] if key.endswith("s") else f"{key}s", label)
    named = {}
    for text in set(texts):
        own = words(text)
        stretches = {
            "".join(own[start : start + length])
            for start in range(len(own))
            for length in range(1, LONGEST_LABEL + 1)
        }
        if not (keys := stretches & known.keys()):
            return None
        named[text] = keys
    everywhere = set.intersection(*named.values())
    longest = {}
    for text, keys in named.items():
        best = sorted(keys - everywhere, key=len, reverse=True) or sorted(keys, key=len)[-1:]
        if len(best) > 1 and best[1] not in best[0]:
            return None
        longest[text] = known[best[0]]
    return [longest[text] for text in texts] if len(set(longest.values())) > 1 else None
