"""The metrics that a report can be asked for. Each module has a `FAMILY` of them."""

METRICS = {
    "lpips": "voxelsight_models.metrics.lpips",
    "alexnet": "voxelsight_models.metrics.alexnet",
    "inception": "voxelsight_models.metrics.inception",
    "clip": "voxelsight_models.metrics.clip",
    "efficientnet": "voxelsight_models.metrics.efficientnet",
    "swav": "voxelsight_models.metrics.swav",
}
