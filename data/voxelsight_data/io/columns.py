"""Which of a table's columns, or of a file's arrays, says what about the trials."""

import re
from collections.abc import Iterable, Mapping, Sequence

from voxelsight.schemas.data_options import IMAGE_ENDINGS
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.wording import some
from voxelsight_data.io.labels import SPLITS, plain

Columns = dict[str, list[str]]
NAME_LISTS = ("stimulus_names", "stim_names", "image_names", "image_files", "filenames", "files")
KEEPING = ("include", "included", "keep", "good_trial", "is_good", "usable")  # `exclude`'s opposite
# Our name for a column, and the names that it goes by, the most trusted first.
COLUMNS = {
    "stimulus": (
        "stimulus", "stim_file", "stimulus_name", "stimulus_file", "image", "image_name",
        "image_file", "filename", "file", "stimulus_id", "stim_id", "image_id", "stim", "stimuli",
        "stim_name", "stim_idx", "stimulus_index", "img", "picture", "stims", *NAME_LISTS,
    ),
    "split": ("split", "partition", "set"),
    "session": ("session", "ses", "sessions", "session_id", "session_number"),
    "run": ("run", "runs", "run_id", "run_number", "run_num", "run_no", "run_idx"),
    "category": ("category", "class", "label", "category_index", "categories", "labels"),
    "event": ("event_type", "trial_type"),
    "condition": ("condition", "conditions"),
    "trial_type": ("trial_type",),
    "onset": ("onset", "onsets", "onset_time"),
    "exclude": (
        "exclude", "excluded", "is_excluded", "exclude_trial", "bad", "is_bad", "bad_trial",
        "bad_trials", "outlier", "is_outlier", "motion_outlier", "rejected", "discard", *KEEPING,
    ),
}  # fmt: skip
LIKE_STIMULUS = re.compile(
    r"(stim(ulus)?|image|img|pic(ture)?|photo)(id|idx|index|no|nr|num(ber)?|name|file(name)?|path)s?"
)
TRIAL_NUMBER = re.compile(r"trial(n|no|nr|num(ber)?|idx|index)?")
# As E-Prime's `Stim.OnsetTime` and PsychoPy's `image.started`.
LIKE_ONSET = re.compile(
    r"(stim(ulus)?|image|img|pic(ture)?|trial)(display)?(onset|start(ed)?)(time)?(m?s)?|onsetm?s"
)
MISSING = {"", "n/a", "na", "<na>", "nan", "none", "null", "#n/a", "-"}
# Excel writes true and false in its own language.
YES = ("1", "1.0", "1,0", "true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero", "vero", "waar")
NO = ("0", "0.0", "0,0", "false", "f", "no", "n", "falsch", "faux", "falso", "onwaar")
TRUTHS = dict.fromkeys(YES, True) | dict.fromkeys(NO, False)
NO_COLUMN = "none"  # as a value of the option `columns`


def column_key(header: str) -> str:
    """One spelling for `stim_file`, `Stim File` and `stimFile`, and for `onset (s)` and `onset`."""
    return re.sub(r"[(\[]s(ec(onds)?)?[)\]]|[\W_]", "", plain(header).casefold())


KNOWN = {column_key(name) for names in COLUMNS.values() for name in names}


def known_in(cells: Iterable[str]) -> int:
    """How many of the headers that we know are among a row's cells."""
    return len(KNOWN.intersection(map(column_key, cells)))


def truths(cells: Sequence[str]) -> list[bool | None] | None:
    """A column of yes and no, with None for a blank. Beside nothing but yes, a blank is no."""
    meaning = {cell: TRUTHS.get(cell.casefold()) for cell in set(cells) - {""}}
    if set(meaning.values()) == {True} and not all(cells):
        meaning[""] = False
    return [meaning.get(cell) for cell in cells] if set(meaning.values()) == {True, False} else None


def exclusions(header: str, cells: Sequence[str]) -> list[str]:
    """`yes` for each trial that a column such as `bad` or `include` leaves out, and else blank."""
    if column_key(header) in map(column_key, KEEPING):
        return ["" if cell.casefold() in YES else "yes" for cell in cells]
    return ["" if cell.casefold() in ("", *NO) else "yes" for cell in cells]


def is_image(cell: str) -> bool:
    """Whether a cell names an image, by its ending or as ImageNet does."""
    return cell.lower().endswith(IMAGE_ENDINGS) or bool(re.fullmatch(r"n\d{8}_\d+", cell))


def image_columns(given: Mapping[str, Sequence[str]]) -> list[str]:
    """The columns that name several images, unlike one that always holds `fixation.png`."""
    return [
        header
        for header, cells in given.items()
        for names in [set(cells) - {""}]
        if sum(map(is_image, names)) > max(len(cells) > 1, len(names) / 2)
    ]


def find_columns(name: str, given: Columns, chosen: Mapping[str, str]) -> dict[str, str]:
    """For each of our columns that `given` has, the header that it has there."""
    header_of: dict[str, list[str]] = {}
    for header in given:
        header_of.setdefault(column_key(header), []).append(header)
    taken, found = set(map(column_key, chosen.values())), {}
    for ours, spellings in COLUMNS.items():
        usual = [key for key in map(column_key, spellings) if key not in taken or ours == "event"]
        keys = [column_key(chosen[ours])] if ours in chosen else usual
        if headers := next((header_of[key] for key in keys if key in header_of), None):
            if any(given[header] != given[headers[0]] for header in headers):
                raise InputError(
                    f"{name} has two columns called {headers[0]}.\nRemove or rename one."
                )
            found[ours] = headers[0]
    # A `set` may as well be a set of stimuli, and a chosen column may hold marks such as 0 and 1.
    is_vague = "split" in found and ("split" in chosen or column_key(found["split"]) != "split")
    if is_vague:
        test = all if "split" in chosen else any
        if not test(cell.casefold() in SPLITS for cell in given[found["split"]] if cell):
            del found["split"]
    if "exclude" in found and "exclude" not in chosen:  # an `outlier` may as well be a score
        marks = {cell.casefold() for cell in given[found["exclude"]]} - {""}
        if not marks or marks - TRUTHS.keys():
            del found["exclude"]
    if "stimulus" not in found and "stimulus" not in chosen and (named := image_columns(given)):
        if any(given[header] != given[named[0]] for header in named):
            raise InputError(
                f"{name} names images in several columns: {some(named)}.\n"
                f"Say which was seen, as with `columns.stimulus={named[0]}`."
            )
        found["stimulus"] = named[0]
    likely = [header for header in given if LIKE_STIMULUS.fullmatch(column_key(header))]
    if "stimulus" not in found and "stimulus" not in chosen and len(likely) == 1:
        found["stimulus"] = likely[0]
    return found
