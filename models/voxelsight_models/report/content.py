"""Putting together an experiment's report.json, and the brief of it that its job keeps."""

import platform
from dataclasses import dataclass
from importlib.metadata import version

import torch

from voxelsight import __version__
from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.options import ReportOptions
from voxelsight.schemas.report.experiment import (
    DatasetRecord,
    MethodOutput,
    Report,
    ScoredMethod,
    SelectionRecord,
    SplitRecord,
    UnscoredMethod,
    Versions,
)
from voxelsight.schemas.report.findings import MethodFindings
from voxelsight.schemas.selection import ENCODER_STIMULI, NO_IMAGE
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries.models import FitSummary
from voxelsight.schemas.summaries.results import (
    FindingsBrief,
    ReportSummary,
    ScoredBrief,
    UnscoredBrief,
    summaries_of,
)
from voxelsight_models.evaluation.assessment import Assessor, inflation_warnings
from voxelsight_models.evaluation.controls import Baselines, mean_image
from voxelsight_models.evaluation.reliability import reliability
from voxelsight_models.image_pool import ImagePool
from voxelsight_models.report import prose
from voxelsight_models.report.conditions import Conditions, assess_conditions
from voxelsight_models.results import StoredPictures
from voxelsight_models.training.compute import Compute

SIMULATED = "This subject is simulated. These pictures say nothing about any real brain."
SHUFFLED = "This is a control: the training responses were paired with the wrong images."


@dataclass(frozen=True)
class ReportInputs:
    """What a report is on: a dataset, and each method's pictures of the same test trials."""

    pool: ImagePool  # the dataset, and its split without duplicates of test images in training
    record: DatasetRecord
    methods: list[StoredPictures]
    ridge: StoredPictures | None  # the baseline, which may also be among `methods`


def make_report(
    inputs: ReportInputs, options: ReportOptions, seed: int, compute: Compute, monitor: Monitor
) -> Report:
    """Score every method on every condition, and record how its pictures were made."""
    pool = inputs.pool
    dataset, trials, split = pool.dataset, pool.dataset.trials, pool.split
    train, train_stimuli = split.train + split.validation, pool.training_stimuli
    assessor = Assessor(trials, dataset.images, train, options, seed, compute.exact, monitor)
    ridge_pictures = inputs.ridge.pictures if inputs.ridge else None
    baselines = Baselines(mean_image(dataset.images, train_stimuli), ridge_pictures)
    conditions = assess_conditions(assessor, inputs.methods, baselines, inputs.ridge)

    first, targets = conditions.first(), conditions.targets
    test_hashes = {trials.hashes[t.stimulus] for t in targets if t.stimulus != NO_IMAGE}
    methods = {made.method: _method(made, conditions, test_hashes) for made in inputs.methods}
    test = trials.trials_of(sorted(row for target in targets for row in target.rows))
    steps = list({step.key: step for m in inputs.methods for step in m.summary.steps}.values())
    report = Report(
        **dict(first) | {"methods": methods},
        format=STEPS["report"].format,
        warnings=_warnings(inputs, conditions),
        conditions=conditions.findings if len(conditions.findings) > 1 else {},
        targets=targets,
        dataset=inputs.record,
        selection=SelectionRecord.model_validate(pool.selection, from_attributes=True),
        split=SplitRecord(
            train=trials.rows_of(split.train),
            validation=trials.rows_of(split.validation),
            test=trials.rows_of(test),
        ),
        trained_on_conditions=sorted(set(map(trials.condition_of, train))),
        test_copies_left_out=max(method.test_copies_left_out for method in methods.values()),
        training_copies_left_out=len(pool.selected["train"]) - len(train_stimuli),
        reliability=reliability(dataset, test) or reliability(dataset, split.train),
        steps=steps,
        seed=seed,
        resamples=options.resamples,
        versions=_versions(compute),
        departures=prose.departures(steps),
        methods_paragraph="",
    )
    report.methods_paragraph = prose.methods_paragraph(report)  # it is written from all the rest
    return report


def _method(
    made: StoredPictures, conditions: Conditions, test_hashes: set[str]
) -> ScoredMethod | UnscoredMethod:
    """A method's entry. Each of its steps left out the same duplicates, so they count once."""
    left_out = [getattr(step.summary, "copies_left_out", []) for step in made.summary.steps]
    of_any = max(map(len, left_out), default=0)
    of_tests = max((sum(own in test_hashes for own in hashes) for hashes in left_out), default=0)
    skipped = sum(target.copies_skipped or 0 for target in made.targets)
    output = MethodOutput(
        model=made.summary.model,
        targets=made.targets,
        copies_left_out=skipped + of_any,
        test_copies_left_out=skipped + of_tests,
    )
    if findings := conditions.first().methods.get(made.method):
        per_image = conditions.per_image(made.method)
        return ScoredMethod(**dict(output), **dict(findings), per_image=per_image)
    return UnscoredMethod(**dict(output))


def _warnings(inputs: ReportInputs, conditions: Conditions) -> list[str]:
    found = [SIMULATED] if inputs.record.simulated else []
    steps = [step for made in inputs.methods for step in made.summary.steps]
    if any(fit.shuffled for fit in summaries_of(steps, FitSummary)):
        found.append(SHUFFLED)
    seen = max(made.summary.seen_in_training for made in inputs.methods)
    found += inflation_warnings(seen, conditions.findings.values())
    if 0 < (trained := len(inputs.pool.training_stimuli)) < ENCODER_STIMULI:
        found.append(
            f"With {trained} training stimuli, bvrm, hybrid and inversion run only on request: "
            f"their encoder needs about {ENCODER_STIMULI}."
        )
    return found + inputs.record.warnings


def _versions(compute: Compute) -> Versions:
    return Versions(
        voxelsight=__version__,
        python=platform.python_version(),
        torch=version("torch"),
        timm=version("timm"),
        numpy=version("numpy"),
        device=torch.cuda.get_device_name() if compute.cuda else "CPU",
        precision=str(compute.dtype),
    )


def _brief(findings: MethodFindings) -> FindingsBrief:
    return FindingsBrief(
        verdict=findings.verdict,
        reason=findings.reason,
        p_value=findings.p_value,
        metrics=findings.metrics,
        against_ridge=findings.against_ridge.sentence if findings.against_ridge else None,
    )


def summarise(report: Report) -> ReportSummary:
    """What a terminal shows of a report."""
    methods: dict[str, ScoredBrief | UnscoredBrief] = {}
    for name, method in report.methods.items():
        output = UnscoredBrief(model=method.model, test_copies_left_out=method.test_copies_left_out)
        if isinstance(method, ScoredMethod):
            methods[name] = ScoredBrief(**dict(output), **dict(_brief(method)))
        else:
            methods[name] = output
    conditions = {
        condition: {name: _brief(found) for name, found in findings.methods.items()}
        for condition, findings in report.conditions.items()
    }
    return ReportSummary(
        warnings=report.warnings,
        test_copies_left_out=report.test_copies_left_out,
        methods=methods,
        conditions=conditions,
    )
