"""HTTP to a Voxelsight server, with retries. Every request of ours is safe to repeat."""

import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

import httpx

from voxelsight import __version__, home
from voxelsight.schemas.errors import InputError, VoxelsightError

ResultT = TypeVar("ResultT")
FIRST_PATIENCE = 2.0  # seconds; a server that never answered is more likely down than restarting
PATIENCE = 120.0


class Busy(Exception):
    """The server asks us to try again."""


class Connection:
    def __init__(self, url: str | None, token: str | None) -> None:
        self.url = url or os.environ.get("VOXELSIGHT_URL") or None
        self.token = token or os.environ.get("VOXELSIGHT_TOKEN") or None
        if self.url and not self.url.startswith(("http://", "https://")):
            raise InputError(
                f"The server's address is {self.url}. Start it with http:// or https://."
            )
        # The local service is plain HTTP on loopback. It needs no certificates, which are slow to
        # load, and a proxy from the environment must not be handed its token and data.
        self.http = httpx.Client(
            timeout=httpx.Timeout(600, connect=5), trust_env=bool(self.url), verify=bool(self.url)
        )
        self.answered = False

    def locate(self, start: bool = True) -> tuple[str, str | None]:
        """The server's address and our token."""
        folder = home.home_folder(create=not self.url)
        service = home.running_service(folder) if folder.exists() else None
        url = self.url or (service and service["url"])
        if not url:
            # A service that was stopped on purpose removed its address; one that crashed did not.
            if not (start or (folder / "service.json").exists()):
                raise Busy(f"it has stopped; see {folder / 'service.log'}")
            url = home.start_service(folder)
        is_local = not self.url or (
            service and service["url"] == url.rstrip("/").replace("localhost", "127.0.0.1")
        )
        if is_local and not self.answered:
            home.refuse_other_release(folder)
        return url.rstrip("/"), self.token or (
            (folder / "token").read_text().strip() if is_local else None
        )

    def send(
        self, method: str, path: str, start: bool = True, stream: bool = False, **arguments: Any
    ) -> httpx.Response:
        """One try. A refusal becomes an error with the server's own message."""
        url, token = self.locate(start)
        request = self.http.build_request(method, url + path, **arguments)
        if token:
            request.headers["Authorization"] = f"Bearer {token.strip()}"
        response = self.http.send(request, stream=stream)
        self.answered = True
        if response.is_success:
            return response
        response.read()
        is_problem = (
            response.headers.get("content-type") == "application/problem+json" and response.content
        )
        detail = (
            response.json()["detail"]
            if is_problem
            else f"{url} answered {response.status_code} {response.reason_phrase}."
        )
        if response.status_code == 404 and detail == "Not Found":  # no route, rather than no item
            detail = (
                f"{url} has no {path}. Check the address, and that the server is no older than "
                f"this client ({__version__})."
            )
        if response.status_code in (408, 423, 502, 503, 504) or (
            method == "PATCH" and response.status_code == 409
        ):
            raise Busy(detail)
        raise InputError(detail) if response.is_client_error else VoxelsightError(detail)

    def patiently(
        self, attempt: Callable[[], ResultT], position: Callable[[], int] = int
    ) -> ResultT:
        """Try until the server has been away too long. A cut after some progress starts afresh."""
        began, pause = None, 0.1
        while True:
            before = position()
            try:
                return attempt()
            except (httpx.TransportError, Busy) as error:
                began = began if began and position() <= before else time.monotonic()
                if time.monotonic() - began > (PATIENCE if self.answered else FIRST_PATIENCE):
                    raise VoxelsightError(
                        f"Cannot reach {self.url or 'the local service'} "
                        f"({error or type(error).__name__}). "
                        "Start it with `voxelsight serve`, or check VOXELSIGHT_URL."
                    ) from error
                time.sleep(pause := min(2 * pause, 2))

    def request(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        return self.patiently(lambda: self.send(method, path, **arguments))
