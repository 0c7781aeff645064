"""The preset of a request that names none. It follows from what the training workers proved."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from voxelsight.schemas.resources import DefaultPreset
from voxelsight_store.db.tables import Worker
from voxelsight_store.jobs import workers
from voxelsight_store.store import Store


def _live_trainers(session: Session) -> list[Worker]:
    return [worker for worker in workers.alive(session) if "long" in worker.queues]


def _trainers(session: Session) -> list[Worker]:
    """Those with a proof that are alive, or else the last: a cluster's workers come and go."""
    if live := [worker for worker in _live_trainers(session) if worker.proof != "pending"]:
        return live
    earlier = session.scalars(
        select(Worker).where(Worker.proof != "pending").order_by(Worker.seen.desc())
    )
    return [worker for worker in earlier if "long" in worker.queues][:1]


def is_known(store: Store, started: int) -> bool:
    """Whether no proof is outstanding. `started` training workers are known to be on their way."""
    if store.settings.preset:
        return True
    with store.sessions() as session:
        live = _live_trainers(session)
    return len(live) >= started and all(worker.proof != "pending" for worker in live)


def choose(store: Store) -> DefaultPreset:
    """`standard` only if no training can land on a CPU, where it would take hours."""
    if store.settings.preset:
        return DefaultPreset(preset=store.settings.preset, reason="VOXELSIGHT_PRESET names it.")
    with store.sessions() as session:
        trainers = _trainers(session)
    if not trainers:
        return DefaultPreset(preset="quick", reason="No worker has shown yet that it has a GPU.")
    on_cpu = [worker for worker in trainers if worker.proof == "cpu"]
    if not on_cpu:
        names = ", ".join(sorted({worker.device for worker in trainers}))
        return DefaultPreset(preset="standard", reason=f"Training runs on a GPU ({names}).")
    if len(on_cpu) == len(trainers):
        cause = "No worker has a GPU that works."
    else:
        cause = (
            f"Training could land on {on_cpu[0].id}, which has no GPU that works. "
            "Stop that worker, or start it with `--queue short`."
        )
    problems = sorted({worker.problem for worker in on_cpu if worker.problem})
    return DefaultPreset(preset="quick", reason=" ".join([cause, *problems]))
