"""Responses that one file holds in parts, regrouped so that each part has a group of its own."""

import re

import numpy as np

from voxelsight_data.io.arrays import Container, Lazy
from voxelsight_data.io.columns import KNOWN, LIKE_STIMULUS, column_key
from voxelsight_data.io.labels import ENTITIES, SPLITS, entity, split_of

SPLIT_WORD = "|".join(sorted(SPLITS, key=len, reverse=True))
SPLIT_IN_NAME = re.compile(
    rf"(?i:^({SPLIT_WORD}))(?:_|(?=[A-Z]))"
    rf"|(?:_|(?<=[a-z])(?=[A-Z])|(?<=^[XYxy]))(?i:({SPLIT_WORD}))$"
)


def leaf_of(name: str) -> str:
    """`betas` for `data/Betas`."""
    return name.rpartition("/")[2].casefold()


def group_of(name: str) -> str:
    """`data/` for `data/betas`."""
    return name[: name.rfind("/") + 1]


def by_split(file: Container, usual: tuple[str, ...]) -> Container:
    """With `betas_train` as `train/betas`, if the responses come in such parts."""
    arrays = {}
    for name, array in file.arrays.items():
        group, leaf = group_of(name), name.rpartition("/")[2]
        if found := SPLIT_IN_NAME.search(leaf):
            group, leaf = f"{group}{found[1] or found[2]}/", SPLIT_IN_NAME.sub("", leaf, count=1)
        arrays[name] = group + leaf, array
    moved = [new for name, (new, _) in arrays.items() if new != name and leaf_of(new) in usual]
    if not moved:
        return file
    if not any(split_of(name) == "train" for name in moved):  # `betas` beside `betas_test`
        twins = {leaf_of(new) for name, (new, _) in arrays.items() if new != name}
        for name, (new, array) in arrays.items():
            if new == name and leaf_of(name) in twins:
                arrays[name] = f"{group_of(name)}train/{name.rpartition('/')[2]}", array
    return Container(file.source, dict(arrays.values()))


def by_run(file: Container, usual: tuple[str, ...]) -> Container:
    """With `betas_run2`, or a bare `run2`, as `run2/betas`, if the responses come in such parts."""
    arrays = {}
    for name, array in file.arrays.items():
        leaf = name.rpartition("/")[2]
        if usual and (found := ENTITIES["run"].search(leaf) or ENTITIES["session"].search(leaf)):
            rest = leaf.replace(found[0], "", 1).strip("_- ") or usual[0]
            name = f"{group_of(name)}{found[0]}/{rest}"
        arrays[name] = array
    before = sum(leaf_of(name) in usual for name in file.arrays)
    after = sum(leaf_of(name) in usual for name in arrays)
    return Container(file.source, arrays) if before == 0 and after > 1 else file


def cell_of_runs(file: Container, usual: tuple[str, ...], unlike: tuple[str, ...]) -> str | None:
    """The MATLAB cell, or field of several structs, with a matrix or a series for each run."""
    cells = [
        name
        for name, array in file.arrays.items()
        if len(array.cells) > 1
        and all(
            own.numeric and len(own.shape) in (2, 4) and not own.length() for own in array.cells
        )
    ]
    named = [name for name in file.arrays if leaf_of(name) in usual]
    others = [name for name, array in file.arrays.items() if array.numeric and not array.length()]
    found = named or [name for name in dict.fromkeys(cells + others) if leaf_of(name) not in unlike]
    return found[0] if len(found) == 1 and found[0] in cells else None


def by_cell(file: Container, chosen: str) -> Container:
    """With the second cell of `chosen` as `run2/betas`, and likewise others of as many cells."""
    arrays = {}
    for name, array in file.arrays.items():
        if len(array.cells) != len(file.arrays[chosen].cells):
            arrays[name] = array
            continue
        for run, cell in enumerate(array.cells, 1):
            arrays[f"{group_of(chosen)}run{run}/{name.rpartition('/')[2]}"] = cell
    return Container(file.source, arrays)


def shared_out(file: Container, chosen: list[str]) -> Container:
    """With a column that describes the trials of all the runs `chosen` cut into a part for each."""
    if len(chosen) < 2 or not all(entity("run", own) or entity("session", own) for own in chosen):
        return file
    arrays = dict(file.arrays)
    for axis in (0, -1):
        ends = np.cumsum([file.arrays[own].shape[axis] for own in chosen])
        for name, array in list(arrays.items()):
            key = column_key(leaf_of(name))
            is_above = all(own.startswith(group_of(name)) for own in chosen)
            is_column = key in KNOWN or LIKE_STIMULUS.fullmatch(key) or split_of(key)
            if is_above and is_column and array.length() == ends[-1]:
                pieces = np.split(arrays.pop(name).whole().ravel(), ends[:-1])
                for own, piece in zip(chosen, pieces, strict=True):
                    arrays.setdefault(group_of(own) + name.rpartition("/")[2], Lazy(piece))
    return Container(file.source, arrays)
