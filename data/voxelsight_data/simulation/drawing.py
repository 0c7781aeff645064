"""Stimuli that we draw ourselves: one coloured shape or letter on a plain ground."""

import colorsys
import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from voxelsight_data.capacity import require_memory
from voxelsight_data.dataset import Array

CATEGORIES = ["disc", "ring", "square", "triangle", "star", "cross", "bar", "letter"]
LETTERS = "AEHKLSTXZ"
# Radii at evenly spaced angles, for the shapes that are one polygon.
OUTLINES = {"square": [1.1] * 4, "triangle": [1.15] * 3, "star": [1.15, 0.5] * 5}


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, saturation, value))


def draw(category: str, size: int, rng: np.random.Generator) -> Array:
    side = 3 * size  # drawn large and reduced, for smooth edges
    dark = rng.random() < 0.6
    ground = _colour(
        rng.random(), rng.uniform(0, 0.4), rng.uniform(*(0.05, 0.3) if dark else (0.8, 1))
    )
    ink = _colour(
        rng.random(), rng.uniform(0.7, 1), rng.uniform(*(0.9, 1) if dark else (0.55, 0.85))
    )
    image = Image.new("RGB", (side, side), ground)
    pen = ImageDraw.Draw(image)
    x, y = rng.uniform(0.36, 0.64, 2) * side
    radius = rng.uniform(0.24, 0.36) * side
    turn = rng.uniform(0, 2 * math.pi)

    def point(angle: float, reach: float) -> tuple[float, float]:
        return x + reach * radius * math.cos(turn + angle), y + reach * radius * math.sin(
            turn + angle
        )

    if category in OUTLINES:
        radii = OUTLINES[category]
        pen.polygon([point(2 * math.pi * i / len(radii), r) for i, r in enumerate(radii)], fill=ink)
    elif category == "letter":
        font = ImageFont.load_default(2.6 * radius)
        pen.text((x, y), rng.choice(list(LETTERS)), ink, font, "mm", stroke_width=side / 32)
    elif category in ("bar", "cross"):
        for angle in (0, math.pi / 2)[: 1 + (category == "cross")]:
            pen.line([point(angle, 1.1), point(angle + math.pi, 1.1)], ink, round(radius / 2))
    else:
        pen.circle((x, y), radius, ink if category == "disc" else None, ink, round(radius / 2.6))
    return np.asarray(image.reduce(3))


def draw_stimuli(count: int, size: int, rng: np.random.Generator) -> tuple[Array, list[str]]:
    """Pictures (count, size, size, 3), and the category of each."""
    needed = 2 * count * size**2 * 3  # as a list, and then stacked
    require_memory(
        f"Drawing {count:,} pictures at {size} px", needed, "Draw fewer, or lower `size`."
    )
    categories = [CATEGORIES[i % len(CATEGORIES)] for i in range(count)]
    return np.stack([draw(category, size, rng) for category in categories]), categories
