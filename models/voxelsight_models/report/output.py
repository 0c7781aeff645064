"""Writing a report's files: JSON, CSV, a grid of pictures and a page that stands alone."""

import base64
import csv
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from voxelsight.schemas.work import Summary
from voxelsight_data.dataset import Array

CELL = 96
ACROSS = 16


def write_json(path: Path, content: Summary) -> None:
    without_nan = json.loads(json.dumps(content), parse_constant=lambda _: None)
    path.write_text(json.dumps(without_nan, indent=1))


def write_csv(path: Path, rows: Iterable[list[Any]]) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, float):
            return "" if np.isnan(value) else round(value, 6)
        # A spreadsheet would run text that starts like a formula.
        return (
            f"'{value}"
            if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
            else value
        )

    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([cell(value) for value in row] for row in rows)


def _cell(picture: Array | None, side: int) -> Image.Image:
    if picture is None:
        return Image.new("RGB", (side, side), "#dddddd")
    return Image.fromarray(picture).resize(
        (side, side), Image.Resampling.NEAREST if len(picture) <= 16 else Image.Resampling.BICUBIC
    )


def write_grid(path: Path, rows: dict[str, list[Array | None]], title: str) -> None:
    """Every target, in bands: the stimuli, and under them each method's pictures."""
    count, step, margin = len(next(iter(rows.values()))), CELL + 2, 76
    across, band = min(count, 12 if count <= 48 else ACROSS), len(rows) * step + 14
    sheet = Image.new(
        "RGB", (max(margin + across * step, 420), 28 + band * -(-count // across)), "white"
    )
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    pen.text((4, 6), title, "black", font)
    for line, (label, pictures) in enumerate(rows.items()):
        for place, picture in enumerate(pictures):
            top = 28 + place // across * band + line * step
            sheet.paste(_cell(picture, CELL), (margin + place % across * step, top))
            if place % across == 0:
                pen.text((4, top + CELL // 2), label[:10], "black", font, "lm")
    sheet.save(path, compress_level=1)


def _inline(picture: Array) -> str:
    content = io.BytesIO()
    _cell(picture, min(max(len(picture), 64), 192)).save(content, "JPEG", quality=90, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def _polyline(points: list[list[float]]) -> str:
    """A curve scaled to a box of 200 by 80."""
    x, y = np.array(points, float).T
    return " ".join(
        f"{a:.1f},{b:.1f}"
        for a, b in zip(200 * x / x.max(), 78 - 76 * (y - y.min()) / (np.ptp(y) or 1), strict=True)
    )


def write_page(path: Path, template: str, **values: Any) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("voxelsight_models.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"inline": _inline, "polyline": _polyline}
    path.write_text(pages.get_template(template).render(values), encoding="utf-8")
