"""Finding copies of an image, resized and re-encoded ones too."""

from pathlib import Path

import numpy as np
from PIL import Image

from voxelsight_data.dataset import Array
from voxelsight_data.writing import read_pieces

SIDE = 32
CHUNK = 4096


def fingerprints(images: Array) -> Array:
    """Grey thumbnails (images, 32, 32) of (images, side, side, 3)."""
    prints = np.empty((len(images), SIDE, SIDE), np.uint8)
    for row, image in enumerate(images):
        grey = Image.fromarray(image).convert("L")
        prints[row] = np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.LANCZOS))
    return prints


def stored_fingerprints(folder: Path) -> Array:
    """Of a dataset's or an image set's images, without holding them all."""
    pieces = [fingerprints(piece) for _, piece in read_pieces(folder / "images.npy")]
    return np.concatenate([fingerprints(np.empty(0)), *pieces])


def _edges(prints: Array) -> Array:
    """Unit vectors of local differences. Unrelated skies share their shading, but not these."""
    grey = prints.astype(np.float32)
    parts = [np.diff(grey, axis=axis).reshape(len(grey), SIDE * (SIDE - 1)) for axis in (1, 2)]
    edges = np.concatenate([part - part.mean(1, keepdims=True) for part in parts], axis=1)
    return np.asarray(edges / (np.linalg.norm(edges, axis=1, keepdims=True) + 1e-6))


def find_copies(prints: Array, originals: Array) -> list[tuple[int, int]]:
    """Pairs (row of `prints`, row of `originals`) that show the same picture."""
    wanted = _edges(originals)
    blank = ~wanted.any(1)
    pairs = []
    for start in range(0, len(prints), CHUNK):
        edges = _edges(prints[start : start + CHUNK])
        alike = edges @ wanted.T
        alike[np.ix_(~edges.any(1), blank)] = 1
        for row, original in np.argwhere(alike > 0.5):
            gap = np.abs(prints[start + row].astype(int) - originals[original])
            # Compression ruins the faint edges of a smooth picture, but leaves its levels alone.
            if gap.max() <= 10 or (alike[row, original] > 0.9 and gap.mean() < 5):
                pairs.append((start + int(row), int(original)))
    return pairs


def copies_across(prints: Array, train: list[int], test: list[int]) -> dict[int, int]:
    """For each of the stimuli `train` that copies one of `test`, that one."""
    return {train[a]: test[b] for a, b in find_copies(prints[train], prints[test])}
