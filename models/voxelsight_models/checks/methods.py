"""Every method from start to report, on a small simulated subject."""

import json
import time

from voxelsight.planning.plan_runner import PlanRunner
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.fallbacks import Disagreement

SUBJECT = {"train_stimuli": 300, "test_stimuli": 32, "voxels": 350, "signal": 0.8, "size": 32}
OPTIONS = {
    "size": 32,
    "input_size": 32,
    "generator.latent": 32,
    "generator.width": 16,
    "generator.steps": 150,
    "decoder.hidden": 128,
    "decoder.steps": 100,
    "categories.epochs": 5,
    "hybrid.steps": 10,
    "inversion.steps": 10,
    "report.resamples": 200,
}
LEAST_TWO_WAY = 0.7  # chance is a half, with a standard error of 0.05 over these stimuli


def check_method(method: str, runner: PlanRunner, compute: Compute) -> str:
    """Methods that share a `runner` share their steps, so a later one's time leaves those out."""
    start = time.perf_counter()
    subject = runner.step("simulate", SUBJECT)
    extra = runner.step("draw-images", {"count": 500, "size": 32})
    made = runner.experiment(subject, [extra], [method], OPTIONS, "quick")
    report = json.loads((made.path / "report.json").read_text())
    score = report["methods"][method]["metrics"]["judged_two_way"]["mean"]
    if not score >= LEAST_TWO_WAY:
        raise Disagreement(f"judged two-way is {score:.0%}, and should be {LEAST_TWO_WAY:.0%}")
    return f"judged two-way {score:.0%} on a simulated subject; {time.perf_counter() - start:.0f} s"
