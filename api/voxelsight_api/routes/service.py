"""The service's own state."""

import asyncio
from typing import get_args

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from voxelsight.schemas.resources import DefaultPreset, State, Worker
from voxelsight_api.access import Caller, Operator, Stored
from voxelsight_api.proofs import AwaitProofs
from voxelsight_store import health
from voxelsight_store.jobs import default_preset, views

router = APIRouter(tags=["service"])


@router.get("/healthz")
async def is_alive() -> dict[str, str]:
    """Needs no token."""
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"description": "A part does not answer."}})
def is_ready(store: Stored, _: Caller, response: Response) -> dict[str, str]:
    """Whether the database, the broker, the storage and the disk are in order. If not, 503."""
    parts = health.check(store)
    response.status_code = 200 if set(parts.values()) == {"ok"} else 503
    return parts


@router.get("/v1/workers")
def list_workers(store: Stored, caller: Caller) -> list[Worker]:
    """Those that have reported in lately, with their devices."""
    return views.list_workers(store, caller.project)


@router.get("/v1/preset")
async def get_default_preset(store: Stored, _: Caller, proofs: AwaitProofs) -> DefaultPreset:
    """The preset of a request that names none, and why. It waits for workers that are starting."""
    await proofs()
    return await asyncio.to_thread(default_preset.choose, store)


@router.get("/metrics", response_class=Response)
def metrics(request: Request, store: Stored, operator: Operator) -> Response:
    """For Prometheus. The counts span all projects."""
    registry, counts = CollectorRegistry(), health.job_counts(store)
    jobs = Gauge("voxelsight_jobs", "Jobs in each state.", ["state"], registry=registry)
    for state in get_args(State):
        jobs.labels(state).set(counts.get(state, 0))
    Gauge("voxelsight_workers", "Live workers.", registry=registry).set(
        len(views.list_workers(store, operator.project))
    )
    return Response(
        generate_latest(registry) + generate_latest(request.app.state.traffic.registry),
        media_type=CONTENT_TYPE_LATEST,
    )
