"""The metrics that a report can be asked for. Each module has a `FAMILY` of them."""

METRICS = {
    "lpips": "voxelsight_models.evaluation.metrics.lpips",
    "alexnet": "voxelsight_models.evaluation.metrics.alexnet",
    "inception": "voxelsight_models.evaluation.metrics.inception",
    "clip": "voxelsight_models.evaluation.metrics.clip",
    "efficientnet": "voxelsight_models.evaluation.metrics.efficientnet",
    "swav": "voxelsight_models.evaluation.metrics.swav",
}
