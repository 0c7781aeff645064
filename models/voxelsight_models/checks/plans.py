"""Running a plan's steps in this process, with no service."""

import hashlib
import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from voxelsight.planning.catalogue.step import Step
from voxelsight.planning.catalogue.steps import STEPS, run_step
from voxelsight.planning.experiments import Experiment, Plan, plan_experiment
from voxelsight.planning.presets import resolve_options
from voxelsight.schemas.resources import Preset
from voxelsight.schemas.steps import Artifact, Monitor, StepContext, Summary
from voxelsight_data.dataset import Dataset


class PlanRunner:
    """Keeps each step's output in `folder`, and does no step twice.

    A step that `stopping` cuts short raises `Stopped`, and goes on from its checkpoints next time.
    """

    def __init__(self, folder: Path, stopping: Callable[[], bool] = lambda: False) -> None:
        self.folder, self.stopping = folder, stopping
        self.made: dict[str, Artifact] = {}

    def file(self, path: Path) -> str:
        """The id by which a plan can name this file."""
        with path.open("rb") as file:
            key = hashlib.file_digest(file, "sha256").hexdigest()
        self.made[key] = Artifact(key, "file", path.name, key, path)
        return key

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

    def perform(self, step: Step, context: StepContext[Any]) -> Summary:
        return run_step(step, context)

    def run(self, plan: Plan | str) -> Artifact:
        if isinstance(plan, str):
            return self.made[plan]
        step, options = STEPS[plan.kind], plan.options.model_dump()
        inputs = {slot: list(map(self.run, sources)) for slot, sources in plan.inputs.items()}
        keys = {slot: [source.key for source in sources] for slot, sources in inputs.items()}
        identity = plan.kind, step.version, options, plan.selection, plan.seed, keys
        key = hashlib.sha256(repr(identity).encode()).hexdigest()
        out = self.folder / f"{plan.kind}-{key[:12]}"
        record, checkpoints = out.with_suffix(".json"), out.with_suffix(".checkpoints")
        if not record.exists():
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir(parents=True)
            checkpoints.mkdir(exist_ok=True)
            monitor = Monitor(stopping=self.stopping, checkpoints=checkpoints)
            context = StepContext(plan.options, inputs, out, plan.selection, plan.seed, monitor)
            record.write_text(json.dumps(self.perform(step, context)))
            shutil.rmtree(checkpoints)
        parts = {slot: sources for slot, sources in inputs.items() if step.inputs[slot].kept}
        summary = json.loads(record.read_text())
        made = Artifact(
            out.name, plan.kind, plan.kind, key, out, plan.seed, options, summary, parts
        )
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
        trials, sets = Dataset.open(dataset.path).trials, [images.id for images in extra]
        experiment = Experiment(
            dataset.id, trials, sets, None, resolve_options(preset, options), seed
        )
        return plan_experiment(experiment, methods)

    def experiment(self, *arguments: Any, **keywords: Any) -> Artifact:
        """The report of `plan`, which takes the same arguments."""
        return self.run(self.plan(*arguments, **keywords))
