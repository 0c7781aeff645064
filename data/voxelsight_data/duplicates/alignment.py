"""Laying one thumbnail over another, and how well their fine detail then agrees.

A placement is (2, 2): for rows and then columns, a scale and a shift. It takes the point u of an
image to `scale * u + shift` of its original, where both run from -0.5 to 0.5. Images and originals
are float32 (pairs, 48, 48) throughout.
"""

import numpy as np

from voxelsight_data.dataset import Array
from voxelsight_data.duplicates.detail import PLANE, away_from_outlines, detail
from voxelsight_data.thumbnails import RESOLUTION

COLUMNS = np.arange(RESOLUTION, dtype=np.float32)
CENTRES = (COLUMNS + 0.5) / RESOLUTION - 0.5
STEPS = 4
MIN_OVERLAP = 0.2  # of an image's area
LAYOUT = 10  # how many of an image's principal columns make its layout


def sampler(points: Array) -> Array:
    """(..., points, 48): the weights that interpolate a row of pixels at `points` (..., points)."""
    place = np.clip((points + 0.5) * RESOLUTION - 0.5, 0, RESOLUTION - 1).astype(np.float32)
    return np.asarray(np.maximum(1 - np.abs(place[..., None] - COLUMNS), 0))


def _points(placements: Array) -> Array:
    """(pairs, 2, 48): where each row and each column of an image falls in its original."""
    return np.asarray(placements[..., :1] * CENTRES + placements[..., 1:])


def _warp(originals: Array, placements: Array) -> tuple[Array, Array]:
    """The originals in their images' frames, and a weight for each pixel: 0 outside either."""
    points = _points(placements)
    rows, columns = sampler(points).swapaxes(0, 1)
    margin = 0.5 - np.maximum(np.abs(points), np.abs(CENTRES))
    inside = np.clip(margin * RESOLUTION / 4 - 0.25, 0, 1)  # blurs are wrong near a border
    return rows @ originals @ columns.mT, inside[:, 0, :, None] * inside[:, 1, None, :]


def align(images: Array, originals: Array, placements: Array) -> Array:
    """Placements (pairs, 2, 2) refined by Gauss-Newton steps (Lucas and Kanade, 1981)."""
    wanted = detail(images, 0.8, 2.5, noise=1.0)
    moving = detail(originals, 0.8, 2.5, noise=1.0)
    down, across = np.gradient(wanted, 1 / RESOLUTION, axis=PLANE)
    slopes = np.stack([down * CENTRES[:, None], down, across * CENTRES, across], axis=1)
    slopes = slopes.reshape(-1, 4, RESOLUTION**2)  # of each pixel, by each number of a placement
    for _ in range(STEPS):
        warped, weights = _warp(moving, placements)
        weighted = slopes * weights.reshape(-1, 1, RESOLUTION**2)
        errors = (wanted - warped).reshape(-1, RESOLUTION**2, 1)
        damped = weighted @ slopes.mT + np.eye(4, dtype=np.float32)
        step = np.linalg.solve(damped, weighted @ errors).reshape(-1, 2, 2)
        placements = placements + placements[..., :1] * step.clip(-0.1, 0.1)
    return placements


def _without_lines(band: Array, weights: Array) -> Array:
    """Less each row's and column's mean: unrelated pictures share horizons and padding."""
    for axis in PLANE:
        total = weights.sum(axis, keepdims=True) + 1e-6
        band = band - (weights * band).sum(axis, keepdims=True) / total
    return band


def _in_aperture(points: Array) -> Array:
    """Weights (..., 48, 48) that play down what a round aperture would hide, and its rim."""
    radius = np.hypot(points[..., 0, :, None], points[..., 1, None, :])
    return np.asarray(np.clip((0.47 - radius) * 15, 0.15, 1))


def _shared(overlap: Array, placements: Array) -> Array:
    """The overlap's weights, played down outside either picture's aperture."""
    own = _in_aperture(np.stack([CENTRES, CENTRES]))
    return np.asarray(overlap * np.minimum(own, _in_aperture(_points(placements))))


def _coarse(grey: Array) -> Array:
    return detail(grey, 1.0, 2.5, noise=1.0)


def _fine(grey: Array) -> Array:
    return detail(grey, 0.6, 1.2, noise=0.5)


def _correlation(first: Array, second: Array, weights: Array) -> Array:
    product = (weights * first * second).sum(PLANE)
    energy = (weights * first**2).sum(PLANE) * (weights * second**2).sum(PLANE)
    return np.asarray(product / np.sqrt(energy + 1e-6))


def rough_agreement(images: Array, originals: Array, placements: Array) -> Array:
    """(pairs,): the correlation of coarse detail, which is quick and needs no exact placement."""
    warped, weights = _warp(originals, placements)
    first = _without_lines(_coarse(images), weights)
    second = _without_lines(_coarse(warped), weights)
    return _correlation(first, second, weights)


def agreement(images: Array, originals: Array, placements: Array) -> Array:
    """(pairs,): the correlation of fine detail where they overlap, or 0 if they hardly do.

    It is the lower of two: over all of the overlap, and away from outlines, which any two discs
    have in common.
    """
    warped, overlap = _warp(originals, placements)
    weights = _shared(overlap, placements)
    first = _without_lines(_fine(images), weights)
    second = _without_lines(_fine(warped), weights)
    inner = weights * (away_from_outlines(images) | away_from_outlines(warped))
    lower = np.minimum(_correlation(first, second, weights), _correlation(first, second, inner))
    return np.where(overlap.mean(PLANE) >= MIN_OVERLAP, lower, 0)


def agreement_beyond_layout(images: Array, originals: Array, placements: Array) -> Array:
    """(pairs,): the correlation of the fine detail that an image's principal columns leave.

    Blocks and blobs are all layout, and so few that some window of another such pattern fits them
    by chance. What they leave is noise, where two copies of a photograph still agree.
    """
    warped, overlap = _warp(originals, placements)
    layout = np.linalg.svd(images).U[..., :LAYOUT]
    first = _fine(images - layout @ (layout.mT @ images))
    second = _fine(warped - layout @ (layout.mT @ warped))
    return _correlation(first, second, _shared(overlap, placements))
