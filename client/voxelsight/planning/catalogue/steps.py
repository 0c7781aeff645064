"""Every step that a job can run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from voxelsight.planning.catalogue import resolve
from voxelsight.schemas import options as o
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.resources import Makes
from voxelsight.schemas.steps import Artifact, StepContext, Summary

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

    def run(self, context: StepContext[Any]) -> Summary:
        for sources in context.inputs.values():
            for source in sources:
                if not source.failure:
                    _check_format(source)
        summary: Summary = resolve(self.function)(context)
        return summary | {"format": self.format}


def _check_format(source: Artifact) -> None:
    step = STEPS.get(source.kind)
    if source.kind != "file" and (step is None or source.summary["format"] > step.format):
        raise InputError(f"{source.id} was made by a newer Voxelsight. Upgrade to use it.")
    for parts in source.dependencies.values():
        for part in parts:
            _check_format(part)


def step_of(kind: str) -> Step:
    if kind not in STEPS:
        raise InputError(f"There is no step called {kind}. Choose from {', '.join(STEPS)}.")
    return STEPS[kind]


def _science(name: str) -> str:
    return f"voxelsight_models.steps.{name}"


FILES = Slot(("file",), many=True)
SOME_FILES = Slot(("file",), required=False, many=True)
DATASET = Slot(("dataset",))
IMAGE_SETS = Slot(("image-set",), required=False, many=True)
GENERATOR = Slot(("train-generator",), kept=True)
ENCODER = Slot(("fit-encoder",), kept=True)

STEPS = {
    "import-dataset": Step(
        "dataset",
        "voxelsight_data.steps:import_dataset",
        o.ImportOptions,
        {
            "files": FILES,
            "images": SOME_FILES,
            "trials": SOME_FILES,
            "mask": Slot(("file",), required=False),
            "rois": SOME_FILES,
        },
        queue="short",
        version=3,
        format=2,
    ),
    "import-images": Step(
        "image-set",
        "voxelsight_data.steps:import_images",
        o.ImageSetOptions,
        {"files": FILES},
        queue="short",
        version=2,
    ),
    "import-model": Step(
        "model",
        "voxelsight_data.io.model_import:import_model",
        o.Options,
        {"file": Slot(("file",))},
        queue="short",
    ),
    "draw-images": Step(
        "image-set", "voxelsight_data.steps:draw_images", o.DrawOptions, queue="short"
    ),
    "simulate": Step(
        "dataset",
        "voxelsight_data.steps:simulate_subject",
        o.SimulateOptions,
        {"images": Slot(("image-set",), required=False)},
        queue="short",
        version=2,
    ),
    "fit-ridge": Step(
        "model",
        _science("ridge:fit"),
        o.PictureOptions,
        {"dataset": DATASET},
        group="ridge",
        method="ridge",
        reconstructor="PixelRidge",
        version=2,
        format=2,
    ),
    "train-generator": Step(
        "model",
        _science("generator:train_generator"),
        o.GeneratorOptions,
        {"dataset": Slot(("dataset",), required=False, many=True), "images": IMAGE_SETS},
        group="generator",
        version=2,
        format=2,
    ),
    "train-decoder": Step(
        "model",
        _science("decoder:train_decoder"),
        o.DecoderOptions,
        {"dataset": DATASET, "generator": GENERATOR},
        group="decoder",
        method="hsgan",
        reconstructor="HsGan",
        version=2,
        format=2,
    ),
    "fit-encoder": Step(
        "model",
        _science("encoder:fit"),
        o.EncoderOptions,
        {"dataset": DATASET},
        group="encoder",
        version=2,
        format=2,
    ),
    "fit-categories": Step(
        "model",
        _science("categories:fit"),
        o.CategoryOptions,
        {"dataset": DATASET},
        group="categories",
        version=2,
        format=2,
    ),
    "build-bank": Step(
        "model",
        _science("bank:build"),
        o.BankOptions,
        {
            "dataset": DATASET,
            "encoder": ENCODER,
            "images": Slot(("image-set",), required=False, many=True, kept=True),
            "generator": Slot(("train-generator",), required=False, kept=True),
        },
        group="bank",
        version=2,
    ),
    "make-ranker": Step(
        "model",
        _science("ranker:make"),
        o.RankerOptions,
        {
            "banks": Slot(("build-bank",), many=True, kept=True),
            "categories": Slot(("fit-categories",), required=False, kept=True),
        },
        group="ranker",
        method="bvrm",
        reconstructor="Ranker",
    ),
    "make-hybrid": Step(
        "model",
        _science("hybrid:make"),
        o.HybridOptions,
        {
            "dataset": DATASET,
            "decoder": Slot(("train-decoder",), kept=True),
            "encoder": ENCODER,
            "images": IMAGE_SETS,
        },
        group="hybrid",
        method="hybrid",
        reconstructor="Hybrid",
        version=2,
    ),
    "reconstruct": Step(
        "result",
        _science("reconstruct:reconstruct"),
        o.ReconstructOptions,
        {"dataset": DATASET, "model": Slot(("method",))},
        group="reconstruct",
        queue="short",
        version=2,
    ),
    "import-reconstructions": Step(
        "result",
        _science("outside:import_reconstructions"),
        o.OutsideOptions,
        {"dataset": DATASET, "images": Slot(("image-set",))},
        queue="short",
        version=2,
    ),
    "report": Step(
        "result",
        _science("report:report"),
        o.ReportOptions,
        {
            "dataset": DATASET,
            "reconstructions": Slot(("reconstruct", "import-reconstructions"), many=True),
            "floor": Slot(("reconstruct",), required=False),
        },
        group="report",
        queue="short",
        version=2,
        format=2,
    ),
    "compare": Step(
        "result",
        _science("compare:compare"),
        o.CompareOptions,
        {"reports": Slot(("report",), many=True)},
        version=2,
        tolerant=True,
    ),
}
