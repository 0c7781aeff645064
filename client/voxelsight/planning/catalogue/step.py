"""What the catalogue says of a step: its code, its options, its inputs and its rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from voxelsight.planning.catalogue import resolve
from voxelsight.schemas import options as o
from voxelsight.schemas.resources import Makes
from voxelsight.schemas.summaries import StepSummary

Queue = Literal["short", "long"]


@dataclass(frozen=True)
class Slot:
    """One named input of a step."""

    accepts: tuple[str, ...]  # "file", "dataset", "image-set", "method", or kinds of step
    required: bool = True
    many: bool = False
    kept: bool = False  # whoever uses the step's output needs this input too


@dataclass(frozen=True)
class Step:
    makes: Makes
    function: str  # module:function, which takes a Work and returns a Summary
    options: type[o.Options]
    inputs: Mapping[str, Slot] = field(default_factory=dict)
    summary: type[StepSummary] = StepSummary
    group: str | None = None  # its options' prefix in presets and experiments
    queue: Queue = "long"
    version: int = 1  # raise it when the same request would give another result
    format: int = 1  # of its files and its summary; raise it when their layout changes
    tolerant: bool = False  # it runs once its inputs have ended, even if some of them failed
    method: str | None = None  # its name in experiments and reports, if its model reconstructs
    reconstructor: str = ""  # the class that does so, in the function's module

    def code(self, name: str) -> Any:
        """Something else in the function's module."""
        return resolve(f"{self.function.partition(':')[0]}:{name}")


DATASET = Slot(("dataset",))
