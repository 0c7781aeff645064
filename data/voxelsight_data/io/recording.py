"""What a reader makes of one file, before it is paired, cleaned and split."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight_data.dataset import Array, pixel_hash
from voxelsight_data.io import limits
from voxelsight_data.io.arrays import Lazy
from voxelsight_data.io.images import Pictures
from voxelsight_data.io.sources import reading
from voxelsight_data.io.table import Table

PIECE_VALUES = 2**24


@dataclass(frozen=True)
class TrialBlock:
    """Consecutive trials, read on demand."""

    name: str
    trials: int
    width: int  # values that are read for each trial, which may be more than are returned
    read: Callable[[int, int], Array]  # (start, stop) to (trials, voxels)
    labels: tuple[str, ...] = ()  # each trial's name in the file, such as its regressor's


@dataclass(frozen=True)
class Grid:
    """The cells of a volume or a surface. `affine` (4, 4) takes a cell to millimetres."""

    shape: tuple[int, ...]
    affine: Array | None = None
    frame: str = ""  # where the affine leads, if the header says: scanner, aligned or template

    def coincides(self, other: "Grid") -> bool:
        """As far as can be told: a grid with no affine may lie anywhere."""
        if self.affine is None or other.affine is None:
            return self.shape == other.shape
        return self.shape == other.shape and np.allclose(self.affine, other.affine, atol=1e-2)

    def __str__(self) -> str:
        place = (
            "" if self.affine is None else f" at {pixel_hash(np.round(self.affine, 2) + 0.0)[:6]}"
        )
        return f"a {' x '.join(map(str, self.shape))} grid{place}"


@dataclass(frozen=True)
class Recording:
    """Responses (trials, voxels), read block by block, with what else their files hold."""

    name: str
    blocks: list[TrialBlock]
    space: str  # what `ids` count in
    ids: Array  # (voxels,)
    rois: dict[str, Array] = field(default_factory=dict)  # each (voxels,) bool
    table: Table | None = None
    pictures: Pictures | None = None
    grid: Grid | None = None  # if set, `ids` are its cells, numbered in C order
    turned: "Recording | None" = None  # rows as voxels, if the file does not say which is right
    hemispheres: dict[str, slice] = field(default_factory=dict)  # the ids of each hemisphere
    layout: str = ""  # which brain points a CIFTI file holds
    raw: bool = False  # it could be a time series
    upright: bool = False  # it is `turned` only if its trials would not fit otherwise
    matlab: bool = False  # so its columns may run through a volume with x changing fastest
    repeats: int = 1  # if more, it was an array of (stimuli, repeats, voxels)

    @property
    def trials(self) -> int:
        return sum(block.trials for block in self.blocks)

    def files(self) -> list[str]:
        """Each trial's file."""
        return [block.name for block in self.blocks for _ in range(block.trials)]

    def tags(self) -> list[str]:
        """Each trial's file, with the trial's own name there if it has one."""
        return [
            f"{block.name} {label}".strip()
            for block in self.blocks
            for label in block.labels or [""] * block.trials
        ]

    def pieces(self) -> Iterator[Array]:
        """Every trial in turn, as float32 arrays (trials, voxels) of a bounded size."""
        for block in self.blocks:
            step = max(1, PIECE_VALUES // block.width)
            for start in range(0, block.trials, step):
                with reading(block.name), np.errstate(over="ignore", invalid="ignore"):
                    piece = block.read(start, min(start + step, block.trials))
                    piece = piece.astype(np.float32, copy=False)
                yield piece

    def sample(self, voxels: int) -> Array:
        """Every trial of at most so many of the voxels that hold values, with 0 for NaN."""
        parts, chosen = [], None
        for piece in self.pieces():
            piece = np.nan_to_num(piece, posinf=0, neginf=0)
            if chosen is None:
                chosen = np.flatnonzero(piece.any(0) | ~piece.any())
                chosen = chosen[:: 1 + len(chosen) // voxels]
            parts.append(piece[:, chosen])
        return np.concatenate(parts)

    def only(self, kept: Array) -> "Recording":
        """Just those voxels."""

        def narrow(block: TrialBlock) -> TrialBlock:
            return replace(block, read=lambda start, stop: block.read(start, stop)[:, kept])

        rois = {name: roi[kept] for name, roi in self.rois.items()}
        return replace(
            self, blocks=list(map(narrow, self.blocks)), ids=self.ids[kept], rois=rois, turned=None
        )


def from_arrays(
    name: str, arrays: list[Lazy], axis: int = 0, affine: Array | None = None, scale: float = 1
) -> Recording:
    """Trials along `axis` of each array in turn. The other axes are voxels, or a grid of them."""
    shapes = {tuple(np.delete(array.shape, axis).tolist()) for array in arrays}
    if len(shapes) > 1:
        raise InputError(
            f"{name}'s arrays have different numbers of voxels: "
            f"{', '.join(str(a.shape) for a in arrays)}."
        )
    shape = shapes.pop()
    voxels = math.prod(shape)
    limits.check(name, voxels, 20 * limits.VOXELS, "voxels before masking")

    def block(array: Lazy) -> TrialBlock:
        def read(start: int, stop: int) -> Array:
            values = array.take(axis, start, stop).reshape(stop - start, voxels)
            return values if scale == 1 else values * np.float32(scale)

        return TrialBlock(name, array.shape[axis], voxels, read)

    grid = Grid(shape, affine) if affine is not None or voxels > max(shape, default=1) else None
    return Recording(
        name,
        list(map(block, arrays)),
        str(grid or f"{voxels:,} columns"),
        np.arange(voxels),
        grid=grid,
    )


def from_matrix(name: str, matrix: Lazy) -> Recording:
    """A matrix whose rows may be trials or voxels."""
    if len(matrix.shape) != 2:
        raise InputError(
            f"{name} has the shape {matrix.shape}.\n"
            "Give the responses as (trials, voxels), or as (x, y, z, trials)."
        )
    return replace(from_arrays(name, [matrix]), turned=from_arrays(name, [matrix], 1))


def from_repeats(name: str, array: Lazy) -> Recording:
    """An array of (stimuli, repeats, voxels), as each stimulus's trials in turn."""
    stimuli, repeats, voxels = array.shape

    def read(start: int, stop: int) -> Array:
        trials = array.take(0, start // repeats, math.ceil(stop / repeats)).reshape(-1, voxels)
        return trials[start % repeats :][: stop - start]

    limits.check(name, voxels, 20 * limits.VOXELS, "voxels before masking")
    blocks = [TrialBlock(name, stimuli * repeats, voxels, read)]
    return Recording(name, blocks, f"{voxels:,} columns", np.arange(voxels), repeats=repeats)


def coded_regions(codes: Array, names: dict[int, str]) -> dict[str, Array]:
    """For each region, (voxels,) bool, from each voxel's code (voxels,)."""
    return {name: codes == code for code, name in names.items()}


def train_then_test(name: str, train: int, test: int, **more: list[str]) -> Table:
    """The table of so many training trials and then so many tests, with `more` columns."""
    return Table(name, {"split": ["train"] * train + ["test"] * test, **more})
