"""Images as researchers hold them: one array, or a list of arrays, PIL images or files."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from voxelsight.schemas.data_options import ImageOptions
from voxelsight.schemas.errors import InputError
from voxelsight_data.dataset import Array
from voxelsight_data.io.archives import Member
from voxelsight_data.io.arrays import Lazy
from voxelsight_data.io.images import ImageArrays, ImageFiles, Pictures, Stack
from voxelsight_models.library.arguments import FilePath, as_array, as_paths

Images = ArrayLike | Sequence[Image.Image] | Sequence[FilePath]  # one for each trial or picture
LARGEST = ImageOptions().image_size  # an import reduces larger images to this
CHANNELS = 4


def as_images(images: Images, name: str, largest: int = LARGEST) -> Array:
    """(images, height, width[, channels]) of any type of number, or with the channels first.

    Files, and images that differ in shape, are read as an import reads them: as uint8 squares of
    at most `largest` pixels.
    """
    entries = _entries(images)
    if entries and (paths := as_paths(entries, name)):
        members = [Member(str(path), path.stat().st_size, path) for path in paths]
        return _squares(ImageFiles(f"`{name}`", members), largest)
    if entries:
        arrays = [as_array(_pixels(entry), name) for entry in entries]
        if len({(array.shape, array.dtype) for array in arrays}) > 1:
            stacks = [Stack(Lazy(_checked(array[None], name))) for array in arrays]
            return _squares(ImageArrays(f"`{name}`", stacks), largest)
        images = np.stack(arrays)
    return _checked(as_array(images, name), name)


def reader_of(images: Array, name: str) -> ImageArrays:
    """What an import would read them with. It knows which values are black and white."""
    return ImageArrays(f"`{name}`", [Stack(Lazy(images))])


def _entries(images: Any) -> list[Any]:
    """The images one by one, unless they are one block of numbers already."""
    is_column = getattr(images, "ndim", 0) == 1  # of a table: paths, or images as objects
    return list(images) if isinstance(images, list | tuple) or is_column else []


def _pixels(image: Any) -> Any:
    """NumPy would take a palette's indices for greys, and CMYK's black for transparency."""
    if not isinstance(image, Image.Image) or image.mode.startswith(("I", "F")):
        return image
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def _checked(images: Array, name: str) -> Array:
    shapes = "(trials, height, width) or (trials, height, width, 3)"
    if images.dtype.kind not in "biuf":
        raise InputError(
            f"`{name}` must be an array of numbers {shapes}, or a list with an image or its file "
            f"for each trial. It holds {images.dtype}."
        )
    is_single = images.ndim == 3 and images.shape[2] <= CHANNELS < images.shape[1]
    if images.ndim not in (3, 4) or not images.size or is_single:
        remedy = "\nGive a single image as image[None]." if is_single else ""
        raise InputError(f"`{name}` must be {shapes}, but its shape is {images.shape}.{remedy}")
    return images


def _squares(pictures: Pictures, largest: int) -> Array:
    rows = list(range(len(pictures.names)))
    resolution = min(largest, max(min(pictures.size(row)) for row in rows))
    pictures.measure(rows, None)
    return np.concatenate(list(pictures.read(rows, resolution, "crop")))
