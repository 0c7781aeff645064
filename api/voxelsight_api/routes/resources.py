"""Datasets, image sets, models and results: what jobs have made. Each has its job's id."""

from typing import Annotated, get_args
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Header
from fastapi.responses import StreamingResponse

from voxelsight.schemas.resources import Job, Makes, Page
from voxelsight_api import transfer
from voxelsight_api.access import Caller, Filter, Limit, Ref, Stored
from voxelsight_store.blobs import export
from voxelsight_store.db import tables
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs import damage, deletion
from voxelsight_store.jobs.views import Jobs


def _router(makes: str) -> APIRouter:
    router = APIRouter(prefix=f"/v1/{makes}s", tags=[f"{makes}s"])

    async def collection(store: Stored, caller: Caller) -> Jobs:
        return Jobs(
            store, caller.project, makes, tables.Job.makes == makes, tables.Job.state == "succeeded"
        )

    made = Depends(collection)

    @router.get("")
    def list_all(
        kind: Filter = None, cursor: Filter = None, limit: Limit = 50, jobs: Jobs = made
    ) -> Page[Job]:
        return jobs.page(cursor, limit, kind=kind)

    @router.get("/{ref}")
    def get(ref: Ref, jobs: Jobs = made) -> Job:
        return jobs.get(ref)

    @router.delete("/{ref}", status_code=204)
    def delete(ref: Ref, cascade: bool = False, jobs: Jobs = made) -> None:
        """Answers 409 with what depends on it, unless `cascade` asks to remove that too."""
        deletion.remove(jobs.store, jobs.row(ref), cascade)

    @router.get("/{ref}/files")
    def list_files(ref: Ref, jobs: Jobs = made) -> dict[str, int]:
        """The size of each file, by its path."""
        return jobs.files(ref)[1]

    @router.get("/{ref}/files/{path:path}", response_class=StreamingResponse)
    def download(
        ref: Ref, path: str, range: Annotated[str | None, Header()] = None, jobs: Jobs = made
    ) -> StreamingResponse:
        job, name = jobs.row(ref), unquote(path)  # see names.py
        if not (file := damage.outputs_of(jobs.store, job.id).get(name)):
            raise Refusal(404, f"{job.id} has no file {name}.")
        return transfer.download(jobs.store, file, name.rpartition("/")[2], range)

    if makes == "model":

        @router.get("/{ref}/export", response_class=StreamingResponse)
        def export_model(ref: Ref, jobs: Jobs = made) -> StreamingResponse:
            """The model and its parts as one file, for importing elsewhere."""
            job = jobs.row(ref)
            return StreamingResponse(
                transfer.reporting_damage(jobs.store, export.archive(jobs.store, job)),
                headers=transfer.attachment(f"{job.id}.tar"),
                media_type="application/x-tar",
            )

    return router


routers = [_router(makes) for makes in get_args(Makes)]
