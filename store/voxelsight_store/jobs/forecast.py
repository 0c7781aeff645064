"""How long a request's steps should take, on CPUs like this machine's."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from voxelsight.planning.durations import Sizes, duration
from voxelsight_store.db.tables import Job
from voxelsight_store.jobs import workers
from voxelsight_store.jobs.drafts import Draft

BF16_SPEED = 2.5  # of the processors that have it, which are newer too
CORE_POWER = 0.6  # small networks gain less than their share from further cores


@cache
def _speed() -> float:
    """As a multiple of that of the machine that `duration` describes."""
    about = Path("/proc/cpuinfo")
    has_bf16 = about.exists() and "avx512_bf16" in about.read_text()
    cores = min(16, os.process_cpu_count() or 2)
    return (BF16_SPEED if has_bf16 else 1) * float((cores / 2) ** CORE_POWER)


def seconds(session: Session, drafts: list[Draft]) -> dict[Draft, int]:
    """For each draft, or for none where a GPU may compute, since none has been timed."""
    if any(worker.proof == "gpu" for worker in workers.alive(session)):
        return {}

    @cache
    def summary_of(job: str) -> Any:
        return session.scalar(select(Job.summary).where(Job.id == job))

    def summaries(draft: Draft, slot: str) -> list[dict[str, Any]]:
        stored = [source.id for source in draft.inputs.get(slot, []) if isinstance(source, Job)]
        return [summary for summary in map(summary_of, stored) if summary]

    found = {}
    for draft in drafts:
        sizes = Sizes(extra_images=sum(own["images"] for own in summaries(draft, "images")))
        for dataset in summaries(draft, "dataset"):
            stimuli, targets = dataset["stimuli"] - dataset["test_stimuli"], dataset["test_stimuli"]
            sizes = replace(sizes, stimuli=stimuli, targets=targets, voxels=dataset["voxels"])
        found[draft] = round(duration(draft.plan, sizes) / _speed())
    return found
