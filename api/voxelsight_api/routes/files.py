"""Files: uploaded bytes."""

import asyncio
import hashlib
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from voxelsight.schemas.options import Name
from voxelsight.schemas.resources import File, Page
from voxelsight_api import transfer
from voxelsight_api.access import Caller, Filter, Limit, Ref, Stored
from voxelsight_store.blobs import files
from voxelsight_store.blobs.checksums import stored_upload
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs import deletion

router = APIRouter(prefix="/v1/files", tags=["files"])


@router.post("", status_code=201, openapi_extra={"requestBody": {"content": transfer.BINARY}})
async def upload_file(
    request: Request,
    response: Response,
    store: Stored,
    caller: Caller,
    name: Annotated[Name, Query(examples=["responses.npy"])],
) -> File:
    """Upload the request's body in one go. `/v1/uploads` can resume."""
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise Refusal(
            415,
            "The body is a multipart form, whose envelope would be stored as part of the file. "
            "Send the file's own bytes, as `curl -X POST -T FILE` does.",
        )
    if "transfer-encoding" in request.headers:
        raise Refusal(411, "Send a Content-Length, so that the size can be checked first.")
    size, digest = int(request.headers.get("content-length", 0)), hashlib.sha256()
    upload = await asyncio.to_thread(files.start_upload, store, caller.project, name, size, None)
    try:
        await transfer.append(request, store.staging(upload.project, upload.id), size, [digest])
        file = await asyncio.to_thread(
            files.finish_upload, store, upload, digest.hexdigest(), keep_id=False
        )
    except Exception:
        await asyncio.to_thread(files.drop_upload, store, upload)
        raise
    response.headers["Location"] = f"/v1/files/{file.id}"
    return File.model_validate(file, from_attributes=True)


@router.get("")
def list_files(
    store: Stored,
    caller: Caller,
    name: Filter = None,
    sha256: Filter = None,
    cursor: Filter = None,
    limit: Limit = 50,
) -> Page[File]:
    """Newest first. With `sha256`, only whole files, whose upload can be skipped."""
    rows, following = files.list_files(
        store, caller.project, cursor, limit, name=name, sha256=sha256
    )
    return Page(
        items=[File.model_validate(row, from_attributes=True) for row in rows], next=following
    )


@router.get("/{ref}")
def get_file(store: Stored, caller: Caller, ref: Ref) -> File:
    """Its size and checksum, and any damage."""
    return File.model_validate(files.get_file(store, caller.project, ref), from_attributes=True)


@router.get("/{ref}/content", response_class=StreamingResponse)
def download_file(
    store: Stored, caller: Caller, ref: Ref, range: Annotated[str | None, Header()] = None
) -> StreamingResponse:
    """Its bytes, or a `Range` of them."""
    file = files.get_file(store, caller.project, ref)
    return transfer.download(store, stored_upload(file), file.name, range)


@router.delete("/{ref}", status_code=204)
def delete_file(store: Stored, caller: Caller, ref: Ref, cascade: bool = False) -> None:
    """Answers 409 with the jobs that took it, unless `cascade` asks to remove those too."""
    deletion.remove(store, files.get_file(store, caller.project, ref), cascade)
