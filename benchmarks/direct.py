"""Running plans in this process, and measuring each step."""

import time
from pathlib import Path
from typing import Any

from benchmarks.memory import peak_memory, reset_peak_memory
from voxelsight.planning.catalogue.step import Step
from voxelsight.planning.plan_runner import PlanRunner
from voxelsight.schemas.steps import StepContext
from voxelsight.schemas.summaries import StepSummary


class Direct(PlanRunner):
    """Notes the seconds and the peak memory of each step, by the name of its folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.seconds: dict[str, float] = {}
        self.memory: dict[str, int] = {}

    def perform(self, step: Step, context: StepContext[Any]) -> StepSummary:
        reset_peak_memory()
        start, summary = time.perf_counter(), super().perform(step, context)
        self.seconds[context.out.name] = time.perf_counter() - start
        self.memory[context.out.name] = peak_memory()
        return summary
