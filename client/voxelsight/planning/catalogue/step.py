"""What the catalogue says of a step: its code, its options, its inputs and its rules."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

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
class SharedByImages:
    """The rule of a step that sees its datasets' images and never their responses.

    Subjects who saw the same images share its job, which outlives the deletion of one of them.
    """

    slot: str  # the input with extra images, which it learns from in place of the stimuli
    limit: str  # the option that says how many of those it takes

    def uses_extra_images(self, options: Mapping[str, Any], filled_slots: Container[str]) -> bool:
        """Whether a job with these options and inputs learns from extra images."""
        return self.slot in filled_slots and options[self.limit] != 0


@dataclass(frozen=True)
class Step:
    """A kind of job. The store, the API and the worker know of it only what is declared here."""

    makes: Makes
    function: str  # module:function, which takes a `StepContext` and returns a `summary`
    options: type[o.Options]
    inputs: Mapping[str, Slot] = field(default_factory=dict)
    summary: type[StepSummary] = StepSummary
    group: str | None = None  # its options' prefix in presets and experiments
    queue: Queue = "long"
    version: int = 1  # raise it when the same request would give another result
    format: int = 1  # of its files and its summary; raise it when their layout changes
    tolerant: bool = False  # it runs once its inputs have ended, even if some of them failed
    sharing: SharedByImages | None = None  # how subjects come to share one job of it
    stands_for_export: bool = False  # its output and summary are an exported model and its manifest
    concludes: Literal["experiment", "study"] | None = None  # its job stands for the whole of one
    preloaded: bool = False  # users wait for it, so an idle worker imports its code beforehand
    method: str | None = None  # its name in experiments and reports, if its model reconstructs
    quick: bool = False  # its method trains no network, and so is in a default run's first look
    model: str = ""  # module:class, of the model that it fits


DATASET = Slot(("dataset",))
