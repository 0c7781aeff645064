"""Where voxels lie: the order of a volume's cells in a matrix, and maps on other grids."""

import math
import re
from dataclasses import replace

import numpy as np

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight_data.dataset import Array
from voxelsight_data.io.recording import Grid, Recording
from voxelsight_data.prepare.account import Account

IN_MATLAB_ORDER = ", in MATLAB's order"  # part of the `space`, so that new trials are read alike
PAIRS = 20_000
CLEARLY = 5  # standard errors


def _smoothness(scores: Array, cells: Array, shape: tuple[int, ...]) -> tuple[float, float]:
    """The mean correlation of neighbouring voxels, and its standard error.

    `scores` is (trials, voxels) as z-scores, and `cells` has each voxel's place in the volume.
    """
    columns = np.full(math.prod(shape), -1)
    columns[cells] = np.arange(len(cells))
    volume, correlations = columns.reshape(shape), []
    for axis in range(len(shape)):
        lines = np.moveaxis(volume, axis, 0)
        both = (lines[:-1] >= 0) & (lines[1:] >= 0)
        stride = 1 + both.sum() // PAIRS
        first, second = lines[:-1][both][::stride], lines[1:][both][::stride]
        correlations += (scores[:, first] * scores[:, second]).mean(0).tolist()
    if len(correlations) < 2:
        return 0, np.inf
    return float(np.mean(correlations)), float(np.std(correlations) / np.sqrt(len(correlations)))


def _order_in_data(
    recording: Recording, cells: dict[str, Array], inside: Array, shape: tuple[int, ...]
) -> str | None:
    """The order that puts the voxels with values inside the mask, or makes neighbours alike."""
    rows, pieces = list[Array](), recording.pieces()
    while len(rows) < 32 and (piece := next(pieces, None)) is not None:
        rows += list(np.nan_to_num(piece[:32], posinf=0, neginf=0))
    sample = np.array(rows)
    alive = sample.std(0) > 0
    shares = {order: alive[inside[own]].mean() for order, own in cells.items()}
    if max(shares.values()) > min(shares.values()) + 0.05:
        return max(shares, key=shares.__getitem__)
    scores = (sample[:, alive] - sample[:, alive].mean(0)) / sample[:, alive].std(0)
    numpys, numpy_error = _smoothness(scores, cells["numpy"][alive], shape)
    matlabs, matlab_error = _smoothness(scores, cells["matlab"][alive], shape)
    if abs(numpys - matlabs) > CLEARLY * math.hypot(numpy_error, matlab_error):
        return "numpy" if numpys > matlabs else "matlab"
    return None


def put_on_grid(
    recording: Recording,
    grid: Grid,
    inside: Array,
    has_regions: bool,
    options: ImportOptions,
    account: Account,
) -> Recording:
    """A matrix whose columns are all the cells of `grid`, or those `inside` a mask (cells,).

    Their order matters only if something is picked from them by place: by the mask, or by regions.
    """
    is_whole = len(recording.ids) == len(inside)
    orders = {"numpy": np.arange(len(inside))}
    orders["matlab"] = orders["numpy"].reshape(grid.shape).ravel("F")
    cells = {name: own if is_whole else own[inside[own]] for name, own in orders.items()}
    picks = has_regions or (is_whole and not inside.all())
    matters = picks and not np.array_equal(cells["numpy"], cells["matlab"])
    order: str | None = options.voxel_order
    if order is None and options.space:
        order = "matlab" if options.space.endswith(IN_MATLAB_ORDER) else "numpy"
    if order is None and matters:
        order = _order_in_data(recording, cells, inside, grid.shape)
        if order is None and recording.matlab:
            raise InputError(
                f"The columns of {recording.name} could run through the volume in MATLAB's order, "
                "as `volume(mask)` gives them, or in NumPy's.\nSay which with "
                "`voxel_order=matlab` or `voxel_order=numpy`."
            )
        why = "as their values show" if order else "as is usual outside MATLAB"
        account.note(f"The columns were placed with `voxel_order={order or 'numpy'}`, {why}.")
    space = f"{grid}{IN_MATLAB_ORDER}" if order == "matlab" else str(grid)
    return replace(recording, grid=grid, space=space, ids=cells[order or "numpy"])


def _spaces_differ(names: tuple[str, str], grids: tuple[Grid, Grid]) -> bool:
    named = [re.search(r"space-([A-Za-z0-9]+)", name) for name in names]
    if named[0] and named[1]:
        return named[0][1] != named[1][1]
    return {grid.frame for grid in grids} == {"scanner", "template"}


def _is_placeholder(*grids: Grid) -> bool:
    """Whether grids of one shape differ in their voxels' size as one was saved with `eye(4)`."""
    affines = [np.asarray(grid.affine) for grid in grids if grid.affine is not None]
    return (
        len({grid.shape for grid in grids}) == 1
        and any(np.array_equal(affine, np.eye(4)) for affine in affines)
        and any(
            not np.allclose(np.linalg.norm(affine[:3, :3], axis=0), 1, atol=0.01)
            for affine in affines
        )
    )


def resample(name: str, values: Array, grid: Grid, recording: Recording, account: Account) -> Array:
    """A volume's flat `values` at each of the recording's voxels, by nearest neighbour."""
    ours, size = recording.grid, " x ".join(map(str, grid.shape))
    if ours and ours.coincides(grid):
        return values[recording.ids]
    if ours and _is_placeholder(ours, grid):
        account.note(
            f"{name} or the responses have an identity affine, so they were matched cell by cell."
        )
        return values[recording.ids]
    if not (ours and ours.frame and grid.frame):
        raise InputError(
            f"{name} is a {size} volume, but {recording.name} has {recording.space}, and no "
            "affines say how the two lie.\nPut it on the responses' grid, or give the `mask` that "
            "their columns came from."
        )

    def nearest(cells: Array, start: Grid, end: Grid) -> tuple[Array, Array]:
        """Each of `start`'s cells in `end`, and whether it is within that volume."""
        turn = np.linalg.pinv(np.asarray(end.affine)) @ np.asarray(start.affine)
        places = turn[:3, :3] @ np.unravel_index(cells, start.shape) + turn[:3, 3:]
        places = np.floor(places + 0.5 + 1e-4).astype(int)
        within = ((places >= 0) & (places < np.array(end.shape)[:, None])).all(0)
        return np.ravel_multi_index(tuple(places), end.shape, mode="clip"), within

    cells, within = nearest(recording.ids, ours, grid)
    marked = nearest(np.flatnonzero(values > 0), grid, ours)[1]
    overlap = max(within.mean(), marked.mean() if len(marked) else 1)
    if overlap < 0.5 or _spaces_differ((name, recording.name), (grid, ours)):
        raise InputError(
            f"{name} and {recording.name} have different affines, and lie in different spaces.\n"
            "Register it to the responses' space."
        )
    account.note(f"{name} ({size}) was resampled to the responses' grid by nearest neighbour.")
    return np.where(within, values[cells], 0)
