"""Expanding a study into experiments: subjects x conditions x seeds x folds."""

import math
from dataclasses import replace
from itertools import product
from typing import Any

from voxelsight.planning.experiments import Experiment, Plan, plan_experiment
from voxelsight.planning.presets import flatten, resolve_options
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import Cell, CompareOptions
from voxelsight.schemas.resources import Folds, Preset, StudyRequest
from voxelsight.schemas.selection import NO_IMAGE, Trials, scrambled

MAX_EXPERIMENTS = 1000
COUNTLESS = 10**12


def fold_selections(trials: Trials, folds: Folds | None) -> list[dict[str, list[int]]]:
    """Training and test trials for each fold. Repeats of a test stimulus never train."""
    if folds is None:
        return [{}]
    unit = "scene" if folds.by == "stimulus" and trials.scenes else folds.by
    if folds.by == "stimulus":  # the frames of one scene are nearly repeats of each other
        labels = [str(trials.scenes[s] if trials.scenes else s) for s in trials.stimulus]
    else:
        labels = getattr(trials, folds.by)
    if labels is None:
        raise InputError(
            f"Cross-validating by {folds.by} needs a `{folds.by}` column in the trials."
        )
    rows = [
        row
        for row, s in enumerate(trials.stimulus)
        if s != NO_IMAGE and trials.split[row] != "exclude"
    ]
    groups = scrambled([labels[row] for row in rows], "folds")
    count = folds.count or len(groups)
    if not 2 <= count <= min(len(groups), MAX_EXPERIMENTS):
        raise InputError(
            f"{len(groups):,} values of {unit} cannot make {count:,} folds. Set folds.count."
        )
    selections = []
    for fold in range(count):
        held = set(groups[fold::count])
        test = [row for row in rows if labels[row] in held]
        seen = {trials.stimulus[row] for row in test}
        train = [row for row in rows if trials.stimulus[row] not in seen]
        if not train:
            raise InputError(
                f"Every stimulus appears in a held-out {folds.by}, so none is left to train on. "
                "Cross-validate by stimulus."
            )
        selections.append(
            {
                "selection.train": trials.rows_of(train),
                "selection.validation": [],
                "selection.test": trials.rows_of(test),
            }
        )
    return selections


def _typed(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def conditions(study: StudyRequest) -> dict[str, dict[str, Any]]:
    """The overrides of each combination of a variant and swept values, by its label."""
    sweep, found = flatten(study.sweep), {}
    for (variant, overrides), *values in product(
        (study.variants or {"": {}}).items(), *sweep.values()
    ):
        swept = dict(zip(sweep, values, strict=True))
        label = ", ".join(
            filter(None, [variant, *(f"{name}={_typed(value)}" for name, value in swept.items())])
        )
        found[label or "all"] = flatten(study.options) | flatten(overrides) | swept
    return found


def check_size(study: StudyRequest, folds: int = 0) -> None:
    """`folds` are those of all subjects, as far as they are known. Each has at least one."""
    per_subject = (study.folds and study.folds.count) or 1
    sizes = [len(study.variants) or 1, len(study.seeds), *map(len, study.sweep.values())]
    total = math.prod(sizes) * max(folds, per_subject * len(study.subjects))
    if total > MAX_EXPERIMENTS:
        is_exact = (not study.folds or study.folds.count) and total < COUNTLESS
        raise InputError(
            f"This study has {'' if is_exact else 'at least '}{min(total, COUNTLESS):,} "
            f"experiments. The limit is "
            f"{MAX_EXPERIMENTS:,}. Split it into several."
        )


def plan_study(study: StudyRequest, subjects: dict[str, Experiment], preset: Preset) -> Plan:
    """`subjects` holds each one's inputs; their options and seeds are filled in here."""
    folds = {}
    for label, subject in subjects.items():
        folds[label] = fold_selections(subject.trials, study.folds)
        check_size(study, sum(map(len, folds.values())))
    reports: list[Plan | str] = []
    cells = []
    for label, (condition, overrides) in product(subjects, conditions(study).items()):
        settled = [
            resolve_options(preset, overrides | fold, study.methods) for fold in folds[label]
        ]
        for seed, options in product(study.seeds, settled):
            experiment = replace(subjects[label], options=options, seed=seed)
            reports.append(plan_experiment(experiment, study.methods, first_look=False))
            cells.append(Cell(subject=label, condition=condition))
    return Plan("compare", CompareOptions(cells=cells), {"reports": reports}, name=study.name)
