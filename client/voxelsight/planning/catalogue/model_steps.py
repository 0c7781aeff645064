"""The steps that fit models."""

from voxelsight.planning.catalogue.step import DATASET, SharedByImages, Slot, Step
from voxelsight.schemas import options as o
from voxelsight.schemas.custom import CustomOptions
from voxelsight.schemas.summaries import models as s

IMAGE_SETS = Slot(("image-set",), required=False, many=True)
GENERATOR = Slot(("train-generator",), kept=True)
ENCODER = Slot(("fit-encoder",), kept=True)
CUSTOM = "fit-custom"  # the step of every method from a user's own package


FIT = "voxelsight_models.steps.fit:fit_model"

MODEL_STEPS = {
    "fit-ridge": Step(
        "model",
        FIT,
        o.PictureOptions,
        {"dataset": DATASET},
        s.FitSummary,
        model="voxelsight_models.methods.ridge:Ridge",
        group="ridge",
        method="ridge",
        quick=True,
        version=2,
        format=2,
    ),
    "train-generator": Step(
        "model",
        FIT,
        o.GeneratorOptions,
        {"dataset": Slot(("dataset",), required=False, many=True), "images": IMAGE_SETS},
        s.GeneratorSummary,
        model="voxelsight_models.methods.hsgan.generator:HsGanGenerator",
        group="generator",
        sharing=SharedByImages(slot="images", limit="extra_images"),
        version=2,
        format=2,
    ),
    "train-decoder": Step(
        "model",
        FIT,
        o.DecoderOptions,
        {"dataset": DATASET, "generator": GENERATOR},
        s.DecoderSummary,
        model="voxelsight_models.methods.hsgan.method:HsGan",
        group="decoder",
        method="hsgan",
        version=2,
        format=2,
    ),
    "fit-encoder": Step(
        "model",
        FIT,
        o.EncoderOptions,
        {"dataset": DATASET},
        s.EncoderSummary,
        model="voxelsight_models.encoding.model:EncodingModel",
        group="encoder",
        version=4,
        format=3,
    ),
    "fit-categories": Step(
        "model",
        FIT,
        o.CategoryOptions,
        {"dataset": DATASET},
        s.CategorySummary,
        model="voxelsight_models.methods.bvrm.categories:CategoryDecoder",
        group="categories",
        version=2,
        format=2,
    ),
    "build-bank": Step(
        "model",
        FIT,
        o.BankOptions,
        {
            "dataset": DATASET,
            "encoder": ENCODER,
            "images": Slot(("image-set",), required=False, many=True, kept=True),
            "generator": Slot(("train-generator",), required=False, kept=True),
        },
        s.BankSummary,
        model="voxelsight_models.methods.bvrm.bank:CandidateBank",
        group="bank",
        version=2,
    ),
    "make-ranker": Step(
        "model",
        FIT,
        o.RankerOptions,
        {
            "banks": Slot(("build-bank",), many=True, kept=True),
            "categories": Slot(("fit-categories",), required=False, kept=True),
        },
        s.RankerSummary,
        model="voxelsight_models.methods.bvrm.method:GanBvrm",
        group="ranker",
        method="bvrm",
    ),
    "make-hybrid": Step(
        "model",
        FIT,
        o.HybridOptions,
        {
            "dataset": DATASET,
            "decoder": Slot(("train-decoder",), kept=True),
            "encoder": ENCODER,
            "images": IMAGE_SETS,
        },
        s.HybridSummary,
        model="voxelsight_models.methods.hybrid.method:Hybrid",
        group="hybrid",
        method="hybrid",
        version=3,
        format=2,
    ),
    "fit-inversion": Step(
        "model",
        FIT,
        o.InversionOptions,
        {"dataset": DATASET, "encoder": ENCODER},
        s.InversionSummary,
        model="voxelsight_models.methods.inversion:Inversion",
        group="inversion",
        method="inversion",
        quick=True,
    ),
    CUSTOM: Step(
        "model",
        FIT,
        CustomOptions,
        {"dataset": DATASET, "images": IMAGE_SETS},
        s.CustomSummary,
        model="voxelsight_models.methods.custom:CustomMethod",
        method="custom",
    ),
}
METHODS = {
    step.method: kind for kind, step in MODEL_STEPS.items() if step.method and kind != CUSTOM
}
