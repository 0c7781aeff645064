"""Turning plans into job rows. A step that has been done, or is being done, is not done again."""

import hashlib
import json
from functools import lru_cache
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from voxelsight.catalogue.steps import Slot, step_of
from voxelsight.methods import METHODS, Plan
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.resources import UNFINISHED, PlannedJob
from voxelsight.schemas.selection import Selection, Trials, stimuli_by_side
from voxelsight_store import states
from voxelsight_store.errors import Refusal
from voxelsight_store.lookup import find
from voxelsight_store.objects import Objects, outputs_path
from voxelsight_store.store import Store, new_id
from voxelsight_store.tables import LIVE, Edge, File, Job, Naming, now


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@lru_cache(16)
def _read_trials(objects: Objects, folder: str) -> Trials:
    return Trials.model_validate_json(objects.read(f"{folder}/trials.json"))


def trials_of(store: Store, dataset: Job) -> Trials:
    return _read_trials(store.objects, outputs_path(dataset))


def kind_of(job: Job) -> str:
    """The step that made it, which for an imported model ran elsewhere."""
    return str(job.summary["kind"]) if job.kind == "import-model" and job.summary else job.kind


def images_seen(trials: Trials, selection: Selection, extra: bool) -> list[list[str]]:
    """A generator on extra images avoids every stimulus. Without any, the split matters."""
    sides = [range(len(trials.hashes))] if extra else stimuli_by_side(trials, selection).values()
    return [sorted(trials.hashes[stimulus] for stimulus in side) for side in sides]


class Submission:
    """One request's plans, resolved against a project's rows."""

    def __init__(self, store: Store, session: Session, project: str) -> None:
        self.store, self.session, self.project = store, session, project
        self.by_plan: dict[Plan, Job] = {}
        self.by_key: dict[str, Job] = {}
        self.new: list[Job] = []

    def _input(self, source: Plan | str, name: str, slot: Slot) -> Job | File:
        if isinstance(source, Plan):
            return self.add(source)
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
        if job.kind == "import-model" and job.state != "succeeded":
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

    def _inputs(self, plan: Plan) -> dict[str, list[Job | File]]:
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

    def _key(self, plan: Plan, inputs: dict[str, list[Job | File]], selection: Selection) -> str:
        keys: dict[str, Any] = {
            name: [row.key if isinstance(row, Job) else [row.name, row.sha256] for row in rows]
            for name, rows in inputs.items()
        }
        keys["selection"] = selection.model_dump()
        datasets = [row for row in inputs.get("dataset", []) if isinstance(row, Job)]
        if plan.kind == "train-generator" and {row.state for row in datasets} == {"succeeded"}:
            # It sees a subject's images and nothing else, so subjects who saw the same share it.
            extra = "images" in inputs and plan.options.model_dump()["extra_images"] != 0
            seen = (images_seen(trials_of(self.store, row), selection, extra) for row in datasets)
            keys["dataset"] = sorted(set(map(digest, seen)))
            del keys["selection"]
        return digest(
            [plan.kind, step_of(plan.kind).version, plan.options.model_dump(), plan.seed, keys]
        )

    def add(self, plan: Plan) -> Job:
        if plan not in self.by_plan:
            inputs = self._inputs(plan)
            selection = plan.selection if "dataset" in inputs else Selection()
            key = self._key(plan, inputs, selection)
            if key not in self.by_key:
                existing = self.session.scalar(
                    select(Job).where(Job.project == self.project, Job.key == key, LIVE)
                )
                self.by_key[key] = existing or self._create(plan, inputs, selection, key)
            self.by_plan[plan] = self.by_key[key]
        return self.by_plan[plan]

    def _create(
        self, plan: Plan, inputs: dict[str, list[Job | File]], selection: Selection, key: str
    ) -> Job:
        step = step_of(plan.kind)
        files = [row.name for rows in inputs.values() for row in rows if isinstance(row, File)]
        job = Job(
            id=new_id(step.makes),
            project=self.project,
            name=plan.name or (files[0] if files else step.method or step.group or plan.kind),
            key=key,
            kind=plan.kind,
            makes=step.makes,
            queue=plan.queue or step.queue,
            options=plan.options.model_dump(),
            selection=selection.model_dump(),
            inputs={name: [row.id for row in rows] for name, rows in inputs.items()},
            seed=plan.seed,
            weights=sorted(plan.options.weights()),
            requested=False,
        )
        self.new.append(job)
        return job

    def write(self) -> None:
        limit = self.store.settings.max_queued_jobs
        queued = self.session.scalars(
            select(func.count()).where(Job.project == self.project, Job.state.in_(UNFINISHED))
        ).one()
        if self.new and queued + len(self.new) > limit:
            raise Refusal(
                429,
                f"This would make {queued + len(self.new):,} unfinished jobs, and a project may "
                f"have {limit:,}. Wait for some, or cancel them.",
            )
        # Whichever step runs first then finds out about missing weights, before any training.
        weights = sorted({name for job in self.new for name in job.weights})
        for job in self.new:
            job.weights = weights
            self.session.add(job)
            states.move(self.session, job, "queued")
            sources = {source for ids in job.inputs.values() for source in ids}
            self.session.add_all(
                Edge(job=job.id, input=source, project=job.project) for source in sources
            )


def _makes(slot: Slot) -> set[str]:
    plain = {"dataset": "dataset", "image-set": "image-set", "method": "model"}
    return {plain.get(kind) or step_of(kind).makes for kind in slot.accepts}


def submit(store: Store, project: str, plan: Plan) -> Job:
    with store.locked(project) as session:
        submission = Submission(store, session, project)
        job = submission.add(plan)
        job.requested, job.name = True, plan.name or job.name
        submission.write()
        if plan.name:
            session.merge(Naming(project=project, name=plan.name, job=job.id, time=now()))
        ready = states.to_publish(session, Job.id.in_([new.id for new in submission.new]))
    store.publish(ready)
    return job


def rehearse(store: Store, project: str, plan: Plan) -> list[PlannedJob]:
    """What `submit` would do."""
    with store.sessions() as session:
        submission = Submission(store, session, project)
        submission.add(plan)
        return [
            PlannedJob(
                kind=job.kind,
                name=job.name,
                reuses=None if new else job.id,
                weights=job.weights if new else [],
            )
            for job in submission.by_key.values()
            for new in [job in submission.new]
        ]
