"""Every step that a job can run, and running one."""

from typing import Any

from pydantic import BaseModel

from voxelsight.planning.catalogue import resolve
from voxelsight.planning.catalogue.data_steps import DATA_STEPS
from voxelsight.planning.catalogue.model_steps import MODEL_STEPS
from voxelsight.planning.catalogue.result_steps import RESULT_STEPS
from voxelsight.planning.catalogue.step import Step
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.steps import Artifact, StepContext, Summary

STEPS = DATA_STEPS | MODEL_STEPS | RESULT_STEPS
# The kinds of step that have each rule.
MODEL_IMPORTS = [kind for kind, step in STEPS.items() if step.stands_for_export]
SHARING = {kind: step.sharing for kind, step in STEPS.items() if step.sharing}
CONCLUSIONS = [kind for kind, step in STEPS.items() if step.concludes]
STUDIES = [kind for kind, step in STEPS.items() if step.concludes == "study"]


def step_of(kind: str) -> Step:
    """The catalogue's entry, for a kind that a user may have typed."""
    if kind not in STEPS:
        raise InputError(f"There is no step called {kind}. Choose from {', '.join(STEPS)}.")
    return STEPS[kind]


def _check_format(source: Artifact) -> None:
    step = STEPS.get(source.kind)
    if source.kind != "file" and (step is None or source.summary["format"] > step.format):
        raise InputError(f"{source.id} was made by a newer Voxelsight. Upgrade to use it.")
    for parts in source.dependencies.values():
        for part in parts:
            _check_format(part)


def run_step(step: Step, context: StepContext[Any]) -> Summary:
    for sources in context.inputs.values():
        for source in sources:
            if not source.failure:
                _check_format(source)
    summary = resolve(step.function)(context)
    stored: Summary = summary.model_dump(mode="json") if isinstance(summary, BaseModel) else summary
    return stored | {"format": step.format}
