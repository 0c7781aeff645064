"""Writing responses and images piece by piece, so that memory does not grow with them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from voxelsight.schemas.data_options import ImageOptions
from voxelsight.schemas.steps import Monitor
from voxelsight_data.dataset import Array, pixel_hash
from voxelsight_data.io.arrays import NpyFile
from voxelsight_data.io.images import Pictures
from voxelsight_data.io.recording import PIECE_VALUES
from voxelsight_data.prepare.account import Account


def write_npy(path: Path, shape: tuple[int, ...], dtype: type, pieces: Iterable[Array]) -> None:
    """An array of `shape`, from `pieces` that follow one another along its first axis."""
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
    """An .npy file in pieces of a bounded size, each with its slice of the first axis."""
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
    account: Account,
    hashes: list[str] | None = None,
) -> None:
    """Write those `rows` as (images, resolution, resolution, 3) uint8, and add to any `hashes`."""
    sizes = [pictures.size(row) for row in rows[:: 1 + len(rows) // 64]]
    resolution = min(options.image_size, max(map(min if options.fit == "crop" else max, sizes)))
    if any(width != height for width, height in sizes):
        done = {"crop": "centre-cropped", "pad": "padded", "stretch": "stretched"}[options.fit]
        account.note(f"Images that are not square were {done}; `fit` chooses.")
    if remark := pictures.measure(rows, options.bit_depth):
        account.note(remark)

    def pieces() -> Iterator[Array]:
        count = 0
        for batch in pictures.read(rows, resolution, options.fit):
            if hashes is not None:
                hashes.extend(map(pixel_hash, batch))
            monitor.progress((count := count + len(batch)) / len(rows), "reading images")
            yield batch

    write_npy(path, (len(rows), resolution, resolution, 3), np.uint8, pieces())
