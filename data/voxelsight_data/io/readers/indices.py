"""Lists of trials in a file, such as `train_idx`, `test_idx` and `bad_trials`."""

import re

import numpy as np

from voxelsight_data.dataset import Array
from voxelsight_data.io.arrays import Container
from voxelsight_data.io.columns import Columns, column_key
from voxelsight_data.io.labels import split_of

OF_INDICES = re.compile(r"idxs?|ind(s|ex|exes|ices)?$|^ind|rows|trials")
SPLIT_LIST = re.compile(
    r"(train|test)(ing)?(set|stim(uli|ulus|s)?|images?|trials?)?(ids?|idxs?|inds?|indices|names)?"
)
BAD_TRIALS = re.compile(r"(bad|excluded?|rejected|outlier)trials?(idxs?|inds?|indices)?")


def _split(name: str) -> str | None:
    """Also of `testidx` and `idxtest`, whose words nothing sets apart."""
    leaf = name.rpartition("/")[2]
    return split_of(leaf) or split_of(OF_INDICES.sub("", column_key(leaf)))


def _places(numbers: Array, trials: int, matlab: bool) -> tuple[Array, int] | None:
    """The trials that are listed, each once, and the number of the first trial."""
    first = int(numbers.min() > 0 and (matlab or numbers.max() == trials))
    if np.isin(np.arange(trials) + first, numbers).sum() != len(numbers):
        return None
    return numbers.astype(int) - first, first


def split_lists(file: Container) -> list[str]:
    """The arrays whose names say that they list the training or the test set."""
    return [
        f"{name} in {file.source.name}"
        for name, array in file.arrays.items()
        if SPLIT_LIST.fullmatch(column_key(name.rpartition("/")[2])) and array.length() > 1
    ]


def exclusions_by_index(file: Container, names: list[str], trials: int) -> Columns:
    """The column `exclude`, if one of the arrays `names` lists bad trials."""
    for name in names:
        array = file.arrays[name]
        is_list = array.numeric and array.length(trials - 1)
        if is_list and BAD_TRIALS.fullmatch(column_key(name.rpartition("/")[2])):
            found = _places(array.whole().ravel(), trials, file.matlab)
            if found:
                file.used.add(name)
                marks = np.isin(np.arange(trials), found[0])
                return {"exclude": ["yes" if mark else "no" for mark in marks]}
    return {}


def split_by_index(file: Container, names: list[str], trials: int) -> Columns:
    """The column that some of the arrays `names` make, if they list trials and none of them twice.

    Lists of every trial are the `split`. Others are one more column that could be the split.
    """
    lists = {
        name: file.arrays[name].whole().ravel()
        for name in names
        if _split(name) and file.arrays[name].numeric and file.arrays[name].length(trials)
    }
    if sum(map(len, lists.values())) != trials:  # lists of only some trials must be named as such
        lists = {
            name: own
            for name, own in lists.items()
            if OF_INDICES.search(column_key(name.rpartition("/")[2])) and len(own) > 1
        }
    every, listed = np.concatenate([[], *lists.values()]), set(map(_split, lists))
    if not {"train", "test"} & listed:
        return {}
    found = _places(every, trials, file.matlab)
    # Lists that leave no number out are all of something, be it the trials or not.
    is_whole = len(listed) > 1 and np.ptp(every) + 1 == len(every) and every.min() <= 1
    if not found or is_whole != (len(every) == trials):
        return {}
    rest = next((split for split in ("train", "test") if split not in listed), "exclude")
    splits = np.full(trials, rest, object)
    places, first = found
    splits[places] = [_split(name) for name, own in lists.items() for _ in own]
    file.used.update(lists)
    return {"split" if is_whole else f"{' and '.join(lists)} from {first}": list(splits)}
