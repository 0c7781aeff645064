"""Duplicates that were only resized, re-encoded or made grey, so that every part is in place."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from voxelsight_data.dataset import Array
from voxelsight_data.duplicates.detail import PLANE
from voxelsight_data.thumbnails import RESOLUTION

CELLS = 16
ROUNDING = 3  # grey levels
# A cell may differ by a share of the contrast around it: more if the edges agree all but exactly.
TIGHT, LOOSE = 0.06, 0.15


def _cells(thumbnails: Array) -> Array:
    """Mean levels (images, 16, 16), which compression and resampling hardly change."""
    pool = np.eye(CELLS, dtype=np.float32).repeat(RESOLUTION // CELLS, 1) * CELLS / RESOLUTION
    return np.asarray(pool @ thumbnails.astype(np.float32) @ pool.T)


def _edge_correlation(first: Array, second: Array) -> Array:
    """Of local differences, pair by pair. Unrelated skies share their shading, but not these."""

    def edges(grey: Array) -> Array:
        slopes = [np.diff(grey.astype(np.float32), axis=axis) for axis in PLANE]
        centred = [(s - s.mean(PLANE, keepdims=True)).reshape(len(grey), -1) for s in slopes]
        values = np.concatenate(centred, axis=1)
        return np.asarray(values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-6))

    return np.asarray((edges(first) * edges(second)).sum(1))


def find_unmoved(thumbnails: Array, originals: Array) -> Iterator[tuple[int, int]]:
    """Pairs (row of `thumbnails`, row of `originals`) that are alike everywhere."""
    cells, known = _cells(thumbnails), _cells(originals)
    contrast = ndimage.morphological_gradient(known, (1, 7, 7))
    # JPEG shifts the level of a whole block of strong colour, however flat its surroundings.
    contrast = np.maximum(contrast, np.median(contrast, PLANE, keepdims=True) / 2)
    flat, flat_known = cells.reshape(len(cells), CELLS**2), known.reshape(len(known), CELLS**2)
    squared = (flat**2).sum(1)[:, None] + (flat_known**2).sum(1) - 2 * flat @ flat_known.T
    close = squared / CELLS**2 <= np.square(ROUNDING + TIGHT * contrast / 2).mean(PLANE)
    for row in np.flatnonzero(close.any(1)):
        others = np.flatnonzero(close[row])
        gap = np.abs(known[others] - cells[row]) - ROUNDING
        gap = (gap / (contrast[others] + 1e-6)).max(PLANE)
        near = gap <= LOOSE
        if not near.any():
            continue
        others, gap = others[near], gap[near]
        alike = _edge_correlation(thumbnails[row, None], originals[others]) > 0.5
        exact = _edge_correlation(cells[row, None], known[others]) > 0.985
        same = alike & (exact | (gap <= TIGHT))
        yield from ((int(row), int(other)) for other in others[same])
