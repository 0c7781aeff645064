"""Moving bytes in and out without holding them in memory."""

import asyncio
import mimetypes
import re
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

from fastapi import HTTPException, Request
from fastapi.responses import StreamingResponse

from voxelsight_store.errors import Refusal
from voxelsight_store.objects import PIECE, Objects

STALL_SECONDS = 60
BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class Hash(Protocol):
    def update(self, data: bytes, /) -> None: ...


async def append(request: Request, target: Path, limit: int, hashes: list[Hash]) -> None:
    """Add the request's body to `target`, which may grow to `limit` bytes."""
    with target.open("ab") as file:

        def write(pieces: list[bytes]) -> None:
            for piece in pieces:
                file.write(piece)
                for running in hashes:
                    running.update(piece)

        size, pieces = file.tell(), list[bytes]()
        writing = asyncio.create_task(
            asyncio.sleep(0)
        )  # the last batch is written as the next comes
        try:
            stream = request.stream()
            while piece := await asyncio.wait_for(anext(stream), STALL_SECONDS):
                if (size := size + len(piece)) > limit:
                    raise Refusal(
                        413, f"The upload goes past the {limit:,} bytes that were announced."
                    )
                pieces.append(piece)
                if sum(map(len, pieces)) > 4 * PIECE:
                    await writing
                    writing, pieces = asyncio.create_task(asyncio.to_thread(write, pieces)), []
        except TimeoutError as error:
            raise Refusal(408, f"No bytes came for {STALL_SECONDS} seconds.") from error
        finally:
            await writing
            await asyncio.to_thread(write, pieces)


def attachment(name: str) -> dict[str, str]:
    """Headers that keep a user's file from running as a page of ours."""
    return {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Security-Policy": "sandbox",
    }


def download(
    objects: Objects, path: str, name: str, size: int, wanted: str | None
) -> StreamingResponse:
    """`wanted` is a Range header. As RFC 9110 allows, anything but one range is ignored."""
    headers, start, stop = attachment(name) | {"Accept-Ranges": "bytes"}, 0, size
    if part := re.fullmatch(r"bytes=(?:(\d{1,18})-(\d{0,18})|-(\d{1,18}))", wanted or ""):
        start = int(part[1]) if part[1] else max(0, size - int(part[3]))
        stop = min(size, int(part[2]) + 1) if part[2] else size
        if start >= stop:
            raise HTTPException(
                416, f"The file has {size:,} bytes.", {"Content-Range": f"bytes */{size}"}
            )
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
    headers["Content-Length"] = str(stop - start)
    media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
    return StreamingResponse(
        objects.stream(path, start, stop), 206 if part else 200, headers, media_type
    )
