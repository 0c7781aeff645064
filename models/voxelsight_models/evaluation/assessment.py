"""From pictures to scores, intervals and verdicts. A report and `evaluate` both come here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from voxelsight.planning.catalogue import resolve
from voxelsight.planning.catalogue.metrics import METRICS
from voxelsight.schemas.options import ReportOptions
from voxelsight.schemas.report.findings import (
    HEADLINE,
    CandidateScores,
    ConditionFindings,
    Estimates,
    MethodFindings,
    SharedFindings,
    TimeControlScore,
)
from voxelsight.schemas.selection import Trials
from voxelsight.schemas.steps import Monitor
from voxelsight_data.dataset import Array
from voxelsight_models.evaluation.controls import (
    MEAN_IMAGE,
    RIDGE,
    Baselines,
    Control,
    Label,
    MethodPictures,
    Own,
    picture_sets,
)
from voxelsight_models.evaluation.design import ExperimentDesign
from voxelsight_models.evaluation.identification import two_way
from voxelsight_models.evaluation.intervals import lies_above
from voxelsight_models.evaluation.metrics import Family, judge, pixels
from voxelsight_models.evaluation.protocol import Protocol, Values
from voxelsight_models.evaluation.rivalry import compare_with
from voxelsight_models.evaluation.scoring import Pairing, PictureSet, likeness_to, score
from voxelsight_models.evaluation.verdict import Judged, VerdictTests
from voxelsight_models.pretrained import weights
from voxelsight_models.training.compute import Compute

CANDIDATE_METRICS = ("mse", "ssim")  # those that GAN-BVRM's paper gives


@dataclass(frozen=True)
class Assessment:
    """The findings on the targets of one condition, and the values that they rest on."""

    findings: ConditionFindings
    per_image: dict[str, Values]  # by method
    groups: Array  # (targets,); targets of different groups are independent


@dataclass(frozen=True)
class Assessor:
    """Judges pictures of an experiment's test trials."""

    trials: Trials
    images: Array  # (stimuli, size, size, 3) uint8, which `trials.stimulus` points into
    train: list[int]  # the training trials
    options: ReportOptions
    seed: int  # of the shuffled control
    compute: Compute  # in fp32, so that a score does not depend on its batch
    monitor: Monitor

    def assess(
        self, targets: list[list[int]], methods: Mapping[str, MethodPictures], baselines: Baselines
    ) -> Assessment:
        """`targets` lists each picture's trials. All have one condition, and known stimuli."""
        self.monitor.progress(0, "looking for stimuli that depend on each other")
        liken = partial(likeness_to, compute=self.compute)
        design = ExperimentDesign.of(self.trials, self.images, self.train, targets, liken)
        stimuli = self.images[design.stimuli]
        # The smallest, so that a method with larger pictures changes no other's scores.
        resolution = min(method.pictures.shape[1] for method in methods.values())
        pixel_family = pixels.family(resolution, stimuli.shape[1])
        requested, unavailable = _requested_families(self.options.metrics)
        protocol = Protocol(design, [judge.FAMILY, pixel_family, *requested], self.options)

        sets = picture_sets(methods, baselines, design, self.seed)
        scores = score(sets, stimuli, protocol.families, self.compute, self.monitor)
        values = {label: protocol.per_image(found) for label, found in scores.items()}

        tests = VerdictTests(design, self.options.resamples)
        found: dict[str, MethodFindings] = {}
        for name, method in methods.items():
            self.monitor.progress(len(found) / len(methods), "testing against the controls")
            judged = self._judged(method.pictures, scores[Own(name)][HEADLINE])
            found[name] = _method_findings(name, method, judged, values, protocol, tests)
            if method.candidates is not None:
                found[name].candidates = self._candidate_scores(
                    method.candidates, stimuli, pixel_family, protocol
                )
        findings = ConditionFindings(
            metrics=protocol.metrics,
            unavailable=unavailable,
            floors=_baseline_scores(values, protocol),
            time_controls=_time_control_scores(protocol, tests),
            test_stimuli=len(stimuli),
            independent_stimuli=int(design.groups.max() + 1),
            methods=found,
        )
        per_image = {name: values[Own(name)] for name in methods}
        return Assessment(findings, per_image, design.groups[design.truth])

    def _judged(self, pictures: Array, similarity: Array) -> Judged:
        liken = cache(lambda: likeness_to(pictures, self.compute))  # most designs never ask
        return Judged(similarity, lambda rows: liken()(self.images[rows]).T)

    def _candidate_scores(
        self, candidates: Array, stimuli: Array, pixel_family: Family, protocol: Protocol
    ) -> CandidateScores:
        """Of `candidates` (targets, kept, size, size, 3), best first."""
        kept, flat = candidates.shape[1], candidates.reshape(-1, *candidates.shape[2:])
        pairing = Pairing(np.arange(len(flat)), protocol.design.truth.repeat(kept))
        metrics = [metric for metric in pixel_family.metrics if metric.name in CANDIDATE_METRICS]
        sets = [PictureSet(flat, {"candidates": pairing})]
        families = [replace(pixel_family, metrics=metrics)]
        scores = score(sets, stimuli, families, self.compute, self.monitor)["candidates"]
        values = {name: found.reshape(-1, kept) for name, found in scores.items()}
        return CandidateScores(
            kept=kept,
            best=protocol.means({name: found[:, 0] for name, found in values.items()}),
            all=protocol.means({name: found.mean(1) for name, found in values.items()}),
        )


