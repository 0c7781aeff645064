"""Writing a report's files: JSON, CSV, a grid of pictures and a page that stands alone."""

import base64
import csv
import io
from itertools import groupby
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydantic import BaseModel

from voxelsight_data.dataset import Array

CELL = 96
ACROSS = 16
Value = str | int | float | None
Table = list[list[Value]]  # the header first
Gallery = dict[str, list[Array | None]]  # by label, each target's (size, size, 3) uint8, or None


def write_json(path: Path, content: BaseModel) -> None:
    """In ASCII, which opens alike under any locale. NaN becomes null."""
    path.write_text(content.model_dump_json(indent=1, ensure_ascii=True))


def _csv_value(value: Value) -> Value:
    if isinstance(value, float):
        return round(value, 6)
    # A spreadsheet would run text that starts like a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value


def write_csv(path: Path, table: Table) -> None:
    """With numbers to six places, and None as an empty cell."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([_csv_value(value) for value in row] for row in table)


def _cell(picture: Array | None, resolution: int) -> Image.Image:
    if picture is None:
        return Image.new("RGB", (resolution, resolution), "#dddddd")
    method = Image.Resampling.NEAREST if len(picture) <= 16 else Image.Resampling.BICUBIC
    return Image.fromarray(picture).resize((resolution, resolution), method)


def write_grid(path: Path, rows: Gallery, title: str, conditions: list[str]) -> None:
    """Every target, in bands: the stimuli, and under them each method's pictures.

    `conditions` has each target's. Where they differ, each starts a band and is named above it.
    """
    across = min(len(conditions), 12 if len(conditions) <= 48 else ACROSS)
    bands = []
    for _, same in groupby(range(len(conditions)), conditions.__getitem__):
        places = list(same)
        bands += [places[start : start + across] for start in range(0, len(places), across)]
    step, margin, heading = CELL + 2, 76, 18 if len(set(conditions)) > 1 else 0
    height = heading + len(rows) * step + 14
    sheet = Image.new("RGB", (max(margin + across * step, 420), 28 + height * len(bands)), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    pen.text((4, 6), title, "black", font)
    for number, places in enumerate(bands):
        if heading:
            pen.text((margin, 28 + number * height), conditions[places[0]][:60], "black", font)
        for line, (label, pictures) in enumerate(rows.items()):
            top = 28 + number * height + heading + line * step
            pen.text((4, top + CELL // 2), label[:10], "black", font, "lm")
            for column, place in enumerate(places):
                sheet.paste(_cell(pictures[place], CELL), (margin + column * step, top))
    sheet.save(path, compress_level=1)


def _inline(picture: Array) -> str:
    content = io.BytesIO()
    _cell(picture, min(max(len(picture), 64), 192)).save(content, "JPEG", quality=90, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def _grey(shares: Array) -> Array:
    """A map (size, size) from 0 to 1, as a picture from black to white."""
    return np.asarray(255 * shares[..., None].repeat(3, 2)).round().astype(np.uint8)


def _polyline(points: list[tuple[int, float]]) -> str:
    """A curve scaled to a box of 200 by 80."""
    steps, values = np.array(points, float).T
    across = 200 * steps / steps.max()
    down = 78 - 76 * (values - values.min()) / (np.ptp(values) or 1)
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, down, strict=True))


def write_page(path: Path, template: str, **values: object) -> None:
    """Render one of `templates/`. Its pictures are inline, and users' text is escaped."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("voxelsight_models.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"inline": _inline, "grey": _grey, "polyline": _polyline}
    path.write_text(pages.get_template(template).render(values), encoding="utf-8")
