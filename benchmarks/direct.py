"""Running plans in this process, with no service: for benchmarks, tests and bare GPU machines."""

import hashlib
import json
import shutil
import time
from pathlib import Path
from typing import Any

from benchmarks.memory import peak_memory, reset_peak_memory
from voxelsight.catalogue.steps import STEPS
from voxelsight.methods import Experiment, Plan, plan_experiment
from voxelsight.presets import settle
from voxelsight.schemas.resources import Preset
from voxelsight.schemas.work import Input, Work
from voxelsight_data.dataset import Dataset


class Direct:
    """Keeps each step's output in `folder`, and does no step twice."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.made: dict[str, Input] = {}
        self.seconds: dict[str, float] = {}
        self.memory: dict[str, int] = {}

    def file(self, path: Path) -> str:
        with path.open("rb") as file:
            key = hashlib.file_digest(file, "sha256").hexdigest()
        self.made[key] = Input(key, "file", path.name, key, path)
        return key

    def step(
        self, kind: str, options: dict[str, Any] | None = None, seed: int = 0, **inputs: list[Any]
    ) -> Input:
        sources = {
            slot: [self.file(s) if isinstance(s, Path) else s.id for s in given]
            for slot, given in inputs.items()
        }
        return self.run(Plan(kind, STEPS[kind].options(**options or {}), dict(sources), seed=seed))

    def run(self, plan: Plan | str) -> Input:
        if isinstance(plan, str):
            return self.made[plan]
        step, options = STEPS[plan.kind], plan.options.model_dump()
        inputs = {
            slot: [self.run(source) for source in sources] for slot, sources in plan.inputs.items()
        }
        keys = {slot: [source.key for source in sources] for slot, sources in inputs.items()}
        key = hashlib.sha256(
            repr((plan.kind, options, plan.selection, plan.seed, keys)).encode()
        ).hexdigest()
        out = self.folder / f"{plan.kind}-{key[:12]}"
        record = out.with_suffix(".json")
        if not record.exists():
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir(parents=True)
            reset_peak_memory()
            start, work = (
                time.perf_counter(),
                Work(plan.options, inputs, out, plan.selection, plan.seed),
            )
            record.write_text(json.dumps(step.run(work)))
            self.seconds[out.name], self.memory[out.name] = (
                time.perf_counter() - start,
                peak_memory(),
            )
        parts = {slot: sources for slot, sources in inputs.items() if step.inputs[slot].kept}
        self.made[out.name] = Input(
            out.name,
            plan.kind,
            plan.kind,
            key,
            out,
            plan.seed,
            options,
            json.loads(record.read_text()),
            parts,
        )
        return self.made[out.name]

    def plan(
        self,
        dataset: Input,
        extra: list[Input],
        methods: list[str],
        options: dict[str, Any],
        preset: Preset = "quick",
        seed: int = 0,
    ) -> Plan:
        trials = Dataset.open(dataset.path).trials
        experiment = Experiment(
            dataset.id, trials, [images.id for images in extra], None, settle(preset, options), seed
        )
        return plan_experiment(experiment, methods)

    def experiment(self, *arguments: Any, **keywords: Any) -> Input:
        return self.run(self.plan(*arguments, **keywords))
