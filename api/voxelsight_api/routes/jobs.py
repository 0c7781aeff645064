"""Submitting jobs, experiments and studies, and following them."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from voxelsight.planning.catalogue.steps import CONCLUSIONS, STUDIES
from voxelsight.planning.experiments import Plan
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
from voxelsight_api.waiting import Interest, Place, Waiting
from voxelsight_store.db import tables
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs import deletion, submission
from voxelsight_store.jobs.requests import AnyRequest, needs_default_preset, plan_request
from voxelsight_store.jobs.views import Jobs
from voxelsight_store.store import Store

MAX_WAIT = 60
router = APIRouter(prefix="/v1", tags=["jobs"])


async def _jobs(store: Stored, caller: Caller) -> Jobs:
    return Jobs(store, caller.project)


async def _experiments(store: Stored, caller: Caller) -> Jobs:
    return Jobs(store, caller.project, "experiment", tables.Job.kind.in_(CONCLUSIONS))


async def _wait(
    prefer: Annotated[
        str,
        Header(description="`wait=N` holds the answer until the job ends, for up to 60 seconds."),
    ] = "",
) -> int:
    found = re.search(r"\bwait=(\d{1,9})", prefer)
    return min(int(found[1]), MAX_WAIT) if found else 0


async def _large_work(request: Request, caller: Caller) -> asyncio.Lock:
    """Work on a whole study takes seconds of the one interpreter, so a project does one at once."""
    lock: asyncio.Lock = request.app.state.large_work[caller.project]
    return lock


Mine = Annotated[Jobs, Depends(_jobs)]
Experiments = Annotated[Jobs, Depends(_experiments)]
Wait = Annotated[int, Depends(_wait)]
LargeWork = Annotated[asyncio.Lock, Depends(_large_work)]


async def _await(jobs: Jobs, ref: str, seconds: int, place: Place) -> Job:
    deadline = time.monotonic() + seconds
    job = await run_in_threadpool(jobs.get, ref)
    while job.state in UNFINISHED and (left := deadline - time.monotonic()) > 0:
        await place.wait(left, Interest(job.id, job.created.timestamp()))
        job = await run_in_threadpool(jobs.get, job.id)
    return job


@dataclass
class Intake:
    """What the routes that take a request have in common."""

    proofs: AwaitProofs
    large_work: LargeWork
    place: Waiting

    async def plan[ResultT](
        self, jobs: Jobs, request: AnyRequest, use: Callable[[Store, str, Plan], ResultT]
    ) -> ResultT:
        """Plan it, and `use` the plan."""
        if needs_default_preset(request):
            await self.proofs()
        async with self.large_work if isinstance(request, StudyRequest) else nullcontext():
            return await run_in_threadpool(
                lambda: use(
                    jobs.store, jobs.project, plan_request(jobs.store, jobs.project, request)
                )
            )

    async def submit(self, jobs: Jobs, request: AnyRequest, response: Response, wait: int) -> Job:
        """Its last job, once that has ended or `wait` seconds have passed."""
        if wait:  # a request that is refused must have submitted nothing
            self.place.take()
        row = await self.plan(jobs, request, submission.submit)
        response.headers["Location"] = f"/v1/{jobs.what}s/{row.id}"
        return await _await(jobs, row.id, wait, self.place)


async def _intake(proofs: AwaitProofs, large_work: LargeWork, place: Waiting) -> Intake:
    return Intake(proofs, large_work, place)


Taken = Annotated[Intake, Depends(_intake)]


@router.post("/jobs", status_code=202)
async def submit_job(
    request: JobRequest, jobs: Mine, intake: Taken, response: Response, wait: Wait
) -> Job:
    """Submitting the same again gives the same job, or resumes one that failed or was cancelled."""
    return await intake.submit(jobs, request, response, wait)


@router.post("/experiments", status_code=202)
async def submit_experiment(
    request: ExperimentRequest, jobs: Experiments, intake: Taken, response: Response, wait: Wait
) -> Job:
    """Answers with the final report's job."""
    return await intake.submit(jobs, request, response, wait)


