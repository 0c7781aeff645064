"""The steps that take in files, or simulate data."""

from voxelsight.planning.catalogue.step import Slot, Step
from voxelsight.schemas import data_options as o
from voxelsight.schemas.estimate_options import EstimateOptions
from voxelsight.schemas.model_export import ManifestSummary
from voxelsight.schemas.options import Options
from voxelsight.schemas.summaries.data import DatasetSummary, EstimateSummary, ImageSetSummary

FILES = Slot(("file",), many=True)
SOME_FILES = Slot(("file",), required=False, many=True)
MASK = Slot(("file",), required=False)

DATA_STEPS = {
    "import-dataset": Step(
        "dataset",
        "voxelsight_data.steps:import_dataset",
        o.ImportOptions,
        {
            "files": FILES,
            "images": SOME_FILES,
            "trials": SOME_FILES,
            "mask": MASK,
            "rois": SOME_FILES,
        },
        DatasetSummary,
        queue="short",
        version=3,
        format=2,
    ),
    "estimate-responses": Step(
        "estimate",
        "voxelsight_data.timeseries.step:estimate",
        EstimateOptions,
        {"files": FILES, "trials": SOME_FILES, "confounds": SOME_FILES, "mask": MASK},
        EstimateSummary,
        queue="short",
    ),
    "import-estimate": Step(
        "dataset",
        "voxelsight_data.steps:import_estimate",
        o.ImportOptions,
        {
            "estimate": Slot(("estimate-responses",)),
            "images": SOME_FILES,
            "mask": MASK,
            "rois": SOME_FILES,
        },
        DatasetSummary,
        queue="short",
        format=2,
    ),
    "import-images": Step(
        "image-set",
        "voxelsight_data.steps:import_images",
        o.ImageSetOptions,
        {"files": FILES},
        ImageSetSummary,
        queue="short",
        version=2,
    ),
    "import-model": Step(
        "model",
        "voxelsight_data.io.model_import:import_model",
        Options,
        {"file": Slot(("file",))},
        ManifestSummary,
        queue="short",
        stands_for_export=True,
    ),
    "draw-images": Step(
        "image-set",
        "voxelsight_data.steps:draw_images",
        o.DrawOptions,
        summary=ImageSetSummary,
        queue="short",
    ),
    "simulate": Step(
        "dataset",
        "voxelsight_data.steps:simulate_subject",
        o.SimulateOptions,
        {"images": Slot(("image-set",), required=False)},
        DatasetSummary,
        queue="short",
        version=2,
    ),
}
