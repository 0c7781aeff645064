"""Writing responses and images piece by piece, so that memory does not grow with them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import ImageOptions
from voxelsight.schemas.work import Monitor
from voxelsight_data import limits
from voxelsight_data.arrays import NpyFile
from voxelsight_data.dataset import Array, pixel_hash
from voxelsight_data.pictures import Pictures
from voxelsight_data.recording import Recording
from voxelsight_data.sources import reading

PIECE_VALUES = 2**24


def write_npy(path: Path, shape: tuple[int, ...], dtype: type, pieces: Iterable[Array]) -> None:
    with path.open("wb") as file:
        header = {
            "descr": np.dtype(dtype).str,
            "fortran_order": False,
            "shape": tuple(map(int, shape)),
        }
        np.lib.format.write_array_header_1_0(file, header)
        for piece in pieces:
            file.write(np.ascontiguousarray(piece, dtype).data)


def read_pieces(path: Path) -> Iterator[tuple[slice, Array]]:
    file = NpyFile(path)
    step = max(1, PIECE_VALUES // int(np.prod(file.shape[1:])))
    for start in range(0, file.shape[0], step):
        rows = slice(start, start + step)
        yield rows, file[(rows,)]


def write_images(
    pictures: Pictures,
    rows: list[int],
    path: Path,
    options: ImageOptions,
    monitor: Monitor,
    hashes: list[str] | None = None,
) -> list[str]:
    """Adds each image's hash to `hashes`, if given. Returns remarks on the images' shape."""
    sizes = [pictures.size(row) for row in rows[:: 1 + len(rows) // 64]]
    side = min(options.image_size, max(map(min if options.fit == "crop" else max, sizes)))

    def pieces() -> Iterator[Array]:
        count = 0
        for batch in pictures.read(rows, side, options.fit):
            if hashes is not None:
                hashes.extend(map(pixel_hash, batch))
            monitor.progress((count := count + len(batch)) / len(rows), "reading images")
            yield batch

    write_npy(path, (len(rows), side, side, 3), np.uint8, pieces())
    done = {"crop": "centre-cropped", "pad": "padded", "stretch": "stretched"}[options.fit]
    oblong = any(width != height for width, height in sizes)
    return [f"Images that are not square were {done}; --fit chooses."] if oblong else []


def write_responses(
    recording: Recording,
    kept: Array,
    drop_constant: bool,
    raw: Path,
    path: Path,
    monitor: Monitor,
) -> tuple[Array, dict[str, int]]:
    """Write the `kept` trials in their own units, by way of the file `raw`.

    Returns which voxels were usable, and how many were not.
    """
    trials, voxels = int(kept.sum()), len(recording.ids)
    limits.check(recording.name, voxels, limits.VOXELS, "voxels")
    limits.check(recording.name, trials * voxels, limits.VALUES, "values")

    def source() -> Iterator[Array]:
        done = 0
        for block in recording.blocks:
            step = max(1, PIECE_VALUES // block.width)
            for start in range(0, block.trials, step):
                with reading(block.name), np.errstate(over="ignore", invalid="ignore"):
                    piece = block.read(start, min(start + step, block.trials)).astype(
                        np.float32, copy=False
                    )
                yield piece[kept[done : done + len(piece)]]
                done += len(piece)
                monitor.progress(done / len(kept), "reading responses")

    write_npy(raw, (trials, voxels), np.float32, source())
    low, high = np.full(voxels, np.inf), np.full(voxels, -np.inf)
    with np.errstate(invalid="ignore"):
        for rows, piece in read_pieces(raw):
            low, high = np.minimum(low, piece.min(0)), np.maximum(high, piece.max(0))
            if (empty := np.isnan(piece).all(1)).any():
                trial = np.flatnonzero(kept)[rows][empty.argmax()]
                raise InputError(
                    f"Trial {trial:,} (from 0) of {recording.name} is all NaN.\n"
                    "Remove it, or give it the split `exclude`."
                )
    finite = np.isfinite(low) & np.isfinite(high)
    usable = finite & ((high > low) | (not drop_constant))
    if not usable.any():
        raise InputError(
            f"Every voxel of {recording.name} is constant, or holds NaN in some trial.\n"
            "Check the file and the mask."
        )
    cleaned = (
        piece if usable.all() else piece.compress(usable, 1) for _, piece in read_pieces(raw)
    )
    write_npy(path, (trials, usable.sum()), np.float32, cleaned)
    return usable, {
        "nan_voxels": int((~finite).sum()),
        "constant_voxels": int((finite & ~usable).sum()),
    }