@router.post("/studies", status_code=202)
async def submit_study(
    request: StudyRequest, jobs: Experiments, intake: Taken, response: Response, wait: Wait
) -> Job:
    """Answers with the final comparison's job. Submitting it again retries what failed."""
    return await intake.submit(jobs, request, response, wait)


@router.post("/plans")
async def rehearse(
    request: ExperimentRequest | StudyRequest, jobs: Mine, intake: Taken
) -> list[PlannedJob]:
    """The steps that an experiment or a study would take. Nothing is submitted."""
    return await intake.plan(jobs, request, submission.rehearse)


@router.get("/experiments")
def list_experiments(jobs: Experiments, cursor: Filter = None, limit: Limit = 50) -> Page[Job]:
    """The last job of each experiment and study, newest first."""
    return jobs.page(cursor, limit)


@router.get("/experiments/{ref}")
async def get_experiment(jobs: Experiments, ref: Ref, wait: Wait, place: Waiting) -> Job:
    """The last job of an experiment or a study."""
    return await _await(jobs, ref, wait, place)


@router.get("/jobs")
def list_jobs(
    jobs: Mine,
    state: State | None = None,
    kind: Filter = None,
    cursor: Filter = None,
    limit: Limit = 50,
) -> Page[Job]:
    """Newest first, without their summaries."""
    return jobs.page(cursor, limit, state=state, kind=kind)


@router.get("/jobs/{ref}")
async def get_job(jobs: Mine, ref: Ref, wait: Wait, place: Waiting) -> Job:
    """Its state and progress, and its summary once it has succeeded."""
    return await _await(jobs, ref, wait, place)


@router.get("/jobs/{ref}/steps")
async def list_steps(
    jobs: Mine, ref: Ref, large_work: LargeWork, state: State | None = None
) -> list[Job]:
    """Every job that this one needs, or those in `state`, oldest first, and then itself."""
    job = await run_in_threadpool(jobs.row, ref)
    async with large_work if job.kind in STUDIES and state != "running" else nullcontext():
        return await run_in_threadpool(jobs.steps, job.id, state)


@router.post("/jobs/{ref}/cancel")
def cancel_job(jobs: Mine, ref: Ref) -> Job:
    """Also cancels the steps before it that nobody asked for and nothing else needs."""
    return jobs.cancel(ref)


@router.delete("/jobs/{ref}", status_code=204)
def delete_job(jobs: Mine, ref: Ref, cascade: bool = False) -> None:
    """Answers 409 with what depends on it, unless `cascade` asks to remove that too."""
    deletion.remove(jobs.store, jobs.row(ref), cascade)


async def _streamed_job(jobs: Mine, ref: Ref, place: Waiting, follow: bool = True) -> tables.Job:
    """Whatever may refuse a stream, since the route itself runs only once the answer has begun."""
    job = await run_in_threadpool(jobs.row, ref)
    if follow and job.state in UNFINISHED:
        place.take()
    return job


@router.get("/jobs/{ref}/events", response_class=EventSourceResponse)
async def stream_events(
    jobs: Mine,
    job: Annotated[tables.Job, Depends(_streamed_job)],
    place: Waiting,
    follow: bool = True,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0,
) -> AsyncIterator[ServerSentEvent]:
    """Server-sent events: states, progress and log lines, from the first until the job ends."""
    after = last_event_id
    with suppress(Refusal, ClientDisconnect):  # the job was deleted, or the client has left
        while True:
            events, more = await run_in_threadpool(jobs.events, job.id, after)
            for event in events:
                yield ServerSentEvent(id=str(event.id), event=event.type, data=event)
                after = event.id
            if not (more and follow):
                return
            await place.wait(MAX_WAIT, Interest(job.id, job.created, after))
