"""From what a client asks for to a plan with complete options."""

from dataclasses import replace

from sqlalchemy.orm import Session

from voxelsight.planning.catalogue.steps import step_of
from voxelsight.planning.experiments import Experiment, Plan, plan_experiment
from voxelsight.planning.presets import resolve_options, validate
from voxelsight.planning.studies import check_size, plan_study
from voxelsight.schemas.resources import ExperimentRequest, JobRequest, Preset, Recipe, StudyRequest
from voxelsight_store.db.lookup import find
from voxelsight_store.db.tables import Job
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs import default_preset
from voxelsight_store.jobs.drafts import trials_of
from voxelsight_store.store import Store

AnyRequest = JobRequest | ExperimentRequest | StudyRequest


def needs_default_preset(request: AnyRequest) -> bool:
    """Whether its options depend on a preset that it does not name."""
    has_presets = not isinstance(request, JobRequest) or step_of(request.kind).group is not None
    return has_presets and request.preset is None


def _preset(store: Store, request: AnyRequest) -> Preset:
    return request.preset or default_preset.choose(store).preset


def _finished(session: Session, project: str, ref: str, makes: str) -> Job:
    job = find(session, Job, project, ref, Job.makes == makes, what=makes)
    if job.state != "succeeded":
        raise Refusal(409, f"The {makes} {job.id} is not ready: its job is {job.state}.")
    return job


def _experiment(
    store: Store, project: str, recipe: Recipe, preset: Preset, dataset: str, seed: int
) -> Experiment:
    options = resolve_options(preset, recipe.options, recipe.methods)
    with store.sessions() as session:
        job = _finished(session, project, dataset, "dataset")
        image_sets = [_finished(session, project, ref, "image-set").id for ref in recipe.image_sets]
    return Experiment(job.id, trials_of(store, job), image_sets, recipe.generator, options, seed)


def plan_request(store: Store, project: str, request: AnyRequest) -> Plan:
    """The plan of its last step, with every option checked and filled in."""
    if isinstance(request, ExperimentRequest):
        preset = _preset(store, request)
        experiment = _experiment(store, project, request, preset, request.dataset, request.seed)
        return replace(plan_experiment(experiment, request.methods), name=request.name)
    if isinstance(request, StudyRequest):
        check_size(request)
        preset = _preset(store, request)
        subjects = {
            label: _experiment(store, project, request, preset, ref, 0)
            for label, ref in request.subjects.items()
        }
        return plan_study(request, subjects, preset)
    step = step_of(request.kind)
    if step.group:
        overrides = {f"{step.group}.{name}": value for name, value in request.options.items()}
        options = resolve_options(_preset(store, request), overrides)[step.group]
    else:
        options = validate(step.options, request.options)
    inputs = {name: list[Plan | str](refs) for name, refs in request.inputs.items()}
    return Plan(request.kind, options, inputs, request.selection, request.seed, request.name)
