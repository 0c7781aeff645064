"""Seeded pictures that stand in for photographs."""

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


def as_jpeg(image, quality=70):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))
