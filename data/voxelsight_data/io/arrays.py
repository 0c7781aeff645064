"""The named arrays in .npy, .npz, .mat and HDF5 files, read in pieces where the format allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import joblib
import numpy as np
import scipy.io

from voxelsight.schemas.errors import InputError
from voxelsight_data.dataset import Array
from voxelsight_data.io import limits
from voxelsight_data.io.archives import Scratch
from voxelsight_data.io.columns import KNOWN, column_key
from voxelsight_data.io.sources import Source, reading
from voxelsight_data.prepare.account import Account

PIECE_BYTES = 2**26
CONTAINERS = ("npy", "npz", "mat", "hdf5")
PICKLE_REMEDY = """If you trust it, convert it on your own machine:
    saved = numpy.load("{name}", allow_pickle=True).item()
    numpy.savez("converted.npz", betasmd=saved["betasmd"])"""


@dataclass(frozen=True)
class Lazy:
    """An array that is read only when it is sliced."""

    data: Any
    reverse: bool = False  # its axes are stored from last to first, as MATLAB's are in HDF5
    cells: tuple["Lazy", ...] = ()  # the arrays in a MATLAB cell, or in a field of several structs

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape[:: -1 if self.reverse else 1])

    @property
    def numeric(self) -> bool:
        return self.data.dtype.kind in "biuf"

    @property
    def T(self) -> "Lazy":
        return Lazy(self.data, not self.reverse)

    def length(self, most: float = math.inf) -> int:
        """How many values a vector has. It is 0 for any other shape, or for more than `most`."""
        size = math.prod(self.shape)
        return size if size == max(self.shape, default=0) <= most else 0

    def part(self, index: Sequence[slice]) -> Array:
        """The values in a slice of each axis."""
        values = np.asarray(self.data[tuple(index[:: -1 if self.reverse else 1])])
        return values.T if self.reverse else values

    def take(self, axis: int, start: int, stop: int) -> Array:
        """That range of one axis, moved to the front."""
        index = [slice(None)] * len(self.shape)
        index[axis] = slice(start, stop)
        return np.moveaxis(self.part(index), axis, 0)

    def whole(self) -> Array:
        """All of it in memory. One that is too large for that is refused."""
        limits.check(
            "An array",
            math.prod(self.shape) * self.data.dtype.itemsize,
            limits.IN_MEMORY_BYTES,
            "bytes",
        )
        return self.take(0, 0, self.shape[0]) if self.shape else np.asarray(self.data[()])

    def texts(self) -> list[str]:
        """Each value as a label, in C order."""
        return [text(value) for value in self.whole().ravel().tolist()]


def text(value: object) -> str:
    """A label as it would be typed. Whole numbers lose their `.0`, and NaN is no label."""
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        return str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, np.ndarray):  # a MATLAB cell
        return text(value.item()) if value.size == 1 else ""
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    return "" if value is None else str(value).strip()


class NpyFile:
    """Mapped afresh for each piece, since mapped pages count as the process's memory."""

    def __init__(self, path: Path) -> None:
        mapped = np.load(path, mmap_mode="r")
        self.path, self.fortran = path, not mapped.flags.c_contiguous
        self.shape, self.dtype = mapped.shape[:: -1 if self.fortran else 1], mapped.dtype

    def _mapped(self) -> Array:
        mapped: Array = np.load(self.path, mmap_mode="r")
        return mapped.T if self.fortran else mapped

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        if not self.shape or 0 in self.shape:
            return np.array(self._mapped())
        rows = range(*index[0].indices(self.shape[0]))
        step = max(1, PIECE_BYTES // (math.prod(self.shape[1:]) * self.dtype.itemsize))
        parts = [
            np.array(self._mapped()[(slice(i, min(i + step, rows.stop)), *index[1:])])
            for i in rows[::step]
        ]
        return np.concatenate(parts)


def _npy(source: Source, owner: str) -> Lazy:
    with source.path.open("rb") as file:
        if b"'|O'" in file.read(4096).partition(b"\n")[0]:
            remedy = (
                PICKLE_REMEDY.format(name=owner)
                if owner == source.name
                else f"Save {source.stem} as numbers, or as text with .astype(str)."
            )
            raise InputError(
                f"{owner} holds pickled objects, which can run code and so are never opened.\n"
                f"{remedy}"
            )
    stored = NpyFile(source.path)
    return Lazy(stored, stored.fortran)


def _stacked(cells: Array) -> Array:
    """Cells of numbers of one shape as one array, with the cells along its first axis."""
    kinds = {(np.shape(cell), np.asarray(cell).dtype.kind in "biuf") for cell in cells}
    if len(kinds) == 1 and kinds.pop()[1]:
        return np.stack([np.squeeze(cell) for cell in cells])
    return cells


def _cells(values: Array) -> tuple[Lazy, ...]:
    """The arrays in a cell, unless it holds single values."""
    if values.dtype != object or not all(np.size(cell) > 1 for cell in values.flat):
        return ()
    return tuple(Lazy(cell) for cell in values.ravel("F") if isinstance(cell, np.ndarray))


def _with_fields(arrays: dict[str, Lazy]) -> dict[str, Lazy]:
    """With each array of records as an array for each of its fields."""
    found: dict[str, Lazy] = {}
    for name, array in arrays.items():
        fields = array.data.dtype.names
        records = array.whole() if fields else array.data
        found |= (
            {f"{name}/{own}": Lazy(records[own]) for own in fields} if fields else {name: array}
        )
    return found


def _mat(source: Source) -> dict[str, Lazy]:
    size = sum(
        math.prod(shape) for _, shape, _ in scipy.io.whosmat(str(source.path), appendmat=False)
    )
    limits.check(
        source.name,
        size,
        min(limits.IN_MEMORY_BYTES // 4, limits.EXPANSION * source.path.stat().st_size),
        "values",
    )
    found = {}

    def add(name: str, value: Any) -> None:
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            for own in value.dtype.names:
                add(f"{name}/{own}", value[own].item())
        elif isinstance(value, np.ndarray) and value.dtype.names:  # a struct for each trial
            for own in value.dtype.names:
                found[f"{name}/{own}"] = Lazy(
                    _stacked(value[own].ravel()), cells=_cells(value[own])
                )
        elif isinstance(value, np.ndarray):
            holds_matrices = (
                value.dtype == object and value.size and np.ndim(np.squeeze(value.flat[0])) > 1
            )
            found[name] = Lazy(
                _stacked(value.ravel()) if holds_matrices else value, cells=_cells(value)
            )

    # In another process, because SciPy's reader can crash outright on a damaged file.
    (variables,) = joblib.Parallel(2)(
        [joblib.delayed(scipy.io.loadmat)(str(source.path.absolute()), appendmat=False)]
    )
    for name, value in variables.items():
        add(name, value)
    return found


def _matlab_value(node: h5py.Dataset) -> Lazy:
    """MATLAB 7.3 keeps text as 16-bit codes, and a cell as references."""
    kind = node.attrs["MATLAB_class"]
    if node.attrs.get("MATLAB_empty"):
        return Lazy(np.array([""]), True)
    if kind == b"char":
        return Lazy(np.array(["".join(map(chr, line)) for line in Lazy(node, True).whole()]), True)
    if kind != b"cell":
        return Lazy(node, True)
    cells = tuple(_matlab_value(node.file[ref]) for ref in Lazy(node).whole().ravel())
    if len({cell.shape for cell in cells}) == 1 and not cells[0].length():
        size = len(cells) * cells[0].data.nbytes
        limits.check("A cell array", size, limits.IN_MEMORY_BYTES, "bytes")
        values = np.stack([np.asarray(cell.data) for cell in cells], -1)
    else:
        values = np.array([text(np.asarray(cell.data).ravel()[:1]) for cell in cells])
    return Lazy(values, True, cells if all(cell.length() != 1 for cell in cells) else ())


def _hdf5(source: Source, scratch: Scratch) -> dict[str, Lazy]:
    file = scratch.enter_context(h5py.File(source.path, "r"))
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    refusal = InputError(
        f"{source.name} refers to other files, which is refused.\n"
        "Save the arrays themselves in one file."
    )
    if any(isinstance(link, h5py.ExternalLink) for link in links.values()):
        raise refusal
    nodes = {name: node for name in links if isinstance(node := file[name], h5py.Dataset)}
    if any(node.is_virtual or node.external for node in nodes.values()):
        raise refusal
    found = {}
    for name, node in nodes.items():
        limits.check(
            f"{source.name}'s {name}",
            node.nbytes,
            limits.EXPANSION * source.path.stat().st_size,
            "bytes",
        )
        if (
            not name.startswith(("#", "header/")) and node.shape is not None
        ):  # bdpy's header holds the lab's code and paths
            found[name] = _matlab_value(node) if "MATLAB_class" in node.attrs else Lazy(node)
    for name, node in {"": file, **{name: file[name] for name in links}}.items():
        group = name if isinstance(node, h5py.Group) else name.rpartition("/")[0]
        for key in (key for key in node.attrs if column_key(key) in KNOWN):
            if np.size(values := node.attrs[key]) > 1:  # a column, kept as an attribute
                found.setdefault(f"{group}/{key}".lstrip("/"), Lazy(values))
    return found


@dataclass(frozen=True)
class Container:
    """The named arrays of one file. It notes which of them are read."""

    source: Source
    arrays: dict[str, Lazy]
    used: set[str] = field(default_factory=set)  # the arrays that a reader has asked for

    @property
    def matlab(self) -> bool:
        return self.source.kind == "mat" or (
            self.source.kind == "hdf5" and any(a.reverse for a in self.arrays.values())
        )

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def __getitem__(self, name: str) -> Lazy:
        if name not in self.arrays:
            raise InputError(f"{self.source.name} has no array {name}. It has {self.listing()}.")
        self.used.add(name)
        return self.arrays[name]

    def label(self, name: str) -> str:
        """What to call that array in a message."""
        return self.source.name if len(self.arrays) == 1 else f"{self.source.name}'s {name}"

    def leave_the_rest(self, account: Account) -> None:
        """Tell the account of the arrays that no reader asked for."""
        unused = [f"{name} {a.shape}" for name, a in self.arrays.items() if name not in self.used]
        account.leave("array", unused, self.source.name)

    def listing(self) -> str:
        """The arrays' names and shapes, for a message."""
        return (
            ", ".join(f"{name} {array.shape}" for name, array in list(self.arrays.items())[:20])
            or "none"
        )

    def choose(
        self, asked: str | None, usual: tuple[str, ...], what: str, unlike: tuple[str, ...] = ()
    ) -> str:
        """The array that was asked for, or the one with a usual name, or the only large one.

        Arrays with the names `unlike` hold something else.
        """
        large = [
            name for name, a in self.arrays.items() if a.numeric and sum(n > 1 for n in a.shape) > 1
        ]
        named = [name for name in self.arrays if name.rpartition("/")[2].casefold() in usual]
        likely = [name for name in large if name.rpartition("/")[2].casefold() not in unlike]
        found = (
            [asked]
            if asked
            else [n for n in named if n in large] or named or likely or large or list(self.arrays)
        )
        if len(found) != 1:
            raise InputError(
                f"{self.source.name} does not say which array holds the {what}. It has "
                f"{self.listing()}.\nName it with `{what}_array`."
            )
        if not self[found[0]].numeric:
            raise InputError(f"{self.source.name}'s {found[0]} does not hold real numbers.")
        return found[0]


def open_container(source: Source, scratch: Scratch) -> Container:
    """The arrays of a file whose kind is one of CONTAINERS. A struct's fields are `name/field`."""
    with reading(source.name):
        if source.kind == "npy":
            arrays = {source.stem: _npy(source, source.name)}
        elif source.kind == "npz":
            parts = [scratch.extract(member) for member in scratch.members(source)]
            arrays = {part.name.removesuffix(".npy"): _npy(part, source.name) for part in parts}
        else:
            arrays = _mat(source) if source.kind == "mat" else _hdf5(source, scratch)
        return Container(source, _with_fields(arrays))