def _requested_families(names: list[str]) -> tuple[list[Family], dict[str, str]]:
    """The families whose weights can be had, and why each of the others cannot."""
    families, unavailable = [], {}
    for name in dict.fromkeys(names):
        family: Family = resolve(f"{METRICS[name]}:FAMILY")
        try:
            weights.require([family.network] if family.network else [])
            families.append(family)
        except weights.MissingWeights as error:
            unavailable[name] = str(error)
    return families, unavailable


def _method_findings(
    name: str,
    method: MethodPictures,
    judged: Judged,
    values: Mapping[Label, Values],
    protocol: Protocol,
    tests: VerdictTests,
) -> MethodFindings:
    """Its verdict and scores, its controls', and how it stands beside ridge and the others."""
    own, controls, against = values[Own(name)], {}, {}
    for label, theirs in values.items():
        if isinstance(label, Control) and label.method == name:
            controls[label.name] = protocol.means(theirs)
        elif isinstance(label, Own) and label.method != name:
            against[label.method] = protocol.difference(HEADLINE, own, theirs)
    against_ridge = None
    if RIDGE in values and not method.is_ridge:
        against_ridge = compare_with("ridge", own, values[RIDGE], protocol)
    flattering = [family for family in protocol.families if family.network in method.networks]
    return MethodFindings(
        **dict(tests.decide(judged, method.seen_in_training)),
        metrics=protocol.means(own),
        controls=controls,
        also_used_in_training=[metric.name for family in flattering for metric in family.metrics],
        against=against,
        against_ridge=against_ridge,
    )


def _baseline_scores(values: Mapping[Label, Values], protocol: Protocol) -> dict[str, Estimates]:
    scored = [baseline for baseline in (MEAN_IMAGE, RIDGE) if baseline in values]
    return {baseline.name: protocol.means(values[baseline]) for baseline in scored}


def _time_control_scores(protocol: Protocol, tests: VerdictTests) -> dict[str, TimeControlScore]:
    design, found = protocol.design, {}
    for name, control in design.time_controls.items():
        means = protocol.means({HEADLINE: two_way(control.similarity, design.truth)})
        found[name] = TimeControlScore(
            judged_two_way=means[HEADLINE], above_chance=name in tests.any_match.telling
        )
    return found


def inflation_warnings(seen_in_training: int, findings: Iterable[SharedFindings]) -> list[str]:
    """On what raises scores without any reconstruction: leaked stimuli, and the time of trials."""
    warnings = []
    if seen_in_training:
        warnings.append(
            f"{seen_in_training:,} of the test stimuli were also training stimuli, which inflates "
            "every score."
        )
    controls = [control for found in findings for control in found.time_controls.values()]
    if any(found.above_chance and lies_above(found.judged_two_way, 0.5) for found in controls):
        warnings.append(
            "The time of a test trial says something of its image, so slow noise alone can score "
            "above chance here. Verdicts allow for that, and scores do not."
        )
    return warnings
