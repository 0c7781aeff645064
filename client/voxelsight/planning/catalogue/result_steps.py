"""The steps that make pictures and score them."""

from voxelsight.planning.catalogue.step import DATASET, Slot, Step
from voxelsight.schemas import options as o
from voxelsight.schemas.summaries import results as s

RESULT_STEPS = {
    "reconstruct": Step(
        "result",
        "voxelsight_models.steps.reconstruct:reconstruct",
        o.ReconstructOptions,
        {"dataset": DATASET, "model": Slot(("method",))},
        s.ReconstructionSummary,
        group="reconstruct",
        preloaded=True,
        queue="short",
        version=2,
    ),
    "import-reconstructions": Step(
        "result",
        "voxelsight_models.steps.outside:import_reconstructions",
        o.OutsideOptions,
        {"dataset": DATASET, "images": Slot(("image-set",))},
        s.ReconstructionSummary,
        queue="short",
        version=2,
    ),
    "report": Step(
        "result",
        "voxelsight_models.steps.report:report",
        o.ReportOptions,
        {
            "dataset": DATASET,
            # An earlier report on the quick methods. This one waits for it, and never reads it.
            "first_look": Slot(("report",), required=False),
            "reconstructions": Slot(("reconstruct", "import-reconstructions"), many=True),
            "floor": Slot(("reconstruct",), required=False),
        },
        s.ReportSummary,
        group="report",
        concludes="experiment",
        queue="short",
        version=4,
        format=2,
    ),
    "compare": Step(
        "result",
        "voxelsight_models.steps.compare:compare",
        o.CompareOptions,
        {"reports": Slot(("report",), many=True)},
        s.ComparisonSummary,
        version=2,
        tolerant=True,
        concludes="study",
    ),
}
