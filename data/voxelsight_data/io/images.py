"""Images from archives and arrays, made square and 8-bit RGB."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import joblib
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from voxelsight.schemas.data_options import Fit
from voxelsight.schemas.errors import InputError
from voxelsight_data.dataset import Array
from voxelsight_data.io import depths, limits
from voxelsight_data.io.archives import Member
from voxelsight_data.io.arrays import Lazy
from voxelsight_data.io.depths import Span
from voxelsight_data.io.sources import reading

GROUND = (128, 128, 128)  # behind transparency and padding
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF")
BATCH = 64
PARALLEL_FROM = 3000  # images; starting processes takes half a second


class Pictures(Protocol):
    """The images that a user gave, each read on demand by its row."""

    label: str
    names: list[str]
    origins: list[str]  # each one's file, which its array's other images share
    numbered: bool  # a number stands for a row, and never for a name

    def measure(self, rows: list[int], bit_depth: int | None) -> str:
        """Settle what is black and white in those images. Returns a remark on it, or ""."""

    def size(self, row: int) -> tuple[int, int]:
        """One image's width and height, in pixels."""

    def read(self, rows: list[int], resolution: int, fit: Fit) -> Iterator[Array]:
        """Batches (n, resolution, resolution, 3) uint8, in the order of `rows`."""


def squared(image: Image.Image, resolution: int, fit: Fit) -> Array:
    """An RGB image as (resolution, resolution, 3) uint8: cropped, padded or stretched."""
    if image.size != (resolution, resolution):
        method = Image.Resampling.BILINEAR
        if fit == "crop":
            image = ImageOps.fit(image, (resolution, resolution), method)
        elif fit == "pad":
            image = ImageOps.pad(image, (resolution, resolution), method, GROUND)
        else:
            image = image.resize((resolution, resolution), method)
    return np.asarray(image)


def _open(name: str, content: bytes) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        raise ValueError("it is no image that we know") from None
    except Image.DecompressionBombError:
        raise InputError(
            f"{name} has more than {limits.PIXELS:,} pixels, which is the limit.\nReduce it."
        ) from None
    limits.check(name, math.prod(image.size), limits.PIXELS, "pixels")
    return image


def _decode(name: str, content: bytes, resolution: int, fit: Fit, spans: dict[bool, Span]) -> Array:
    with reading(name):
        image = _open(name, content)
        # Pillow would clip these, or keep only their high bytes.
        if image.mode.startswith(("I", "F")) or (
            spans.get(False, depths.FULL) != depths.FULL and depths.is_deep_colour(image)
        ):
            values = np.asarray(depths.deep_values(lambda: _open(name, content)))
            span = spans.get(values.dtype.kind == "f") or depths.span_of(*depths.extremes(values))
            image = depths.flattened(image, values, span)
        image.draft(
            None, (resolution, resolution)
        )  # a large JPEG can be decoded at a fraction of its size
        ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, GROUND), image.convert("RGBA")
            )
        return squared(image if image.mode == "RGB" else image.convert("RGB"), resolution, fit)


def _decode_batch(
    files: list[tuple[str, bytes]], resolution: int, fit: Fit, spans: dict[bool, Span]
) -> Array:
    return np.stack([_decode(name, content, resolution, fit, spans) for name, content in files])


class ImageFiles:
    """`Pictures` that are each a file, such as the JPEGs of an archive."""

    numbered = False

    def __init__(self, label: str, members: list[Member]) -> None:
        self.label, self.members = label, members
        self.names = self.origins = [member.name for member in members]
        self.spans: dict[bool, Span] = {}  # of deep images, by whether they hold floats

    def _content(self, row: int) -> tuple[str, bytes]:
        member = self.members[row]
        name = f"{member.name} in {self.label}"
        limits.check(name, member.size, limits.IMAGE_BYTES, "bytes")
        with reading(name), member.open() as file:
            return name, file.read()

    def _deep_values(self, row: int) -> Array | None:
        member = self.members[row]
        if member.name.lower().endswith((".jpg", ".jpeg")):
            return None
        with reading(f"{member.name} in {self.label}"):
            with member.open() as file:
                if not depths.may_be_deep(file):
                    return None
            name, content = self._content(row)
            return depths.deep_values(lambda: _open(name, content))

    def measure(self, rows: list[int], bit_depth: int | None) -> str:
        """One span serves all the images, so that a dark one stays dark."""
        if bit_depth:
            self.spans = {False: (0, 2**bit_depth - 1)}
            return ""
        extremes: dict[bool, list[float]] = {}
        for values in (own for own in map(self._deep_values, rows) if own is not None):
            is_float = values.dtype.kind == "f"
            own = [*extremes.get(is_float, []), *depths.extremes(values)]
            extremes[is_float] = [min(own), max(own)]
            self.spans[is_float] = depths.span_of(*extremes[is_float])
            if self.spans[is_float] == depths.FULL:
                break
        span = next((span for span in self.spans.values() if span != depths.FULL), None)
        return f"{depths.describe(span)}; `bit_depth` chooses." if span else ""

    def size(self, row: int) -> tuple[int, int]:
        """Width and height, from the file's header."""
        name, content = self._content(row)
        with reading(name):
            return _open(name, content).size

    def read(self, rows: list[int], resolution: int, fit: Fit) -> Iterator[Array]:
        """Batches (n, resolution, resolution, 3) uint8. Many files are decoded on all cores."""
        batches = (
            [self._content(row) for row in rows[i : i + BATCH]] for i in range(0, len(rows), BATCH)
        )
        cores = min(joblib.cpu_count(), 16) if len(rows) >= PARALLEL_FROM else 1
        pool = joblib.Parallel(cores, return_as="generator", batch_size=1, pre_dispatch=3 * cores)
        yield from pool(
            joblib.delayed(_decode_batch)(batch, resolution, fit, self.spans) for batch in batches
        )


