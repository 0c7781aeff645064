"""The form in which a model's training arrays came, so that later ones are read alike."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.wording import some
from voxelsight_data.dataset import Array
from voxelsight_data.io import depths

FILE = "form.json"


def column_names(responses: Any) -> list[str]:
    """Those of a table, such as a DataFrame. An array has none."""
    return [str(name) for name in getattr(responses, "columns", [])]


def pixel_type(images: Array) -> str:
    """The images' type of number. Floats of every precision are one type."""
    return "float" if images.dtype.kind == "f" else images.dtype.name


class ArrayForm(BaseModel):
    """What the import does not keep of the arrays that `fit` was given."""

    columns: list[str]  # the responses' names, if they were a table
    pixel_type: str
    span: depths.Span  # the images' values of black and of white

    def in_training_order(self, responses: Array, names: list[str]) -> Array:
        """(trials, voxels), matched to training's columns by their `names` if both have any."""
        if not names or not self.columns or names == self.columns:
            return responses
        remedy = "Give the table that `fit` had, or an array with the columns in that order."
        place = {name: column for column, name in enumerate(names)}
        if missing := [name for name in self.columns if name not in place]:
            raise InputError(f"`responses` lacks training's columns {some(missing)}.\n{remedy}")
        if len(place) < len(names) or len(set(self.columns)) < len(self.columns):
            raise InputError(f"Columns of `responses` share a name, and have moved.\n{remedy}")
        return responses[:, [place[name] for name in self.columns]]

    def is_scale_of(self, images: Array) -> bool:
        """Whether they lie on training's scale, and fill more than its darkest few levels.

        Their own values cannot tell: from -1 to 1, a few bright images look as if from 0 to 1.
        """
        black, white = self.span
        low, high = (np.array([images.min(), images.max()], float) - black) / (white - black)
        fits = low >= -depths.OVERSHOOT and 0.02 < high <= 1 + depths.OVERSHOOT
        return bool(fits) and pixel_type(images) == self.pixel_type

    def save(self, folder: Path) -> None:
        """Into a model's folder."""
        (folder / FILE).write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """From a model's folder. One that the service trained has none."""
        file = folder / FILE
        return cls.model_validate_json(file.read_bytes()) if file.exists() else None
