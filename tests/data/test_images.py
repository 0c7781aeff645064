import numpy as np
import pytest
from PIL import Image

from benchmarks.direct import Direct
from tests.data.conftest import encoded, write_zip
from voxelsight_data.dataset import ImageSet
from voxelsight_data.simulation.drawing import draw_stimuli

GREY = np.kron([[20, 90], [160, 240]], np.ones((16, 16))).astype(np.uint8)


def load(tmp_path, members, **options):
    made = Direct(tmp_path / "made").step(
        "import-images", options, files=[write_zip(tmp_path / "i.zip", members)]
    )
    return ImageSet.open(made.path)


def test_every_kind_of_image_gives_the_same_pixels(tmp_path):
    image, exif = Image.fromarray(GREY), Image.Exif()
    exif[0x0112] = 6
    members = {
        "grey.png": encoded(image),
        "palette.png": encoded(image.convert("P")),
        "alpha.png": encoded(image.convert("RGBA")),
        "deep.png": encoded(GREY.astype(np.uint16) * 257),
        "cmyk.jpg": encoded(image.convert("CMYK"), "JPEG", quality=100),
        "turned.JPG": encoded(image.rotate(90), "JPEG", quality=100, exif=exif),
        "wide.bmp": encoded(np.pad(GREY, ((0, 0), (8, 8))), "BMP"),
        "a.tif": encoded(image, "TIFF"),
        "a.webp": encoded(image, "WEBP", lossless=True),
    }
    clutter = dict.fromkeys(
        ["__MACOSX/._grey.png", ".DS_Store", "sub/Thumbs.db", "notes.txt"], b"x"
    )
    found = load(tmp_path, members | clutter)
    assert sorted(found.names) == sorted(members)
    assert np.abs(found.images - GREY[..., None].astype(int)).max() <= 2


@pytest.mark.parametrize(
    ("fit", "corner", "edge"), [("crop", 255, 255), ("pad", 128, 0), ("stretch", 0, 0)]
)
def test_fit_decides_what_becomes_of_a_wide_image(tmp_path, fit, corner, edge):
    (image,) = load(
        tmp_path,
        {"a.png": encoded(np.pad(np.full((32, 40), 255, np.uint8), ((0, 0), (12, 12))))},
        fit=fit,
    ).images
    assert (image[0, 0, 0], image[len(image) // 2, 0, 0]) == (corner, edge)


def test_archives_in_an_archive_keep_files_of_one_name_apart(tmp_path):
    inner = {
        f"{n}.zip": write_zip(tmp_path / "x.zip", {"a.png": encoded(GREY // n)}).read_bytes()
        for n in (10, 2)
    }
    assert load(tmp_path, inner).names == ["2.zip/a.png", "10.zip/a.png"]


@pytest.mark.parametrize(
    ("shift", "warning"),
    [
        (0, None),
        (1, "Shifting the rows by one"),
        (-1, "Shifting the rows by one"),
        (37, "no better than chance"),
    ],
)
def test_the_quick_check_notices_a_wrong_pairing(lab, shift, warning):
    rng = np.random.default_rng(0)
    images, _ = draw_stimuli(200, 32, rng)
    responses = images[:, ::4, ::4].reshape(200, -1) + rng.normal(0, 100, (200, 192))
    lab.load(lab.npz("d.npz", responses=np.roll(responses, shift, 0), images=images))
    assert [warning in found for found in lab.summary["warnings"]] == ([True] if warning else [])
