"""The fine detail of thumbnails, and whether they have enough to be recognised once moved."""

from functools import cache

import numpy as np
from scipy import fft, ndimage

from voxelsight_data.dataset import Array

PLANE = (1, 2)  # the axes of each thumbnail
MIN_TEXTURE, MIN_CLEAR = 0.04, 0.0125  # shares of the pixels
MAX_PERIODIC = 0.85  # share of the edges' energy
MIN_SPOTS = 0.11  # share of the pixels
MIN_IRREGULAR = 0.025  # share of the middle's contrast


@cache
def _gaussian(size: int, sigma: float) -> Array:
    return np.asarray(ndimage.gaussian_filter1d(np.eye(size, dtype=np.float32), sigma, axis=0))


def blur(grey: Array, sigma: float) -> Array:
    """Gaussian blur of (images, size, size). At these sizes, matrix products are the fastest."""
    matrix = _gaussian(grey.shape[-1], sigma)
    return np.asarray(matrix @ grey @ matrix.T)


def detail(grey: Array, finest: float, coarsest: float, noise: float) -> Array:
    """The band between two blurs, over its local contrast, so that no one edge dominates.

    Contrast well under `noise`, in grey levels, stays faint.
    """
    band = blur(grey, finest) - blur(grey, coarsest)
    return np.asarray(band / np.sqrt(blur(band**2, 1.5 * coarsest) + noise**2))


def _spread(grey: Array, width: int) -> Array:
    """The lightest less the darkest level in the square of this width around each pixel."""
    return np.asarray(ndimage.morphological_gradient(grey, (1, width, width)))


def away_from_outlines(grey: Array) -> Array:
    """Which pixels are over three from any edge that spans half of their image's contrast."""
    return np.asarray(_spread(grey, 7) < np.ptp(grey, axis=PLANE, keepdims=True) / 2)


def _curvature(grey: Array) -> Array:
    """How much the slope around each pixel varies, in the direction in which it varies least."""
    down, across = np.gradient(grey, axis=PLANE)

    def covariance(first: Array, second: Array) -> Array:
        return np.asarray(blur(first * second, 0.8) - blur(first, 0.8) * blur(second, 0.8))

    a, b, c = covariance(down, down), covariance(across, across), covariance(down, across)
    smaller_eigenvalue = (a + b) / 2 - np.sqrt(((a - b) / 2) ** 2 + c**2)
    return np.asarray(np.sqrt(np.maximum(smaller_eigenvalue, 0)))


def _has_texture(grey: Array) -> Array:
    contrast = np.ptp(grey, axis=PLANE, keepdims=True)
    texture = away_from_outlines(grey) & (_curvature(grey) > 0.3 + 0.004 * contrast)
    # JPEG leaves texture on a flat figure too, but faint, and at its darkest and lightest levels.
    from_middle = np.abs(blur(grey, 1.0) - grey.min(PLANE, keepdims=True) - contrast / 2)
    clear = texture & ((from_middle < contrast / 3) | (_spread(grey, 3) > 0.15 * contrast))
    return np.asarray((texture.mean(PLANE) >= MIN_TEXTURE) & (clear.mean(PLANE) >= MIN_CLEAR))


def _periodic_share(grey: Array) -> Array:
    """The share of the edges' energy in their 36 strongest frequencies: two waves' worth."""
    taper = np.hanning(grey.shape[-1]).astype(np.float32)
    slopes = np.array(np.gradient(grey, axis=PLANE)) * np.outer(taper, taper)
    power = np.square(np.abs(fft.fft2(slopes))).sum(0).reshape(len(grey), grey.shape[-1] ** 2)
    return np.asarray(np.sort(power)[:, -36:].sum(1) / (power.sum(1) + 1e-6))


def _spots(grey: Array) -> Array:
    """The share of the pixels in spots or lines under three wide. A step or a slope has none."""
    soft = blur(grey, 0.7)  # or the ringing that resizing leaves beside a step would count
    height = ndimage.grey_closing(soft, (1, 3, 3)) - ndimage.grey_opening(soft, (1, 3, 3))
    return np.asarray((height > 0.01 * np.ptp(soft, axis=PLANE, keepdims=True)).mean(PLANE))


def _irregular_share(grey: Array) -> Array:
    """The share of the middle's contrast that no mix of four columns gives.

    A grid has only as many distinct columns as cells across, wherever its edges are and however
    smooth. The middle lies within any round aperture, whose rim would add more.
    """
    margin = grey.shape[-1] // 6
    middle = blur(grey, 0.7)[:, margin:-margin, margin:-margin]
    power = np.linalg.svd(middle - middle.mean(PLANE, keepdims=True), compute_uv=False) ** 2
    return np.asarray(np.sqrt(power[:, 4:].sum(1) / (power.sum(1) + 1e-6)))


def is_textured(thumbnails: Array) -> Array:
    """(images,) bool: true of photographs, and false of flat figures, gratings and coarse grids.

    Those are shifts and mirrors of one another by design, and each is a stimulus of its own.
    """
    grey = thumbnails.astype(np.float32)
    detailed = _has_texture(grey) & (_spots(grey) >= MIN_SPOTS)
    regular = (_periodic_share(grey) > MAX_PERIODIC) | (_irregular_share(grey) < MIN_IRREGULAR)
    return np.asarray(detailed & ~regular)
