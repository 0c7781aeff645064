"""A split that a file gives as lists of trials, such as `train_idx` and `test_idx`."""

import re

import numpy as np

from voxelsight_data.arrays import Container
from voxelsight_data.columns import Columns, column_key
from voxelsight_data.labels import side_of

OF_INDICES = re.compile(r"idxs?|ind(s|ex|exes|ices)?$|^ind|rows|trials")


def _side(name: str) -> str | None:
    """Also of `testidx` and `idxtest`, whose words nothing sets apart."""
    leaf = name.rpartition("/")[2]
    return side_of(leaf) or side_of(OF_INDICES.sub("", column_key(leaf)))


def split_by_index(file: Container, names: list[str], trials: int) -> Columns:
    """The column that some of the arrays `names` make, if they list trials and none of them twice.

    Lists of every trial are the `split`. Others are one more column that could be the split.
    """
    lists = {
        name: file.arrays[name].whole().ravel()
        for name in names
        if _side(name) and file.arrays[name].numeric and file.arrays[name].length(trials)
    }
    if sum(map(len, lists.values())) != trials:  # lists of only some trials must be named as such
        lists = {
            name: own
            for name, own in lists.items()
            if OF_INDICES.search(column_key(name.rpartition("/")[2])) and len(own) > 1
        }
    every, listed = np.concatenate([[], *lists.values()]), set(map(_side, lists))
    if not {"train", "test"} & listed:
        return {}
    first = int(every.min() > 0 and (file.matlab or every.max() == trials))
    are_trials = np.isin(np.arange(trials) + first, every).sum() == len(every)
    # Lists that leave no number out are all of something, be it the trials or not.
    is_whole = len(listed) > 1 and np.ptp(every) + 1 == len(every) and every.min() <= 1
    if not are_trials or is_whole != (len(every) == trials):
        return {}
    rest = next((side for side in ("train", "test") if side not in listed), "exclude")
    sides = np.full(trials, rest, object)
    for name, own in lists.items():
        sides[own.astype(int) - first] = _side(name)
    file.used.update(lists)
    return {"split" if is_whole else f"{' and '.join(lists)} from {first}": list(sides)}
