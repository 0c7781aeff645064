"""Which workers are alive, and on what devices."""

import os
import shutil
import subprocess

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from voxelsight.schemas.resources import UNFINISHED
from voxelsight_store.store import Store
from voxelsight_store.tables import Job, Worker, now

SILENCE_SECONDS = 15


def gpus() -> dict[str, str]:
    """The name of each visible GPU, by its value for CUDA_VISIBLE_DEVICES. Needs no torch."""
    if not shutil.which("nvidia-smi"):
        return {}
    query = ["nvidia-smi", "--query-gpu=index,name", "--format=csv,noheader"]
    result = subprocess.run(query, capture_output=True, text=True, check=False)
    names = dict(
        line.split(", ", 1) for line in result.stdout.splitlines() if not result.returncode
    )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(names)).split(",")
    return {
        device: names.get(device, "GPU") for device in visible if names and device not in ("", "-1")
    }


def announce(store: Store, name: str, device: str, queues: list[str], job: str | None) -> None:
    with store.sessions.begin() as session:
        session.merge(Worker(id=name, device=device, queues=queues, job=job, seen=now()))


def withdraw(store: Store, name: str) -> None:
    with store.sessions.begin() as session:
        session.execute(delete(Worker).where(Worker.id == name))


def alive(session: Session) -> list[Worker]:
    return list(
        session.scalars(
            select(Worker).where(Worker.seen > now() - SILENCE_SECONDS).order_by(Worker.id)
        )
    )


def has_work(store: Store, queues: list[str]) -> bool:
    """Whether a job on these queues is unfinished. One that runs elsewhere may yet come back."""
    unfinished = select(Job.id).where(Job.state.in_(UNFINISHED), Job.queue.in_(queues))
    with store.sessions() as session:
        return session.scalar(unfinished.limit(1)) is not None