@dataclass(frozen=True)
class Stack:
    """Images along one axis of an array. Each is flat, grey, or has channels first or last."""

    array: Lazy
    axis: int = 0
    column_major: bool = False
    origin: str = ""

    def __len__(self) -> int:
        return self.array.shape[self.axis]

    def __getitem__(self, row: int) -> Array:
        """(height, width, channels), in the array's own type."""
        image = self.array.take(self.axis, row, row + 1)[0]
        if image.ndim == 1:
            image = image.reshape(
                math.isqrt(len(image)), -1, order="F" if self.column_major else "C"
            )
        if image.ndim == 3 and image.shape[2] not in (1, 3, 4):
            image = np.moveaxis(image, 0, 2)
        return np.asarray(np.atleast_3d(image))


class ImageArrays:
    """`Pictures` that lie in arrays, numbered from 0 through one stack after another."""

    numbered = True

    def __init__(self, label: str, stacks: list[Stack], span: Span | None = None) -> None:
        """`span` is the values of black and white, where the format fixes them."""
        self.label, self.stacks = label, stacks
        limits.check(label, sum(map(len, stacks)), limits.MEMBERS, "images")
        self.rows = [(stack, row) for stack in stacks for row in range(len(stack))]
        self.names = [str(row) for row in range(len(self.rows))]
        self.origins = [stack.origin for stack, _ in self.rows]
        for stack in stacks:
            limits.check(
                label,
                math.prod(stack.array.shape) / max(1, len(stack)),
                limits.PIXELS,
                "values in an image",
            )
            if not len(stack) or stack[0].ndim != 3 or stack[0].shape[2] not in (1, 3, 4):
                raise InputError(
                    f"{label} has images of shape {stack.array.shape}.\n"
                    "Give them as (stimuli, height, width) or (stimuli, height, width, 3)."
                )
        self.span = span or self._find_span()

    def _image(self, row: int) -> Array:
        with reading(self.label):
            image = self.rows[row][0][self.rows[row][1]]
        if not np.isfinite(image).all():
            raise InputError(
                f"Image {row} of {self.label} holds NaN or infinity.\nGive every pixel a value."
            )
        return image

    def _find_span(self) -> Span:
        sample = map(self._image, range(0, len(self.rows), 1 + len(self.rows) // 2000))
        lows, highs = zip(*map(depths.extremes, sample), strict=True)
        return depths.span_of(min(lows), max(highs))

    def measure(self, rows: list[int], bit_depth: int | None) -> str:
        """The span was found on opening, so only `bit_depth` changes it."""
        self.span = (0, 2**bit_depth - 1) if bit_depth else self.span
        return (
            "" if bit_depth or self.span in ((0, 1), (0, 255)) else f"{depths.describe(self.span)}."
        )

    def size(self, row: int) -> tuple[int, int]:
        """Width and height, whichever way the array holds them."""
        return self._image(row).shape[1], self._image(row).shape[0]

    def read(self, rows: list[int], resolution: int, fit: Fit) -> Iterator[Array]:
        """Batches (1, resolution, resolution, 3) uint8, with transparency over grey."""
        for row in rows:
            image = self._image(row)
            if image.dtype != np.uint8 or self.span != (0, 255):
                image = depths.to_bytes(image, self.span)
            picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).convert(
                "RGBA"
            )
            flat = Image.alpha_composite(Image.new("RGBA", picture.size, GROUND), picture)
            yield squared(flat.convert("RGB"), resolution, fit)[None]
