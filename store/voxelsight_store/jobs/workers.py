"""Which workers are alive, and on what devices."""

from dataclasses import dataclass

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from voxelsight.schemas.resources import UNFINISHED, Proved
from voxelsight_store.db.tables import Job, Worker, now
from voxelsight_store.store import Store

REPORT_SECONDS = 3
SILENCE_SECONDS = 15
PROOF_SECONDS = 300  # a first import of PyTorch from a network file system can take minutes
NO_GPU_STATUS = 3  # the exit status of a worker that was told to stay only if its GPU works


@dataclass(frozen=True)
class Device:
    """What a worker computes on."""

    proof: Proved
    name: str = "CPU"
    problem: str | None = None  # why a card that is present goes unused, and the remedy


def announce(store: Store, name: str, device: Device, queues: list[str], job: str | None) -> None:
    """Record that a worker is alive now, with the job that it has in hand."""
    row = Worker(id=name, queues=queues, job=job, seen=now())
    row.device, row.proof, row.problem = device.name, device.proof, device.problem
    with store.sessions.begin() as session:
        session.merge(row)


def withdraw(store: Store, name: str) -> None:
    """Its row stays until it expires, to say what the next worker is likely to have."""
    silent = update(Worker).where(Worker.id == name).values(seen=now() - SILENCE_SECONDS - 1)
    with store.sessions.begin() as session:
        session.execute(silent)


def alive(session: Session) -> list[Worker]:
    """The workers that have reported within SILENCE_SECONDS."""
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
