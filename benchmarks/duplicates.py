"""Finding altered test photographs among extra ones. It needs the real data's folder."""

import io
import os
import time
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from voxelsight_data.dataset import Array
from voxelsight_data.duplicates import find_duplicates
from voxelsight_data.io.images import squared
from voxelsight_data.thumbnails import make_thumbnails

TESTS = 200  # the last of recording 201025, on which no threshold was chosen
KNOWN = (3 * 1200 + 1127, 75)  # image1128.jpg of 190929 is the test image image1076.jpg
MANY = 40_000


def photographs(*archives: Path) -> Array:
    """(images, 112, 112, 3), by archive and then by name."""
    images = []
    for path in archives:
        with zipfile.ZipFile(path) as archive:
            names = sorted(name for name in archive.namelist() if name.endswith(".jpg"))
            images += [Image.open(archive.open(name)).convert("RGB") for name in names]
    return np.stack(images)


def altered(image: Array, share: float, mirror: bool, rng: np.random.Generator) -> Array:
    """`share` of its side from anywhere, as a JPEG of quality 50 to 90, imported at its size."""
    size, kept = len(image), int(np.ceil(share * len(image)))
    top, left = rng.integers(0, size - kept + 1, 2)
    picture, file = Image.fromarray(image[top : top + kept, left : left + kept]), io.BytesIO()
    if mirror:
        picture = ImageOps.mirror(picture)
    picture.save(file, "JPEG", quality=int(rng.integers(50, 91)))
    return squared(Image.open(file), size, "crop")


def cropped_or_mirrored(images: Array, rng: np.random.Generator) -> Array:
    """In turn cropped to 80 to 100 % of the side, both cropped and mirrored, and mirrored."""
    shares = np.where(np.arange(len(images)) % 3 == 2, 1, rng.uniform(0.8, 1, len(images)))
    return np.stack([altered(image, shares[i], i % 3 > 0, rng) for i, image in enumerate(images)])


def search(extra: Array, planted: Array, stimuli: Array) -> tuple[list[int], list[tuple[int, int]]]:
    """The stimuli whose planted copy was missed, and the other pairs (extra image, stimulus)."""
    pairs = find_duplicates(make_thumbnails([*extra, *planted]), make_thumbnails(stimuli))
    expected = [(len(extra) + row, row) for row in range(len(planted))]
    missed = [stimulus for row, stimulus in expected if (row, stimulus) not in pairs]
    return missed, sorted(set(pairs) - set(expected))


def _time(extra: Array, stimuli: Array) -> None:
    """The photographs, turned and flipped in seven ways, stand in for 40,000."""
    views = [np.rot90(s, turn, (1, 2)) for s in (extra, extra[:, ::-1]) for turn in range(4)]
    start = time.process_time()
    thumbnails = make_thumbnails([image for view in views for image in view][:MANY])
    made = time.process_time()
    find_duplicates(thumbnails, make_thumbnails(stimuli))
    print(
        f"{MANY:,} images against {len(stimuli):,} stimuli: {made - start:.0f} s of CPU for "
        f"thumbnails, and {time.process_time() - made:.0f} s to search"
    )


def duplicates(folder: Path) -> None:
    """Photographs of Cowley, Stan, Pillow and Smith (2023). Misses are saved in `folder`."""
    data, rng = Path(os.environ["VOXELSIGHT_TEST_DATA"]), np.random.default_rng(0)
    extra = photographs(*sorted(data.glob("photos/*.zip")), data / "v4/images_190923.zip")
    stimuli = photographs(data / "v4/images_201025.zip")
    tests = stimuli[-TESTS:]
    mixed = cropped_or_mirrored(tests, rng)
    smallest = np.stack([altered(image, 0.8, i % 2 > 0, rng) for i, image in enumerate(tests)])
    cases = {
        "Cropped to 80 % or more, or mirrored": (mixed, tests),
        "All cropped to 80 %": (smallest, tests),
        "The stimuli cropped to 80 %": (tests, smallest),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for title, (planted, shown) in cases.items():
        missed, others = search(extra, planted, shown)
        false = [pair for pair in others if pair != KNOWN]
        print(
            f"{title}: {TESTS - len(missed)} of {TESTS} found among {len(extra):,}, with "
            f"{len(false)} false finds",
            *false,
            flush=True,
        )
        for row in missed:
            Image.fromarray(tests[row]).save(folder / f"missed-{row}.png")
    _time(extra, stimuli)
