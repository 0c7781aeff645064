"""Small grey versions of images, by which duplicates are found."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from voxelsight_data.dataset import Array
from voxelsight_data.io.writing import read_pieces

FILE = "thumbnails.npy"
RESOLUTION = 48
FEW_CELLS = 16  # figures with no more pixels across were shown with hard edges


def _thumbnail(image: Array, resolution: int) -> Array:
    grey = Image.fromarray(image).convert("L")
    if grey.width <= FEW_CELLS:
        grey = grey.resize((grey.width * FEW_CELLS,) * 2, Image.Resampling.NEAREST)
    return np.asarray(grey.resize((resolution, resolution), Image.Resampling.LANCZOS))


def make_thumbnails(images: Iterable[Array], resolution: int = RESOLUTION) -> Array:
    """(images, resolution, resolution) uint8, of uint8 images (size, size, 3) or (size, size)."""
    thumbnails = (_thumbnail(image, resolution) for image in images)
    return np.fromiter(thumbnails, np.dtype((np.uint8, (resolution, resolution))))


def read_thumbnails(folder: Path) -> Array:
    """Thumbnails of a dataset's or an image set's images, without holding the images all."""
    pieces = read_pieces(folder / "images.npy")
    return make_thumbnails(image for _, piece in pieces for image in piece)


def save_thumbnails(folder: Path, thumbnails: Array) -> None:
    """Keep with a model the thumbnails of the images that it was trained on."""
    np.save(folder / FILE, thumbnails)


def load_thumbnails(folder: Path) -> Array:
    """What `save_thumbnails` kept with a model. One stored by release 0.1 has none."""
    if not (folder / FILE).exists():
        return make_thumbnails([])
    return np.asarray(np.load(folder / FILE))
