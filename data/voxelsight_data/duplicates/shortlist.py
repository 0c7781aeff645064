"""The few pairs of thumbnails that are worth aligning.

The middle of a cropped or shifted duplicate is some window of its original. So each image's middle
is compared with a grid of windows of each original, by their coarse patterns.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import fft

from voxelsight_data.dataset import Array
from voxelsight_data.duplicates.alignment import sampler
from voxelsight_data.duplicates.detail import detail

MIDDLE = 0.53  # of an image's width
SAMPLES, WAVES = 24, 9  # across a window, and the cosines of them that are kept
SHIFT, ZOOM = 0.04, 1.09  # from one window to the next; the shift is of an image's width
PROBES = 6
MIN_LIKENESS = 0.62


def _along(scale: float, reach: float) -> Array:
    """Scales and shifts (n, 2) along one axis, out to `reach` either way."""
    steps = round(reach / (SHIFT * scale))
    return np.array([(scale, step * SHIFT * scale) for step in range(-steps, steps + 1)])


def _grids() -> Iterator[tuple[Array, Array]]:
    """Scales and shifts of rows, and of columns. Each of one goes with each of the other."""
    for scale in ZOOM ** np.arange(-5, 6):  # either is a crop of the other, or both of a third
        anywhere = _along(scale, max(abs(1 - scale) / 2, 0.2 * min(1, scale)))
        yield anywhere, anywhere
    # Of one oblong picture: two squares cut from it, or one cut and one stretched.
    stretched = [(ZOOM**power, 0) for power in range(-7, 8) if abs(power) > 1]
    oblong = np.concatenate([_along(1, 0.4), stretched])
    yield oblong, _along(1, 0)
    yield _along(1, 0), oblong


def _projection(axis: Array) -> Array:
    """(n * waves, 48): takes a row of pixels to the cosines of each window of `axis` (n, 2)."""
    points = MIDDLE * ((np.arange(SAMPLES) + 0.5) / SAMPLES - 0.5)
    waves = fft.dct(sampler(axis[:, :1] * points + axis[:, 1:]), axis=1, norm="ortho")
    return np.concatenate(waves[:, :WAVES])


@cache
def _windows() -> tuple[Array, list[tuple[Array, Array]]]:
    """Every window's placement (windows, 2, 2), and each grid's projections."""
    placements = [(row, column) for rows, columns in _grids() for row in rows for column in columns]
    projections = [(_projection(rows), _projection(columns)) for rows, columns in _grids()]
    return np.array(placements, np.float32), projections


def _patterns(thumbnails: Array, projections: list[tuple[Array, Array]]) -> Array:
    """Unit vectors (images * windows, waves * waves)."""
    coarse = detail(thumbnails.astype(np.float32), 0.8, 2.0, noise=1.0)
    grids = []
    for rows, columns in projections:
        down, across = len(rows) // WAVES, len(columns) // WAVES
        grid = (rows @ coarse @ columns.T).reshape(-1, down, WAVES, across, WAVES)
        grids.append(grid.swapaxes(2, 3).reshape(-1, down * across, WAVES**2))
    patterns = np.concatenate(grids, axis=1).reshape(-1, WAVES**2)
    patterns /= np.sqrt(np.einsum("pw,pw->p", patterns, patterns) + 1e-6)[:, None]
    return patterns


def middle_patterns(thumbnails: Array) -> Array:
    """(images, waves * waves)."""
    unmoved = _projection(_along(1, 0))
    return _patterns(thumbnails, [(unmoved, unmoved)])


class WindowIndex:
    """The windows of some originals, each filed under its strongest cosine and that one's sign.

    A middle is compared only with the windows under its own six strongest, of 162 files.
    """

    def __init__(self, originals: Array) -> None:
        self.placements, projections = _windows()
        self.count = len(originals)
        patterns = _patterns(originals, projections)
        keys = self._keys(patterns, np.abs(patterns).argmax(1, keepdims=True))[:, 0]
        places = [np.flatnonzero(keys == key) for key in range(2 * WAVES**2)]
        self.files = [(own, patterns[own]) for own in places]

    @staticmethod
    def _keys(patterns: Array, waves: Array) -> Array:
        return np.asarray(2 * waves + (np.take_along_axis(patterns, waves, 1) > 0))

    def shortlist(self, middles: Array) -> tuple[Array, Array, Array]:
        """For each pair that is alike: its row of `middles`, its original, and its placement."""
        probed = self._keys(middles, np.argpartition(np.abs(middles), -PROBES)[:, -PROBES:])
        hits = []
        for key, (places, patterns) in enumerate(self.files):
            rows = np.flatnonzero(probed == key) // PROBES
            likeness = middles[rows] @ patterns.T
            row, place = np.unravel_index(np.flatnonzero(likeness > MIN_LIKENESS), likeness.shape)
            hits.append((rows[row], places[place], likeness[row, place]))
        rows, places, likeness = map(np.concatenate, zip(*hits, strict=True))
        originals, windows = np.divmod(places, len(self.placements))
        order = np.argsort(-likeness, kind="stable")
        best = order[np.unique((rows * self.count + originals)[order], return_index=True)[1]]
        return rows[best], originals[best], self.placements[windows[best]]
