"""Finding the images that show the same picture: cropped, shifted, mirrored, grey or re-encoded.

Whether two images are duplicates depends on those two alone. So what one step leaves out, a later
step that looks at fewer images cannot find again.
"""

from collections.abc import Iterator

import numpy as np

from voxelsight.schemas.steps import Monitor
from voxelsight_data.dataset import Array
from voxelsight_data.duplicates.alignment import (
    agreement,
    agreement_beyond_layout,
    align,
    rough_agreement,
)
from voxelsight_data.duplicates.detail import is_textured
from voxelsight_data.duplicates.shortlist import WindowIndex, middle_patterns
from voxelsight_data.duplicates.unmoved import find_unmoved

MIN_ROUGH_AGREEMENT = 0.35  # it spares the alignment of some 97 % of the shortlist
MIN_AGREEMENT = 0.7  # unrelated photographs reach about 0.5
MIN_BEYOND_LAYOUT = 0.2  # unrelated blocks are near 0, and 99 % of copied photographs are over it
# How many are handled at once. These bound the memory, and change no result.
ORIGINALS, IMAGES, PAIRS = 256, 8192, 64


def _slices(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _one_photograph(images: Array, originals: Array, placements: Array) -> Array:
    """(pairs,) bool, for thumbnails of images and of textured originals, roughly placed."""
    grey, known = images.astype(np.float32), originals.astype(np.float32)
    same = rough_agreement(grey, known, placements) >= MIN_ROUGH_AGREEMENT
    if same.any():
        grey, known = grey[same], known[same]
        aligned = align(grey, known, placements[same])
        fine = agreement(grey, known, aligned) >= MIN_AGREEMENT
        same[same] = fine
        grey, known, aligned = grey[fine], known[fine], aligned[fine]
        beyond = agreement_beyond_layout(grey, known, aligned) >= MIN_BEYOND_LAYOUT
        same[same] = beyond & is_textured(grey)
    return same


def _find_moved(
    thumbnails: Array, middles: Array, originals: Array, index: WindowIndex
) -> Iterator[tuple[int, int]]:
    """Pairs (row of `thumbnails`, row of `originals`) whose fine detail agrees once aligned."""
    rows, others, placements = index.shortlist(middles)
    for part in _slices(len(rows), PAIRS):
        same = _one_photograph(thumbnails[rows[part]], originals[others[part]], placements[part])
        yield from zip(rows[part][same].tolist(), others[part][same].tolist(), strict=True)


def find_duplicates(
    thumbnails: Array, originals: Array, monitor: Monitor | None = None
) -> list[tuple[int, int]]:
    """Sorted pairs (row of `thumbnails`, row of `originals`) that show the same picture."""
    if not (len(thumbnails) and len(originals)):
        return []
    views = [thumbnails, thumbnails[:, :, ::-1]]  # as they are, and mirrored
    middles = [
        np.concatenate([middle_patterns(view[part]) for part in _slices(len(view), PAIRS)])
        for view in views
    ]
    pairs = set[tuple[int, int]]()
    for block in _slices(len(originals), ORIGINALS):
        textured = block.start + np.flatnonzero(is_textured(originals[block]))
        photographs = originals[textured]
        index = WindowIndex(photographs)
        for piece in _slices(len(thumbnails), IMAGES):
            if monitor:
                monitor.progress(0, "looking for copies of the stimuli")
            for row, other in find_unmoved(thumbnails[piece], originals[block]):
                pairs.add((piece.start + row, block.start + other))
            for view, patterns in zip(views, middles, strict=True):
                for row, other in _find_moved(view[piece], patterns[piece], photographs, index):
                    pairs.add((piece.start + row, int(textured[other])))
    return sorted(pairs)


def duplicates_across(thumbnails: Array, train: list[int], test: list[int]) -> dict[int, int]:
    """For each of the stimuli `train` that duplicates any of `test`, one such."""
    return {train[a]: test[b] for a, b in find_duplicates(thumbnails[train], thumbnails[test])}
