"""A run's real settings in words, and where they depart from the papers."""

from voxelsight.schemas.report.experiment import Report
from voxelsight.schemas.report.findings import WITHIN_CATEGORY
from voxelsight.schemas.selection import SEEN
from voxelsight.schemas.summaries.models import FitSummary
from voxelsight.schemas.summaries.results import StepRecord, summaries_of
from voxelsight.schemas.wording import counted
from voxelsight_models.report.wording import Description, describe_step


def _described(step: StepRecord) -> Description:
    return describe_step(step.kind, step.options, step.summary)


def _data(report: Report) -> list[str]:
    """What there was, and what was trained on."""
    data, conditions = report.dataset, report.trained_on_conditions
    sentences = [
        f"{'A simulated subject gave' if data.simulated else 'The data held'} "
        f"{data.trials:,} trials of {data.stimuli:,} stimuli over {data.voxels:,} voxels."
    ]
    if data.quality:
        runs = counted(len(data.quality.runs), "preprocessed run")
        sentences.append(
            f"Single-trial responses were estimated from {runs}, with a response shape and a "
            "shrinkage for each voxel, and without the stimuli's identities or the split."
        )
    if data.session_scaled:
        sentences.append("Each voxel was z-scored within each session.")
    elif data.sessions and data.sessions_corrected:
        sentences.append(
            "Sessions were corrected for offset and gain: those of training from the training "
            "trials alone, and any other from its own responses, without its images."
        )
    trained = next(iter(summaries_of(report.steps, FitSummary)), None)
    if trained:
        sentences.append(
            f"Models were fitted on {trained.train_trials:,} training and "
            f"{trained.validation_trials:,} validation trials, with voxels scaled by the "
            "training trials alone."
        )
    if conditions and {*conditions, *(t.condition for t in report.targets)} != {SEEN}:
        sentences.append(f"The training trials' conditions were: {', '.join(conditions)}.")
    if duplicates := report.training_copies_left_out:
        sentences.append(
            f"{duplicates:,} training images were left out as near copies of test images."
        )
    if trained and trained.shuffled:
        sentences.append("As a control, the training responses were shuffled.")
    return sentences


def _evaluation(report: Report) -> list[str]:
    """What was reconstructed, and how it was judged."""
    pictures, trials = len(report.targets), len(report.split.test)
    averaged = ", averaging repeats" if trials > pictures else ""
    sentences = [f"{pictures:,} pictures were reconstructed from {trials:,} test trials{averaged}."]
    if not report.metrics:
        return sentences
    if report.conditions:
        sentences.append(f"Conditions were scored apart: {', '.join(report.conditions)}.")
    within = " within categories" if WITHIN_CATEGORY in report.metrics else ""
    sentences += [
        "Two-way identification compared each picture with its own and every other test stimulus, "
        "by the correlation of DINOv2 ViT-S/14 patch tokens (block 6, 112 px).",
        "Stimuli that looked alike, or came in one shot or block, were grouped, which left "
        f"{report.independent_stimuli:,} groups of {report.test_stimuli:,} stimuli.",
        f"Intervals come from {report.resamples:,} bootstrap samples of groups (Gaffke's bound "
        "for percentages, else the symmetric bootstrap-t), and one-sided p-values from as many "
        f"permutations of groups{within}, with brightness, colour and contrast regressed out.",
    ]
    if any(control.above_chance for control in report.time_controls.values()):
        sentences.append(
            "A guess from each trial's time alone was above chance, so methods also had to beat it."
        )
    return sentences


def methods_paragraph(report: Report) -> str:
    """The data, the models and the evaluation, as a paper would state them."""
    sentences = [
        *_data(report),
        *(_described(step).sentence for step in report.steps),
        *_evaluation(report),
        f"All of this ran in Voxelsight {report.versions.voxelsight}.",
    ]
    return " ".join(dict.fromkeys(filter(None, sentences)))


def departures(steps: list[StepRecord]) -> list[str]:
    """Where the steps' settings differ from the papers that they follow, once each."""
    return list(dict.fromkeys(line for step in steps for line in _described(step).departures))
