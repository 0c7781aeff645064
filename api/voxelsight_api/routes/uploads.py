"""Resumable uploads by tus 1.0, with its creation, checksum, expiration and termination parts."""

import asyncio
import base64
import hashlib
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from email.utils import formatdate
from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response
from pydantic import TypeAdapter

from voxelsight.schemas.options import Name
from voxelsight_api import transfer
from voxelsight_api.access import Caller, Ref, Stored
from voxelsight_store.blobs import files
from voxelsight_store.db.tables import File, Upload
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs import deletion
from voxelsight_store.store import Store

ALGORITHMS = ("sha1", "sha256")
TURN_SECONDS = 1.0  # that a request waits for an upload that another has
router = APIRouter(prefix="/v1/uploads", tags=["uploads"])
in_use: set[tuple[str, str]] = set()  # the uploads that a request has, by project and id


async def _version(
    _: Caller, tus_resumable: Annotated[str | None, Header(examples=["1.0.0"])] = None
) -> None:
    if tus_resumable != "1.0.0":
        raise HTTPException(412, "Send `Tus-Resumable: 1.0.0`.", {"Tus-Version": "1.0.0"})


TUS = [Depends(_version)]
Count = Annotated[int, Header(ge=0, lt=2**62)]


async def _expires(request: Request, store: Stored) -> None:
    """tus wants this header on refusals too, so the gate adds it to whatever is answered."""
    when = formatdate(time.time() + store.settings.expire_seconds, usegmt=True)
    request.state.headers = {"Upload-Expires": when}


@asynccontextmanager
async def _alone(project: str, upload_id: str) -> AsyncIterator[None]:
    """One request at a time has an upload, even to look: its last bytes may fail their checksum."""
    deadline = time.monotonic() + TURN_SECONDS
    while (project, upload_id) in in_use:
        if time.monotonic() > deadline:
            raise Refusal(423, "The upload is still receiving another request. Ask again shortly.")
        await asyncio.sleep(0.02)
    in_use.add((project, upload_id))
    try:
        yield
    finally:
        in_use.discard((project, upload_id))


async def _turn(caller: Caller, ref: Ref) -> AsyncIterator[None]:
    async with _alone(caller.project, ref):
        yield


ALONE = [*TUS, Depends(_turn, scope="function")]


def _finish(store: Store, upload: Upload) -> None:
    with store.staging(upload.project, upload.id).open("rb") as file:
        files.finish_upload(store, upload, hashlib.file_digest(file, "sha256").hexdigest())


def _settled(store: Store, project: str, upload_id: str) -> tuple[Upload | File, int]:
    """The upload and its offset. One that is empty, or that a dead server left whole, ends now."""
    upload, offset = files.get_upload(store, project, upload_id)
    if isinstance(upload, Upload) and offset == upload.size:
        _finish(store, upload)
    return upload, offset


@router.options("", status_code=204)
def describe_uploads(store: Stored, _: Caller, response: Response) -> None:
    """The version and extensions of tus that are served, and the largest upload."""
    response.headers.update(
        {
            "Tus-Version": "1.0.0",
            "Tus-Extension": "creation,checksum,expiration,termination",
            "Tus-Checksum-Algorithm": ",".join(ALGORITHMS),
            "Tus-Max-Size": str(store.settings.max_file_bytes),
        }
    )


@router.post("", status_code=201, dependencies=[*TUS, Depends(_expires)], response_class=Response)
async def create_upload(
    store: Stored,
    caller: Caller,
    upload_length: Count,
    upload_metadata: Annotated[str, Header(pattern=r"^[ -~]*$")] = "",
) -> Response:
    """The metadata may give `filename`, and `sha256` in hex. The upload's id will be the file's."""
    try:
        pairs = [pair.strip().partition(" ") for pair in upload_metadata.split(",")]
        metadata = {key: base64.b64decode(value, validate=True) for key, _, value in pairs}
        name, sha256 = TypeAdapter(tuple[Name, Name | None]).validate_python(
            (metadata.get("filename", b"upload"), metadata.get("sha256"))
        )
    except ValueError as error:
        raise Refusal(
            400, "Upload-Metadata must hold keys with printable, base64-coded values."
        ) from error
    sha256 = sha256 and sha256.lower()
    upload = await asyncio.to_thread(
        files.start_upload, store, caller.project, name, upload_length, sha256, upload_metadata
    )
    if not upload_length:
        async with _alone(caller.project, upload.id):
            await asyncio.to_thread(_settled, store, caller.project, upload.id)
    return Response(status_code=201, headers={"Location": f"/v1/uploads/{upload.id}"})


@router.head("/{ref}", dependencies=ALONE, response_class=Response)
def get_offset(store: Stored, caller: Caller, ref: Ref) -> Response:
    """How many bytes have arrived, which is where to resume."""
    upload, offset = _settled(store, caller.project, ref)
    headers = {"Upload-Offset": str(offset), "Upload-Length": str(upload.size)}
    if upload.tus_metadata:
        headers["Upload-Metadata"] = upload.tus_metadata
    return Response(headers=headers)


@router.patch("/{ref}", status_code=204, dependencies=[Depends(_expires), *ALONE])
async def append_to_upload(
    request: Request,
    response: Response,
    store: Stored,
    caller: Caller,
    ref: Ref,
    upload_offset: Count,
    upload_checksum: Annotated[str, Header()] = "",
) -> None:
    """More bytes, from `Upload-Offset` on. With the last, the upload becomes a file."""
    upload, offset = await asyncio.to_thread(files.get_upload, store, caller.project, ref)
    await asyncio.to_thread(files.touch_upload, store, upload.id)
    algorithm, _, expected = upload_checksum.partition(" ")
    if request.headers.get("content-type") != "application/offset+octet-stream":
        raise Refusal(415, "Send `Content-Type: application/offset+octet-stream`.")
    if algorithm not in ("", *ALGORITHMS):
        raise Refusal(400, f"Checksums may be {' or '.join(ALGORITHMS)}.")
    staged = store.staging(upload.project, upload.id)
    if not isinstance(upload, Upload) or upload_offset != offset:
        raise Refusal(
            409, f"The upload is at byte {offset:,} of {upload.size:,}, not at {upload_offset:,}."
        )
    files.admit(store, upload.size - offset)
    part, verified = hashlib.new(algorithm or "sha1"), not algorithm
    whole = hashlib.sha256()  # saves reading a file again that comes in one request
    hashes = [part] if algorithm else []
    if upload_offset == 0:
        hashes.append(whole)
    try:
        await transfer.append(request, staged, upload.size, hashes)
        verified = verified or base64.b64encode(part.digest()).decode() == expected
        if not verified:
            raise Refusal(
                460, "These bytes do not match their checksum, and were dropped. Send them again."
            )
        if (offset := staged.stat().st_size) < upload.size:
            await asyncio.to_thread(files.touch_upload, store, upload.id)
        elif upload_offset:
            await asyncio.to_thread(_finish, store, upload)
        else:
            await asyncio.to_thread(files.finish_upload, store, upload, whole.hexdigest())
    finally:
        if not verified:
            os.truncate(staged, upload_offset)
    response.headers["Upload-Offset"] = str(offset)


@router.delete("/{ref}", status_code=204, dependencies=ALONE)
def abandon_upload(store: Stored, caller: Caller, ref: Ref) -> None:
    """Remove its bytes, or the file that it has become if no job uses that."""
    upload, _ = files.get_upload(store, caller.project, ref)
    if isinstance(upload, Upload):
        files.drop_upload(store, upload)
    else:
        deletion.remove(store, upload, cascade=False)
