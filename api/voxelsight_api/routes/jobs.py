"""Submitting jobs, experiments and studies, and following them."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Response
from fastapi.responses import StreamingResponse

from voxelsight.methods import Plan
from voxelsight.schemas.resources import (
    UNFINISHED,
    ExperimentRequest,
    Job,
    JobRequest,
    Page,
    PlannedJob,
    State,
    StudyRequest,
)
from voxelsight_api.access import Caller, Filter, Limit, Ref, Stored
from voxelsight_api.proofs import AwaitProofs
from voxelsight_store import deletion, submission, tables
from voxelsight_store.errors import Refusal
from voxelsight_store.requests import AnyRequest, needs_default_preset, plan_request
from voxelsight_store.views import Jobs

MAX_WAIT = 60
router = APIRouter(prefix="/v1", tags=["jobs"])


async def _jobs(store: Stored, caller: Caller) -> Jobs:
    return Jobs(store, caller.project)


async def _experiments(store: Stored, caller: Caller) -> Jobs:
    return Jobs(store, caller.project, "experiment", tables.Job.kind.in_(["report", "compare"]))


async def _wait(
    prefer: Annotated[
        str,
        Header(description="`wait=N` holds the answer until the job ends, for up to 60 seconds."),
    ] = "",
) -> int:
    found = re.search(r"\bwait=(\d{1,9})", prefer)
    return min(int(found[1]), MAX_WAIT) if found else 0


Mine = Annotated[Jobs, Depends(_jobs)]
Experiments = Annotated[Jobs, Depends(_experiments)]
Wait = Annotated[int, Depends(_wait)]


async def _await(jobs: Jobs, ref: str, seconds: int) -> Job:
    start = time.monotonic()
    job = await asyncio.to_thread(jobs.get, ref)
    while job.state in UNFINISHED and time.monotonic() - start < seconds:
        # A young job is looked at often. For an old one, that would take a core from its training.
        await asyncio.sleep(min(0.01 + abs(time.time() - job.created.timestamp()) / 20, 0.5))
        job = await asyncio.to_thread(jobs.get, job.id)
    return job


async def _plan(jobs: Jobs, request: AnyRequest, proofs: AwaitProofs) -> Plan:
    if needs_default_preset(request):
        await proofs()
    return await asyncio.to_thread(plan_request, jobs.store, jobs.project, request)


async def _submit(jobs: Jobs, plan: Plan, response: Response, wait: int) -> Job:
    row = await asyncio.to_thread(submission.submit, jobs.store, jobs.project, plan)
    response.headers["Location"] = f"/v1/{jobs.what}s/{row.id}"
    return await _await(jobs, row.id, wait)


@router.post("/jobs", status_code=202)
async def submit_job(
    request: JobRequest, jobs: Mine, proofs: AwaitProofs, response: Response, wait: Wait
) -> Job:
    """Submitting the same again gives the same job, or resumes one that failed or was cancelled."""
    return await _submit(jobs, await _plan(jobs, request, proofs), response, wait)


@router.post("/experiments", status_code=202)
async def submit_experiment(
    request: ExperimentRequest,
    jobs: Experiments,
    proofs: AwaitProofs,
    response: Response,
    wait: Wait,
) -> Job:
    """Answers with the final report's job."""
    return await _submit(jobs, await _plan(jobs, request, proofs), response, wait)


@router.post("/studies", status_code=202)
async def submit_study(
    request: StudyRequest, jobs: Experiments, proofs: AwaitProofs, response: Response, wait: Wait
) -> Job:
    """Answers with the final comparison's job."""
    return await _submit(jobs, await _plan(jobs, request, proofs), response, wait)


@router.post("/plans")
async def rehearse(
    request: ExperimentRequest | StudyRequest, jobs: Mine, proofs: AwaitProofs
) -> list[PlannedJob]:
    """The steps that an experiment or a study would take. Nothing is submitted."""
    plan = await _plan(jobs, request, proofs)
    return await asyncio.to_thread(submission.rehearse, jobs.store, jobs.project, plan)


@router.get("/experiments")
def list_experiments(jobs: Experiments, cursor: Filter = None, limit: Limit = 50) -> Page[Job]:
    return jobs.page(cursor, limit)


@router.get("/experiments/{ref}")
async def get_experiment(jobs: Experiments, ref: Ref, wait: Wait) -> Job:
    return await _await(jobs, ref, wait)


@router.get("/jobs")
def list_jobs(
    jobs: Mine,
    state: State | None = None,
    kind: Filter = None,
    cursor: Filter = None,
    limit: Limit = 50,
) -> Page[Job]:
    return jobs.page(cursor, limit, state=state, kind=kind)


@router.get("/jobs/{ref}")
async def get_job(jobs: Mine, ref: Ref, wait: Wait) -> Job:
    return await _await(jobs, ref, wait)


@router.get("/jobs/{ref}/steps")
def list_steps(jobs: Mine, ref: Ref) -> list[Job]:
    """Every job that this one needs, oldest first, and then itself."""
    return jobs.steps(ref)


@router.post("/jobs/{ref}/cancel")
def cancel_job(jobs: Mine, ref: Ref) -> Job:
    """Also cancels the steps before it that nobody asked for and nothing else needs."""
    return jobs.cancel(ref)


@router.delete("/jobs/{ref}", status_code=204)
def delete_job(jobs: Mine, ref: Ref, cascade: bool = False) -> None:
    deletion.remove(jobs.store, jobs.row(ref), cascade)


@router.get(
    "/jobs/{ref}/events",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}},
)
def stream_events(
    jobs: Mine,
    ref: Ref,
    follow: bool = True,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0,
) -> StreamingResponse:
    """Server-sent events: states, progress and log lines, from the first until the job ends."""
    job_id = jobs.row(ref).id

    async def stream() -> AsyncIterator[str]:
        after = last_event_id
        while True:
            try:
                events, more = await asyncio.to_thread(jobs.events, job_id, after)
            except Refusal:  # the job was deleted meanwhile
                return
            after = events[-1].id if events else after
            # An empty comment keeps proxies from closing a quiet stream.
            yield (
                "".join(
                    f"id: {e.id}\nevent: {e.type}\ndata: {e.model_dump_json()}\n\n" for e in events
                )
                or ":\n\n"
            )
            if not (more and follow):
                return
            await asyncio.sleep(0.5)

    return StreamingResponse(stream(), media_type="text/event-stream")
