"""HTTP to a Voxelsight server, with retries. Every request of ours is safe to repeat."""

import itertools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import httpx

from voxelsight import __version__, home
from voxelsight.http.proxies import Proxy, proxy_for
from voxelsight.schemas.errors import InputError, VoxelsightError
from voxelsight.schemas.resources import Problem

FIRST_PATIENCE = 2.0  # seconds; a server that never answered is more likely down than restarting
PATIENCE = 120.0
SILENCE = 5.0  # after which we say what we are waiting for


class Busy(Exception):
    """The server asks us to try again."""


class Taken(Busy):
    """Another client is uploading the same file, which takes as long as it takes."""


class Connection:
    """To the server at `url`, or at VOXELSIGHT_URL, or else to the local service."""

    def __init__(self, url: str | None, token: str | None) -> None:
        self.url = url or os.environ.get("VOXELSIGHT_URL") or None
        self.token = token or os.environ.get("VOXELSIGHT_TOKEN") or None
        if self.url and not self.url.startswith(("http://", "https://")):
            raise InputError(
                f"The server's address is {self.url}. Start it with http:// or https://."
            )
        try:
            self.proxy = proxy_for(self.url) if self.url else None
        except httpx.InvalidURL as error:
            raise InputError(f"The server's address {self.url} is not valid: {error}.") from error
        self.clients: dict[Proxy | None, httpx.Client] = {}
        self.answered = False

    def _client(self) -> httpx.Client:
        """With a transport of our own, httpx takes no proxy from the environment by itself."""
        if self.proxy not in self.clients:
            verify = (self.url or "").startswith("https")  # certificates are slow to load
            self.clients[self.proxy] = httpx.Client(
                timeout=httpx.Timeout(600, connect=5),
                transport=(
                    self.proxy.transport(verify)
                    if self.proxy
                    else httpx.HTTPTransport(verify=verify)
                ),
            )
        return self.clients[self.proxy]

    def locate(self, start: bool = True) -> tuple[str, str | None]:
        """The server's address and our token."""
        folder = home.home_folder(create=not (self.url or self.answered))
        if not self.url and self.answered and not (folder / "token").exists():
            raise VoxelsightError(
                f"The home {folder} was moved or deleted while this ran.\n"
                "Set VOXELSIGHT_HOME to where it is now, and run the same again."
            )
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
        if is_local:
            self.proxy = None  # under whatever name it is served, the home's token stays here
            if not self.answered:
                home.refuse_other_release(folder)
        return url.rstrip("/"), self.token or (
            (folder / "token").read_text().strip() if is_local else None
        )

    def _through(self) -> str:
        return f" through {self.proxy}" if self.proxy else ""

    def send(
        self,
        method: str,
        path: str,
        start: bool = True,
        stream: bool = False,
        may_be_gone: bool = False,
        **arguments: Any,
    ) -> httpx.Response:
        """One try. A refusal becomes an error with the server's own message."""
        url, token = self.locate(start)
        http = self._client()
        request = http.build_request(method, url + path, **arguments)
        if token:
            request.headers["Authorization"] = f"Bearer {token.strip()}"
        response = http.send(request, stream=stream)
        is_problem = response.headers.get("content-type") == "application/problem+json"
        if response.is_success or is_problem:  # anything else may be a proxy's own answer
            self.answered = True
        if response.is_success or (may_be_gone and response.status_code == 404):
            return response
        response.read()
        raise self._refusal(response, is_problem, url, path)

    def _refusal(
        self, response: httpx.Response, is_problem: bool, url: str, path: str
    ) -> Exception:
        status, method = response.status_code, response.request.method
        detail = f"{url}{self._through()} answered {status} {response.reason_phrase}."
        if is_problem and response.content:
            problem = Problem.model_validate_json(response.content)
            detail = problem.detail
            if status == 404 and problem.is_bare:  # no route, rather than no item
                detail = (
                    f"{url} has no {path}. Check the address, and that the server is no older than "
                    f"this client ({__version__})."
                )
        if status == 423:
            return Taken("another client is uploading the same file")
        was_cut = status == 500 and not is_problem  # a server that stops ends long polls this way
        if was_cut or status in (408, 502, 503, 504) or (method == "PATCH" and status == 409):
            return Busy(detail)
        return InputError(detail) if response.is_client_error else VoxelsightError(detail)

    def patiently[ResultT](
        self, attempt: Callable[[], ResultT], position: Callable[[], int] = int
    ) -> ResultT:
        """Try until the server has been away too long. A cut after some progress starts afresh."""
        began, pause, said = None, 0.1, False
        while True:
            before = position()
            try:
                return attempt()
            except (httpx.TransportError, Busy) as error:
                began = began if began and position() <= before else time.monotonic()
                waited = time.monotonic() - began
                server = f"{self.url or 'the local service'}{self._through()}"
                cause = str(error) or type(error).__name__
                if isinstance(error, Taken):
                    began = max(began, time.monotonic() - SILENCE)
                elif waited > (PATIENCE if self.answered else FIRST_PATIENCE):
                    remedy = (
                        "Check the proxy and VOXELSIGHT_URL, or add the server to NO_PROXY."
                        if self.proxy
                        else "Start it with `voxelsight serve`, or check VOXELSIGHT_URL."
                    )
                    raise VoxelsightError(f"Cannot reach {server} ({cause}). {remedy}") from error
                if waited > SILENCE and not said:
                    print(f"Waiting for {server} ({cause})", file=sys.stderr)
                    said = True
                time.sleep(pause := min(2 * pause, 2))

    def request(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        """As `send`, and tried again while the server is away or busy."""
        tries = itertools.count()

        def attempt() -> httpx.Response:
            # A deletion whose answer was lost has happened all the same.
            may_be_gone = next(tries) > 0 and method == "DELETE"
            return self.send(method, path, may_be_gone=may_be_gone, **arguments)

        return self.patiently(attempt)
