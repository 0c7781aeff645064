"""The steps that fit models."""

from voxelsight.planning.catalogue.step import DATASET, SharedByImages, Slot, Step
from voxelsight.schemas import options as o
from voxelsight.schemas.summaries import models as s

IMAGE_SETS = Slot(("image-set",), required=False, many=True)
GENERATOR = Slot(("train-generator",), kept=True)
ENCODER = Slot(("fit-encoder",), kept=True)

MODEL_STEPS = {
    "fit-ridge": Step(
        "model",
        ("voxelsight_models.steps.ridge:fit"),
        o.PictureOptions,
        {"dataset": DATASET},
        s.FitSummary,
        group="ridge",
        method="ridge",
        reconstructor="PixelRidge",
        version=2,
        format=2,
    ),
    "train-generator": Step(
        "model",
        ("voxelsight_models.steps.generator:train_generator"),
        o.GeneratorOptions,
        {"dataset": Slot(("dataset",), required=False, many=True), "images": IMAGE_SETS},
        s.GeneratorSummary,
        group="generator",
        sharing=SharedByImages(slot="images", limit="extra_images"),
        version=2,
        format=2,
    ),
    "train-decoder": Step(
        "model",
        ("voxelsight_models.steps.decoder:train_decoder"),
        o.DecoderOptions,
        {"dataset": DATASET, "generator": GENERATOR},
        s.DecoderSummary,
        group="decoder",
        method="hsgan",
        reconstructor="HsGan",
        version=2,
        format=2,
    ),
    "fit-encoder": Step(
        "model",
        ("voxelsight_models.steps.encoder:fit"),
        o.EncoderOptions,
        {"dataset": DATASET},
        s.EncoderSummary,
        group="encoder",
        version=2,
        format=2,
    ),
    "fit-categories": Step(
        "model",
        ("voxelsight_models.steps.categories:fit"),
        o.CategoryOptions,
        {"dataset": DATASET},
        s.CategorySummary,
        group="categories",
        version=2,
        format=2,
    ),
    "build-bank": Step(
        "model",
        ("voxelsight_models.steps.bank:build"),
        o.BankOptions,
        {
            "dataset": DATASET,
            "encoder": ENCODER,
            "images": Slot(("image-set",), required=False, many=True, kept=True),
            "generator": Slot(("train-generator",), required=False, kept=True),
        },
        s.BankSummary,
        group="bank",
        version=2,
    ),
    "make-ranker": Step(
        "model",
        ("voxelsight_models.steps.ranker:make"),
        o.RankerOptions,
        {
            "banks": Slot(("build-bank",), many=True, kept=True),
            "categories": Slot(("fit-categories",), required=False, kept=True),
        },
        s.RankerSummary,
        group="ranker",
        method="bvrm",
        reconstructor="Ranker",
    ),
    "make-hybrid": Step(
        "model",
        ("voxelsight_models.steps.hybrid:make"),
        o.HybridOptions,
        {
            "dataset": DATASET,
            "decoder": Slot(("train-decoder",), kept=True),
            "encoder": ENCODER,
            "images": IMAGE_SETS,
        },
        s.HybridSummary,
        group="hybrid",
        method="hybrid",
        reconstructor="Hybrid",
        version=2,
    ),
}
