"""Which values are black and white, in images of more than 8 bits and in arrays."""

import sys
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from PIL import Image

from voxelsight_data.dataset import Array

Span = tuple[float, float]  # the values of black and of white
FULL: Span = (0, 65535)
USUAL: list[Span] = [(0, 1), (-0.5, 0.5), (-1, 1), *((0, 2**n - 1) for n in (8, 10, 12, 14)), FULL]
OVERSHOOT = 0.15  # of the values' range, which bicubic resizing of floats can add at either end
OTHER_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}


def span_of(low: float, high: float) -> Span:
    """The first usual span that holds those values, or else their own."""
    are_whole = float(low).is_integer() and float(high).is_integer()  # some count from 1 to 256
    for black, white in USUAL:
        slack = float(white > 1) if are_whole else OVERSHOOT * (high - low)
        if low >= black - slack and high <= white + slack:
            return black, white
    return low, max(high, low + 1e-9)


def extremes(values: Array) -> Span:
    """An image's least and greatest value. However dark, one widened from 8 bits has all 16."""
    low, high = float(values.min()), float(values.max())
    is_widened = values.dtype.kind in "iu" and high - low > 1024 and not (values % 257).any()
    return FULL if is_widened else (low, high)


def to_bytes(values: Array, span: Span) -> Array:
    """The values as uint8 of the same shape, with `span` stretched over 0 to 255."""
    black, white = span
    scaled: Array = np.rint((values.astype(np.float32) - black) * (255 / (white - black)))
    return scaled.clip(0, 255).astype(np.uint8)


def describe(span: Span) -> str:
    """The start of a note on how the values were read."""
    return f"The images' values were read with {span[0]:,g} as black and {span[1]:,g} as white"


def _raw_mode(tile: Any) -> str:
    return str(tile.args if isinstance(tile.args, str) else (tile.args or [""])[0])


def is_deep_colour(image: Any) -> bool:
    """Whether an image that is not yet loaded has 16 bits for each colour."""
    modes = [_raw_mode(tile) for tile in image.tile]
    return bool(modes) and all(m.startswith("RGB") and m[-3:] in OTHER_BYTE for m in modes)


def may_be_deep(file: IO[bytes]) -> bool:
    """From a file's first bytes: it is a TIFF, or a PNG of 16 bits."""
    head = file.read(25)
    return head[:2] in (b"II", b"MM") or (head[:4] == b"\x89PNG" and head[24:] == b"\x10")


def deep_values(open_image: Callable[[], Any]) -> Array | None:
    """An image's values (height, width[, 3]) if they have more than 8 bits, and otherwise None."""
    image = open_image()
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    if not is_deep_colour(image):
        return None
    # Pillow keeps only each value's high byte. With the other byte order, it keeps the low one.
    low, tiles = open_image(), []
    for tile in low.tile:
        mode = _raw_mode(tile)[:-3] + OTHER_BYTE[_raw_mode(tile)[-3:]]
        tiles.append(
            tile._replace(args=mode if isinstance(tile.args, str) else (mode, *tile.args[1:]))
        )
    low.tile = tiles
    values: Array = np.asarray(image).astype(np.uint16) << 8 | np.asarray(low)
    return values[..., :3]


def flattened(image: Image.Image, values: Array, span: Span) -> Image.Image:
    """`image` in 8 bits, from its `deep_values`."""
    flat = Image.fromarray(to_bytes(values, span))
    if image.mode == "RGBA":
        flat.putalpha(image.getchannel("A"))
    if image.format == "PNG":  # Pillow turns a TIFF upright as it loads it
        flat.info["exif"] = image.getexif().tobytes()
    return flat
