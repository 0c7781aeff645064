"""Running a plan's steps in this process, with no service."""

import hashlib
import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from voxelsight.planning.artifacts import StoredArtifact, exported_artifact, open_artifact
from voxelsight.planning.catalogue.step import Step
from voxelsight.planning.catalogue.steps import STEPS, run_step
from voxelsight.planning.experiments import Experiment, Plan, plan_experiment
from voxelsight.planning.keys import InputKey, KeyMaker, digest, selection_of
from voxelsight.planning.presets import resolve_options
from voxelsight.schemas.model_export import ManifestSummary
from voxelsight.schemas.provenance import Provenance
from voxelsight.schemas.resources import Preset
from voxelsight.schemas.selection import Trials
from voxelsight.schemas.steps import Artifact, Monitor, StepContext
from voxelsight.schemas.summaries import StepSummary


class PlanRunner:
    """Keeps each step's output in `folder` under the service's key, and does no step twice.

    A step that `stopping` cuts short raises `Stopped`, and goes on from its checkpoints next time.
    """

    def __init__(self, folder: Path, stopping: Callable[[], bool] = lambda: False) -> None:
        self.folder, self.stopping = folder, stopping
        self.made: dict[str, Artifact] = {}  # by id
        self._import_keys: dict[str, str] = {}  # by id; an imported model's own is from elsewhere
        self._key_maker = KeyMaker(self._trials_of)

    def _trials_of(self, dataset: str) -> Trials:
        return Trials.model_validate_json((self.made[dataset].path / "trials.json").read_bytes())

    def file(self, path: Path) -> str:
        """The id by which a plan can name this file."""
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        id = f"file-{digest([path.name, sha256])[:12]}"
        self.made[id] = Artifact(id, "file", path.name, sha256, path)
        return id

    def step(
        self,
        kind: str,
        options: dict[str, Any] | None = None,
        seed: int = 0,
        **inputs: Sequence[Path | Artifact],
    ) -> Artifact:
        """One step, on files or on what other steps made."""
        ids: dict[str, list[Plan | str]] = {
            slot: [self.file(given) if isinstance(given, Path) else given.id for given in sources]
            for slot, sources in inputs.items()
        }
        return self.run(Plan(kind, STEPS[kind].options(**options or {}), ids, seed=seed))

    def perform(self, step: Step, context: StepContext[Any]) -> StepSummary:
        """The work of one step, which a subclass may watch."""
        return run_step(step, context)

    def _input_key(self, source: Artifact) -> InputKey:
        if source.kind == "file":
            return source.name, source.key
        return self._import_keys.get(source.id, source.key)

    def _key(self, plan: Plan, inputs: dict[str, list[Artifact]]) -> str:
        input_keys = {
            slot: [self._input_key(source) for source in sources]
            for slot, sources in inputs.items()
            if sources
        }
        datasets = [dataset.id for dataset in inputs.get("dataset", [])]
        return self._key_maker.key(plan, plan.options.model_dump(), input_keys, datasets)

    def _stored_summary(self, plan: Plan, inputs: dict[str, list[Artifact]], out: Path) -> Any:
        """Of the step that fills `out`, which runs now unless it has finished before."""
        record, checkpoints = out.with_suffix(".json"), out.with_suffix(".checkpoints")
        if not record.exists():
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir(parents=True)
            checkpoints.mkdir(exist_ok=True)
            monitor = Monitor(stopping=self.stopping, checkpoints=checkpoints)
            context = StepContext(
                plan.options, inputs, out, selection_of(plan), plan.seed, monitor, kind=plan.kind
            )
            record.write_text(json.dumps(self.perform(STEPS[plan.kind], context).as_stored()))
            shutil.rmtree(checkpoints)
        return json.loads(record.read_text())

    def run(self, plan: Plan | str) -> Artifact:
        """What the plan makes, after every step before it; or what has that id."""
        if isinstance(plan, str):
            return self.made[plan]
        step = STEPS[plan.kind]
        inputs = {slot: list(map(self.run, sources)) for slot, sources in plan.inputs.items()}
        key = self._key(plan, inputs)
        out = self.folder / f"{plan.kind}-{key[:12]}"
        summary = self._stored_summary(plan, inputs, out)
        if step.stands_for_export:
            made = exported_artifact(ManifestSummary(**summary), out, out.name)
            self._import_keys[made.id] = key
        else:
            kept = {slot: sources for slot, sources in inputs.items() if step.inputs[slot].kept}
            about = Provenance(
                kind=plan.kind,
                name=plan.kind,
                key=key,
                seed=plan.seed,
                options=plan.options.model_dump(),
                summary=summary,
            )
            made = open_artifact(StoredArtifact(id=out.name, path=out, provenance=about))
            made = replace(made, dependencies=kept)
        self.made[made.id] = made
        return made

    def plan(
        self,
        dataset: Artifact,
        extra: list[Artifact],
        methods: list[str],
        options: dict[str, Any],
        preset: Preset = "quick",
        seed: int = 0,
    ) -> Plan:
        """Of the report on `methods`, or on all of them if that is empty."""
        experiment = Experiment(
            dataset.id,
            self._trials_of(dataset.id),
            [images.id for images in extra],
            None,
            resolve_options(preset, options, methods),
            seed,
        )
        return plan_experiment(experiment, methods)

    def experiment(self, *arguments: Any, **keywords: Any) -> Artifact:
        """The report of `plan`, which takes the same arguments."""
        return self.run(self.plan(*arguments, **keywords))
