"""The lists of steps, priors, metrics and file formats. None imports the code that it names."""

import importlib
from typing import Any


def resolve(name: str) -> Any:
    """The object that `module:attribute` names."""
    module, attribute = name.split(":")
    return getattr(importlib.import_module(module), attribute)
