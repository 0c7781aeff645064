"""Upload and download on loopback, beside a bare Starlette route."""

import os
import subprocess
import sys
from pathlib import Path

import httpx
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from benchmarks.servers import Service, free_port, until
from benchmarks.timing import seconds, show


async def _bare_route(request: Request) -> Response:
    path = Path(os.environ["BARE_FILE"])
    if request.method == "GET":
        return FileResponse(path)
    with path.open("wb") as file:
        async for piece in request.stream():
            file.write(piece)
    return Response()


bare = Starlette(routes=[Route("/bare", _bare_route, methods=["GET", "POST"])])


def _rates(folder: Path, service: Service, bare_url: str, megabytes: int) -> None:
    source, repeats = folder / f"source-{megabytes}", 5 if megabytes > 100 else 21
    source.write_bytes(os.urandom(2**20) * megabytes)

    def rate(*arguments: str) -> float:
        token = f"Authorization: Bearer {service.token}"
        curl = ["curl", "-fsS", "-o", os.devnull, "-H", token, *arguments]
        return megabytes / seconds(lambda: subprocess.run(curl, check=True), repeats)

    send, ours = ["-X", "POST", "-T", str(source)], f"{service.url}/v1/files"
    show(
        f"Upload of {megabytes:,} MiB",
        "MiB/s",
        rate(*send, bare_url),
        rate(*send, f"{ours}?name=a"),
        "Ours also hashes the file and flushes it to disk.",
    )
    show(f"Download of {megabytes:,} MiB", "MiB/s", rate(bare_url), rate(f"{ours}/a/content"))


def transfer(folder: Path) -> None:
    port = free_port()
    url, app = f"http://127.0.0.1:{port}/bare", "benchmarks.transfer:bare"
    command = [sys.executable, "-m", "uvicorn", app, f"--port={port}", "--log-level=error"]
    server = subprocess.Popen(command, env=os.environ | {"BARE_FILE": str(folder / "bare")})
    try:
        with Service(folder / "home", 0) as service:
            until(lambda: httpx.post(url))
            for megabytes in (1024, 32):
                _rates(folder, service, url, megabytes)
    finally:
        server.terminate()
