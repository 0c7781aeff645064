"""A run's real settings in words, and where they depart from the papers."""

from typing import Any

from voxelsight.catalogue.steps import STEPS
from voxelsight.schemas.work import Summary
from voxelsight_models.report.wording import Description


def _described(step: Summary) -> Description:
    entry = STEPS[step["kind"]]
    found: Description = entry.code("describe")(entry.options(**step["options"]), step["summary"])
    return found


def methods_paragraph(report: dict[str, Any]) -> str:
    data, split = report["dataset"], report["split"]
    first = (
        f"{'A simulated subject gave' if data['simulated'] else 'The data held'} "
        f"{data['trials']:,} trials of {data['stimuli']:,} stimuli over {data['voxels']:,} voxels."
    )
    trained = next((s["summary"] for s in report["steps"] if "train_trials" in s["summary"]), None)
    sentences = [
        first,
        "Each voxel was z-scored within each session." * data["session_scaled"],
        f"Models were fitted on {trained['train_trials']:,} training and "
        f"{trained['validation_trials']:,} validation trials, with voxels scaled by the training "
        "trials alone."
        if trained
        else "",
        f"{report['training_copies_left_out']:,} training images were left out as near copies of "
        "test images." * bool(report["training_copies_left_out"]),
        "As a control, the training responses were shuffled."
        * bool(trained and trained["shuffled"]),
        *(_described(step).sentence for step in report["steps"]),
        f"{len(report['targets']):,} pictures were reconstructed from {len(split['test']):,} test "
        f"trials{', averaging repeats' * (len(split['test']) > len(report['targets']))}.",
    ]
    if report["metrics"]:
        sentences.append(
            "Two-way identification compared each picture with its own and every other test "
            "stimulus, by the correlation of DINOv2 ViT-S/14 patch tokens "
            f"(block 6, 112 px). Intervals come from {report['resamples']:,} bootstrap samples of "
            "stimuli, and p-values from as many "
            f"permutations{' within runs' * report['permuted_within_runs']}."
        )
    sentences.append(f"All of this ran in Voxelsight {report['versions']['voxelsight']}.")
    return " ".join(dict.fromkeys(filter(None, sentences)))


def departures(steps: list[Summary]) -> list[str]:
    return list(dict.fromkeys(line for step in steps for line in _described(step).departures))
