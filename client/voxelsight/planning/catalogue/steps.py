"""Every step that a job can run, and running one."""

from typing import Any

from voxelsight.planning.catalogue import resolve
from voxelsight.planning.catalogue.data_steps import DATA_STEPS
from voxelsight.planning.catalogue.model_steps import MODEL_STEPS
from voxelsight.planning.catalogue.result_steps import RESULT_STEPS
from voxelsight.planning.catalogue.step import Step
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.steps import StepContext
from voxelsight.schemas.summaries import StepSummary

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


def run_step(step: Step, context: StepContext[Any]) -> StepSummary:
    """Do its work. The summary is stamped with the format of what was written."""
    summary: StepSummary = resolve(step.function)(context)
    return summary.model_copy(update={"format": step.format})
