"""Moving bytes in and out without holding them in memory."""

import asyncio
import mimetypes
import os
import re
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, Protocol
from urllib.parse import quote

from fastapi import HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from voxelsight.schemas.digests import repr_digest
from voxelsight_api.problems import problem
from voxelsight_store.blobs import checksums
from voxelsight_store.blobs.checksums import Damaged, StoredFile
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs import damage
from voxelsight_store.store import Store

STALL_SECONDS = 60
BATCH_BYTES = 2**22
BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class Hash(Protocol):
    """Any of hashlib's."""

    def update(self, data: bytes, /) -> None:
        """Take in more bytes."""


def _write(file: BinaryIO, pieces: list[bytes]) -> None:
    try:
        file.writelines(pieces)
    except OSError:
        file.close()  # the batches behind this one must not land after a gap
        raise
    # This sets the disk to work now, so that little is left for the flush at the end, and it frees
    # the pages that are on disk already, which the next batch then reuses.
    if sys.platform == "linux":
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _hash(running: Hash, pieces: list[bytes]) -> None:
    for piece in pieces:
        running.update(piece)


async def _batches(request: Request, room: int) -> AsyncIterator[list[bytes]]:
    """The body, a few MiB at a time. What came before a cut is given too."""
    stream, pieces, held = request.stream(), list[bytes](), 0
    try:
        while True:
            async with asyncio.timeout(STALL_SECONDS):
                piece = await anext(stream)
            if (room := room - len(piece)) < 0:
                raise Refusal(413, "The upload goes past the size that was announced.")
            pieces.append(piece)
            if not piece or (held := held + len(piece)) > BATCH_BYTES:
                yield pieces
                pieces, held = [], 0
            if not piece:
                return
    except (TimeoutError, ClientDisconnect):
        yield pieces
        raise


async def append(request: Request, target: Path, limit: int, hashes: Sequence[Hash]) -> None:
    """Add the request's body to `target`, which may grow to `limit` bytes.

    Writing and each hash have a thread of their own, and run a few batches behind the network.
    """
    loop, behind = asyncio.get_running_loop(), deque[Awaitable[object]]()
    with target.open("ab") as file, ExitStack() as stack:
        work = [partial(_write, file), *(partial(_hash, running) for running in hashes)]
        lanes = [(stack.enter_context(ThreadPoolExecutor(1)), part) for part in work]
        try:
            async for pieces in _batches(request, limit - file.tell()):
                behind.extend(loop.run_in_executor(*lane, pieces) for lane in lanes)
                while len(behind) > 4 * len(lanes):
                    await behind.popleft()
        except TimeoutError as error:
            raise Refusal(408, f"No bytes came for {STALL_SECONDS} seconds.") from error
        finally:
            outcomes = await asyncio.gather(*behind, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome


def attachment(name: str) -> dict[str, str]:
    """Headers that keep a user's file from running as a page of ours."""
    return {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Security-Policy": "sandbox",
    }


def reporting_damage[Piece](store: Store, pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Damage that shows once an answer has begun cuts it. The client's next try is told why."""
    try:
        yield from pieces
    except Damaged as damaged:
        damage.record(store, damaged)
        raise


def explain_damage(request: Request, damaged: Exception) -> Response:
    """The application's handler for `Damaged`."""
    assert isinstance(damaged, Damaged)
    damage.record(store := request.app.state.store, damaged)
    if anew := damage.made_anew(store, damaged):
        return problem(damaged.status, f"{damaged.cause}\nIt has been made again: use {anew}.")
    return problem(damaged.status, str(damaged))


def download(store: Store, file: StoredFile, name: str, wanted: str | None) -> StreamingResponse:
    """`wanted` is a Range header. As RFC 9110 allows, anything but one range is ignored."""
    size, objects = file.size, store.objects
    headers, start, stop = attachment(name) | {"Accept-Ranges": "bytes"}, 0, size
    if part := re.fullmatch(r"bytes=(?:(\d{1,18})-(\d{0,18})|-(\d{1,18}))", wanted or ""):
        start = int(part[1]) if part[1] else max(0, size - int(part[3]))
        stop = min(size, int(part[2]) + 1) if part[2] else size
        if start >= stop:
            raise HTTPException(
                416, f"The file has {size:,} bytes.", {"Content-Range": f"bytes */{size}"}
            )
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        checksums.check_once(objects, file)
        body = objects.stream(file.path, start, stop)
    else:
        if file.suspect:
            checksums.check(objects, file)
        pieces = checksums.read_checked(objects, file)
        first = list(islice(pieces, 1))  # all of a small file, so that its damage is named at once
        body = reporting_damage(store, chain(first, pieces))
    headers["Content-Length"] = str(stop - start)
    if file.sha256:
        headers["Repr-Digest"] = repr_digest(bytes.fromhex(file.sha256))
    media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
    return StreamingResponse(body, 206 if part else 200, headers, media_type)
