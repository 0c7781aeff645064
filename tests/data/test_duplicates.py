import numpy as np
import pytest
import scipy.io
from PIL import Image, ImageDraw, ImageFont

from benchmarks.duplicates import KNOWN, TESTS, cropped_or_mirrored, photographs, search
from tests.data.scenes import as_jpeg, blocks, scenes
from voxelsight.schemas.errors import Stopped
from voxelsight.schemas.steps import Monitor
from voxelsight_data import duplicates
from voxelsight_data.duplicates import find_duplicates
from voxelsight_data.io.images import squared
from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_data.thumbnails import make_thumbnails

Y, X = np.indices((96, 96)) - 47.5


def found(images, originals):
    return find_duplicates(make_thumbnails(images), make_thumbnails(originals))


def each_its_own(images):
    return [(row, row) for row in range(len(images))]


def in_aperture(image):
    return np.where(np.hypot(X, Y)[..., None] < 46, image, np.uint8(128))


CHANGES = {
    "centre crop": lambda image: image[5:-5, 5:-5],
    "corner crop": lambda image: image[19:, :77],
    "crop, stretched": lambda image: image[:80, 6:],
    "shift": lambda image: np.roll(image, (7, -12), (0, 1)),
    "mirror": lambda image: image[:, ::-1],
    "mirrored crop": lambda image: image[:80, :15:-1],
    "darker grey crop": lambda image: (image[8:, 8:].mean(2) * 0.7).astype(np.uint8),
    "half the size": lambda image: np.asarray(Image.fromarray(image).reduce(2)),
    "aperture": in_aperture,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_picture_is_found_whichever_is_the_stimulus(change):
    originals = scenes(40, 96, 96)
    changed = [as_jpeg(CHANGES[change](image)) for image in originals]
    for pairs in (found(changed, originals), found(originals, changed)):
        assert set(pairs) <= set(each_its_own(originals))
        assert len(pairs) >= 38


@pytest.mark.parametrize(("fit", "left"), [("crop", 0), ("crop", 32), ("pad", 16), ("stretch", 16)])
def test_a_square_cut_from_an_oblong_picture_is_found_after_import(fit, left):
    oblong = scenes(12, 96, 128)
    imported = [squared(Image.fromarray(image), 96, fit) for image in oblong]
    assert found(imported, oblong[:, :, left : left + 96]) == each_its_own(oblong)


def letters():
    for text in "bdpqEFOQ":
        for x in (40, 48, 56):
            image = Image.new("L", (96, 96), 255)
            ImageDraw.Draw(image).text((x, 48), text, 0, ImageFont.load_default(60), "mm")
            yield np.asarray(image)


def waves():
    for cycles in (2, 5, 16):
        for angle in np.arange(6) * np.pi / 6:
            for phase in (0, 2):
                along = X * np.cos(angle) + Y * np.sin(angle)
                yield np.sin(2 * np.pi * cycles * along / 96 + phase)


def levels(values):
    return (128 + 120 * np.array(list(values))).astype(np.uint8)


def cells():
    patterns = np.random.default_rng(0).choice([-1, 1], (10, 10, 10))
    one_changed = patterns.copy()
    one_changed[:, 4, 4] *= -1
    every = np.concatenate([patterns, patterns[..., ::-1], np.roll(patterns, 1, 2), one_changed])
    return levels(np.kron(every, np.ones((6, 6))))


def shapes():
    """The demo's, but for the few whose colour is as light as their ground, and so lost in grey."""
    drawn, _ = draw_stimuli(400, 64, np.random.default_rng(0))
    return drawn[np.ptp(make_thumbnails(drawn), axis=(1, 2)) > 8]


def discs():
    for some in np.random.default_rng(0).random((60, 3, 4)):
        image = np.zeros((96, 96))
        for x, y, radius, level in some:
            image[np.hypot(X - 64 * x + 32, Y - 64 * y + 32) < 8 + 16 * radius] = 2 * level - 1
        yield image


FIGURES = {
    "shapes": shapes,
    "letters": lambda: list(letters()),
    "gratings": lambda: levels(waves()),
    "gabors": lambda: levels(wave * np.exp(-(X**2 + Y**2) / 800) for wave in waves()),
    "checked bars": lambda: levels(
        np.sign(np.sin(X / 2) * np.sin(Y / 2)) * (abs(axis - place) < 12)
        for axis in (X, Y)
        for place in range(-36, 37, 6)
    ),
    "cells": cells,
    "discs": lambda: levels(discs()),
    "blocks in an aperture": lambda: [in_aperture(b) for b in blocks(30, 3, "colour", "hard", 96)],
}


@pytest.mark.parametrize("kind", FIGURES)
def test_simple_figures_duplicate_only_themselves(kind):
    figures = FIGURES[kind]()
    saved = [as_jpeg(figure) for figure in figures]
    assert found(figures, figures) == found(saved, figures) == each_its_own(figures)
    assert found(saved, saved) == each_its_own(figures)


@pytest.mark.parametrize(
    "kind",
    [
        (3, "colour", "hard", 32),
        (4, "colour", "hard", 32),
        (4, "binary", "hard", 50),
        (5, "grey", "blurred", 100),
        (5, "colour", "hard", 256),
        (6, "grey", "cubic", 64),
        (8, "grey", "linear", 32),
        (16, "binary", "hard", 64),
    ],
    ids=str,
)
def test_independent_blocks_duplicate_only_themselves(kind):
    grids = blocks(80, *kind)
    saved = [as_jpeg(grid) for grid in grids]
    assert found(grids, grids) == found(saved, grids) == each_its_own(grids)


def test_a_shared_aperture_or_padding_makes_no_duplicates():
    faint = scenes(40, 96, 96) // 4
    padded = [squared(Image.fromarray(image[:54]), 96, "pad") for image in faint]
    for framed in (padded, [in_aperture(image) for image in faint]):
        assert found(framed, framed) == each_its_own(framed)


def test_no_pair_depends_on_the_other_images_or_on_the_size_of_a_block(monkeypatch):
    (wide,) = scenes(1, 64, 256)
    frames = [wide[:, left : left + 64] for left in range(0, 192, 16)]
    together = found(frames, frames)
    alone = [(a, b) for a in range(12) for b in range(12) if found([frames[a]], [frames[b]])]
    for name in ("ORIGINALS", "IMAGES", "PAIRS"):
        monkeypatch.setattr(duplicates, name, 5)
    assert together == alone == found(frames, frames)
    assert (0, 1) in together
    assert (0, 4) not in together


def test_nothing_is_found_among_no_images_or_blank_ones():
    some, blank = scenes(2), np.zeros((2, 8, 8, 3), np.uint8)
    assert found([], some) == found(some, []) == found(blank, some) == found(some, blank) == []


def test_a_search_can_be_stopped():
    thumbnails = make_thumbnails(scenes(2))
    with pytest.raises(Stopped):
        find_duplicates(thumbnails, thumbnails, Monitor(stopping=lambda: True))


def test_altered_test_photographs_are_found_among_the_extra_ones(real_data):
    extra = photographs(*sorted(real_data.glob("photos/*.zip")), real_data / "v4/images_190923.zip")
    tests = photographs(real_data / "v4/images_201025.zip")[-TESTS:]
    missed, others = search(extra, cropped_or_mirrored(tests, np.random.default_rng(0)), tests)
    assert len(missed) <= 0.05 * TESTS
    assert KNOWN in others
    assert len(set(others) - {KNOWN}) <= 2


def test_real_figures_and_bars_in_other_places_are_no_duplicates(real_data):
    pixels = np.unique(scipy.io.loadmat(real_data / "miyawaki/V1_mean_figure.mat")["I2"].T, axis=0)
    figures = (255 * (pixels > pixels.mean())).astype(np.uint8).reshape(-1, 10, 10)
    assert found(figures, figures) == each_its_own(figures)

    bars = np.load(real_data / "retinotopy/bars.npz")["images"]
    lit = bars > 128
    pairs = found(bars, bars)
    assert set(each_its_own(bars)) <= set(pairs)
    # Sweeps there and back show a bar twice in one place.
    assert all((lit[a] & lit[b]).sum() > 0.8 * (lit[a] | lit[b]).sum() for a, b in pairs)
