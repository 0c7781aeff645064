"""Seeded pictures that stand in for photographs and for laboratory stimuli."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage


def scenes(count, height=64, width=64, seed=0):
    """(count, height, width, 3) uint8 clouds, with detail at every scale."""
    rng = np.random.default_rng(seed)
    layers = [
        sigma
        * ndimage.gaussian_filter(rng.normal(size=(count, height, width, 3)), sigma, axes=(1, 2))
        for sigma in (1, 2, 4, 8)
    ]
    # As in photographs, the channels have most of their detail in common.
    colours = sum(layers) @ (0.5 + 0.4 * np.eye(3))
    return np.clip(128 + 60 * colours, 0, 255).astype(np.uint8)


def blocks(count, cells, levels, edges, size, seed=0):
    """Distinct random grids, of "binary", "grey" or "colour" cells, as uint8 images."""
    values = np.random.default_rng(seed).random((count, cells, cells, 3))
    values = {"binary": values[..., 0] > 0.5, "grey": values[..., 0], "colour": values}[levels]
    resampling = {"linear": Image.Resampling.BILINEAR, "cubic": Image.Resampling.BICUBIC}
    images = np.stack(
        [
            Image.fromarray(grid).resize(
                (size, size), resampling.get(edges, Image.Resampling.NEAREST)
            )
            for grid in np.unique((255 * values).astype(np.uint8), axis=0)
        ]
    )
    return ndimage.gaussian_filter(images, size / cells / 5 * (edges == "blurred"), axes=(1, 2))


def as_jpeg(image, quality=70):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))
