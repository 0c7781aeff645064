"""Resolving plans: what their inputs refer to, and which of their steps are the same."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from sqlalchemy.orm import Session

from voxelsight.planning.catalogue.model_steps import METHODS
from voxelsight.planning.catalogue.step import Slot
from voxelsight.planning.catalogue.steps import MODEL_IMPORTS, step_of
from voxelsight.planning.experiments import Plan
from voxelsight.planning.keys import InputKey, KeyMaker, selection_of
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.regions import names_for
from voxelsight.schemas.selection import Selection, Trials
from voxelsight_store.db import selections
from voxelsight_store.db.lookup import find
from voxelsight_store.db.tables import File, Job
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs import damage
from voxelsight_store.store import Store


@lru_cache(16)
def _read_trials(store: Store, dataset: str) -> Trials:
    return Trials.model_validate_json(damage.read_output(store, dataset, "trials.json"))


def trials_of(store: Store, dataset: Job) -> Trials:
    """From a finished dataset's files. The last few are remembered."""
    return _read_trials(store, dataset.id)


def kind_of(job: Job) -> str:
    """The step that made it, which for an imported model ran elsewhere."""
    return str(job.summary["kind"]) if job.kind in MODEL_IMPORTS and job.summary else job.kind


def _makes(slot: Slot) -> set[str]:
    plain = {"dataset": "dataset", "image-set": "image-set", "method": "model"}
    return {plain.get(kind) or step_of(kind).makes for kind in slot.accepts}


@dataclass(frozen=True, eq=False)
class Draft:
    """A step that may or may not have a job yet."""

    plan: Plan
    key: str
    options: dict[str, Any]
    selection: dict[str, Any]  # packed
    inputs: dict[str, list["Draft | Job | File"]]

    @property
    def sources(self) -> Iterator["Draft | Job | File"]:
        return (source for sources in self.inputs.values() for source in sources)

    @property
    def name(self) -> str:
        """The user's, or else its first file's, its method's, its group's or its kind."""
        step = step_of(self.plan.kind)
        file = next((source.name for source in self.sources if isinstance(source, File)), None)
        return self.plan.name or file or step.method or step.group or self.plan.kind


DraftInput = Draft | Job | File  # a step to come, or what is stored already
Inputs = dict[str, list[DraftInput]]


def with_sources(wanted: Iterable[DraftInput]) -> list[Draft]:
    """The drafts among those and every step before them, each after its inputs."""
    found: dict[Draft, None] = {}

    def visit(sources: Iterable[DraftInput]) -> None:
        for source in sources:
            if isinstance(source, Draft) and source not in found:
                visit(source.sources)
                found[source] = None

    visit(wanted)
    return list(found)


class Resolver:
    """Turns one request's plans into drafts. It only reads.

    A study repeats the same references, selections and steps thousands of times, so it remembers
    each. Selections are known by their identity, which the plans keep alive.
    """

    def __init__(self, store: Store, session: Session, project: str) -> None:
        self.store, self.session, self.project = store, session, project
        self._by_plan: dict[Plan, Draft] = {}
        self._by_key: dict[str, Draft] = {}
        self._stored: dict[tuple[str, Slot], DraftInput] = {}
        self._packed_selections: dict[int, dict[str, Any]] = {}
        self._keys = KeyMaker(partial(_read_trials, store))

    def _input(self, source: Plan | str, name: str, slot: Slot) -> DraftInput:
        if isinstance(source, Plan):
            return self.draft(source)
        if (source, slot) not in self._stored:
            found: DraftInput = self._find(source, name, slot)
            if isinstance(found, Job) and found.damage:  # so it is made anew
                found = self.draft(damage.plan_again(found))
            self._stored[source, slot] = found
        return self._stored[source, slot]

    def _find(self, source: str, name: str, slot: Slot) -> Job | File:
        if slot.accepts == ("file",):
            return find(self.session, File, self.project, source)
        job = find(
            self.session,
            Job,
            self.project,
            source,
            Job.makes.in_(_makes(slot)),
            what=" or ".join(sorted(_makes(slot))),
        )
        if job.state in ("failed", "cancelled"):
            raise Refusal(409, f"The input {job.id} ({job.kind}) has {job.state}. Submit it again.")
        if job.kind in MODEL_IMPORTS and job.state != "succeeded":
            raise Refusal(
                409, f"What kind of model {job.id} is shows once it is imported. Wait for that."
            )
        kind = kind_of(job)
        if not {job.makes, kind, step_of(kind).method and "method"} & set(slot.accepts):
            wanted = METHODS.values() if slot.accepts == ("method",) else slot.accepts
            raise InputError(
                f"The input `{name}` must come from {' or '.join(wanted)}, but {job.id} comes "
                f"from {kind}."
            )
        return job

    def _inputs(self, plan: Plan) -> Inputs:
        slots = step_of(plan.kind).inputs
        for name in plan.inputs.keys() - slots.keys():
            raise InputError(
                f"{plan.kind} has no input `{name}`. It takes: {', '.join(slots) or 'none'}."
            )
        found = {}
        for name, slot in slots.items():
            sources = plan.inputs.get(name, [])
            if (slot.required and not sources) or (len(sources) > 1 and not slot.many):
                raise InputError(
                    f"{plan.kind} takes {'one or more' if slot.many else 'one'} `{name}`, not "
                    f"{len(sources)}."
                )
            if sources:
                found[name] = [self._input(source, name, slot) for source in sources]
        return found

    def _packed(self, selection: Selection) -> dict[str, Any]:
        if id(selection) not in self._packed_selections:
            self._packed_selections[id(selection)] = selections.pack(self._keys.dump(selection))
        return self._packed_selections[id(selection)]

    def _key(self, plan: Plan, options: dict[str, Any], inputs: Inputs) -> str:
        input_keys: dict[str, list[InputKey]] = {
            name: [(row.name, row.sha256) if isinstance(row, File) else row.key for row in rows]
            for name, rows in inputs.items()
        }
        made_datasets = [
            row.id
            for row in inputs.get("dataset", [])
            if isinstance(row, Job) and row.state == "succeeded"
        ]
        return self._keys.key(plan, options, input_keys, made_datasets)

    def draft(self, plan: Plan) -> Draft:
        """The plan with its inputs looked up and checked. Equal steps get the same draft."""
        if plan not in self._by_plan:
            inputs, options = self._inputs(plan), plan.options.model_dump()
            key = self._key(plan, options, inputs)
            if key not in self._by_key:
                selection = selection_of(plan)
                _check_regions(selection, inputs)
                self._by_key[key] = Draft(plan, key, options, self._packed(selection), inputs)
            self._by_plan[plan] = self._by_key[key]
        return self._by_plan[plan]


def _check_regions(selection: Selection, inputs: Inputs) -> None:
    """A dataset that is still being made has no regions yet, so then its step finds out."""
    for region in selection.regions:
        for dataset in inputs["dataset"]:
            if isinstance(dataset, Job) and dataset.summary:
                try:
                    names_for(region, dataset.summary["rois"])
                except InputError as error:
                    raise InputError(f"{dataset.name} ({dataset.id}): {error}") from error


def resolve(store: Store, project: str, plan: Plan) -> Draft:
    """The plan's draft, and through its inputs those of every step before it."""
    with store.sessions() as session:
        return Resolver(store, session, project).draft(plan)
