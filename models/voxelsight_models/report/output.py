"""Writing a report's files: JSON, CSV, a grid of pictures and a page that stands alone."""

import base64
import csv
import io
import json
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from voxelsight.schemas.steps import Summary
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


def write_grid(
    path: Path, rows: dict[str, list[Array | None]], title: str, conditions: list[str]
) -> None:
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
