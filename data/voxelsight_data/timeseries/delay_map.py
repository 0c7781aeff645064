"""A picture of when each responding voxel's response peaks."""

import io

import nibabel
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from voxelsight_data.dataset import Array
from voxelsight_data.io.recording import Grid

EARLIEST, LATEST = 3, 9  # seconds, at the ends of the scale
COLOURS = np.array([(48, 70, 200), (30, 170, 190), (120, 200, 70), (250, 200, 40), (215, 50, 40)])
WIDTH, SLICES, SCALE_HEIGHT = 720, 6, 92  # in pixels, but for the slices
QUIET = (215, 218, 224)  # the colour of a voxel that does not respond


def _coloured(delays: Array) -> Array:
    """(..., 3) uint8."""
    stops = np.linspace(EARLIEST, LATEST, len(COLOURS))
    channels = [np.interp(delays, stops, channel) for channel in COLOURS.T]
    return np.stack(channels, -1).astype(np.uint8)


def _slices(delay: Array, inside: Array, grid: Grid) -> list[Image.Image]:
    """Axial ones through the responding voxels, from below, with the left on the left."""
    colours = np.full((len(inside), 3), 255, np.uint8)
    colours[inside] = np.where(np.isnan(delay)[:, None], QUIET, _coloured(np.nan_to_num(delay)))
    weights = np.zeros(len(inside))
    weights[inside] = np.isfinite(delay) if np.isfinite(delay).any() else 1
    affine = np.asarray(grid.affine)
    turn = nibabel.io_orientation(affine if np.linalg.det(affine) else np.eye(4))
    volume = nibabel.apply_orientation(colours.reshape(*grid.shape, 3), turn)
    counts = nibabel.apply_orientation(weights.reshape(grid.shape), turn).sum((0, 1))
    millimetres = nibabel.affines.voxel_sizes(affine)[np.argsort(turn[:, 0])]
    extent = np.array(volume.shape[:2]) * millimetres[:2].clip(1e-3)
    width, height = (extent / extent.max() * (WIDTH // SLICES - 4)).astype(int).clip(1)
    levels = np.searchsorted(counts.cumsum(), counts.sum() * (np.arange(SLICES) + 0.5) / SLICES)
    return [
        Image.fromarray(np.rot90(volume[:, :, level])).resize(
            (int(width), int(height)), Image.Resampling.NEAREST
        )
        for level in np.unique(levels)
    ]


def _draw_scale(picture: Image.Image, delay: Array) -> None:
    """At its foot: the colours' meaning, under a histogram of the delays."""
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(12)
    left, span, base = 12, WIDTH - 24, picture.height - 28
    known = delay[np.isfinite(delay)].clip(EARLIEST, LATEST)
    counts, edges = np.histogram(known, 4 * (LATEST - EARLIEST), (EARLIEST, LATEST))
    step = span / len(counts)
    for place, count in enumerate(counts):
        colour = tuple(_coloured(np.asarray(edges[place : place + 2].mean())).tolist())
        top = base - (SCALE_HEIGHT - 36) * count / max(1, int(counts.max()))
        pen.rectangle((left + place * step, top, left + (place + 1) * step - 2, base + 6), colour)
    for second in range(EARLIEST, LATEST + 1):
        x = left + span * (second - EARLIEST) / (LATEST - EARLIEST)
        pen.text((x, base + 10), f"{second} s", "black", font, "ma")


def draw_delays(delay: Array, inside: Array, grid: Grid | None) -> bytes:
    """A PNG. `delay` is (voxels,) of the cells `inside`. A surface has the histogram alone."""
    slices = _slices(delay, inside, grid) if grid else []
    picture = Image.new("RGB", (WIDTH, SCALE_HEIGHT + (slices[0].height if slices else 0)), "white")
    for place, own in enumerate(slices):
        picture.paste(own, (place * (WIDTH // SLICES) + (WIDTH // SLICES - own.width) // 2, 2))
    _draw_scale(picture, delay)
    picture.save(content := io.BytesIO(), "PNG", optimize=True)
    return content.getvalue()
