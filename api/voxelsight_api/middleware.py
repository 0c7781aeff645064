"""What every request passes first: the Host check, the body limit, an id, logs and metrics."""

import logging
import secrets
import time

from prometheus_client import CollectorRegistry, Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voxelsight_api import names
from voxelsight_api.problems import problem
from voxelsight_store import logs

MAX_JSON_BYTES = 4 * 2**20
log = logging.getLogger(__name__)


class Traffic:
    """The server's requests: how many are open, when the last ended, and their times."""

    def __init__(self) -> None:
        self.open, self.last = 0, time.monotonic()
        self.registry = CollectorRegistry()
        self.seconds = Histogram(
            "voxelsight_request_seconds",
            "Time to answer.",
            ["method", "route", "status"],
            registry=self.registry,
        )

    def quiet_for(self) -> float:
        """Seconds for which no request has been open."""
        return 0 if self.open else time.monotonic() - self.last


class RequestMiddleware:
    """Refuses a wrong host or an oversized body, and stamps, times and logs the rest."""

    def __init__(self, app: ASGIApp, hosts: list[str], traffic: Traffic) -> None:
        self.app, self.hosts, self.traffic = app, hosts, traffic

    def _handler(self, scope: Scope) -> ASGIApp:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if host not in self.hosts and host.rpartition(":")[0] not in self.hosts:
            return problem(
                400,
                f"This server does not answer to the name {host}. Add it to "
                "VOXELSIGHT_ALLOWED_HOSTS there.",
            )
        # FastAPI reads a JSON body whole, and before it checks the token. Uploads stream instead.
        if not scope["path"].startswith(("/v1/files", "/v1/uploads")):
            if "transfer-encoding" in headers:
                return problem(411, "Send a Content-Length with the request.")
            if int(headers.get("content-length", 0)) > MAX_JSON_BYTES:
                return problem(
                    413,
                    f"A request may have at most {MAX_JSON_BYTES:,} bytes. Upload data as files.",
                )
        return self.app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        scope["path"] = names.path_to_route(scope)
        request_id, status, start = secrets.token_hex(8), 500, time.monotonic()
        logs.request_id.set(request_id)
        is_tus, state = scope["path"].startswith("/v1/uploads"), scope.setdefault("state", {})
        if is_tus and scope["method"] == "POST":  # for clients that cannot send the other methods
            wanted = Headers(scope=scope).get("x-http-method-override")
            scope["method"] = wanted if wanted in ("PATCH", "DELETE") else "POST"

        async def stamp(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = MutableHeaders(scope=message)
                headers.update(
                    {
                        "X-Request-Id": request_id,
                        "X-Content-Type-Options": "nosniff",
                        "Cache-Control": "no-store",
                    }
                )
                if status == 503:
                    headers.setdefault("Retry-After", "1")
                if is_tus:
                    headers.update({"Tus-Resumable": "1.0.0"} | state.get("headers", {}))
            await send(message)

        self.traffic.open += 1
        try:
            return await self._handler(scope)(scope, receive, stamp)
        finally:
            self.traffic.open -= 1
            self.traffic.last = time.monotonic()
            route = getattr(scope.get("route"), "path", "none")
            self.traffic.seconds.labels(scope["method"], route, status).observe(
                self.traffic.last - start
            )
            if scope["method"] != "GET" or status >= 400:  # polling would drown the rest
                log.info("%s %s %d", scope["method"], scope["path"], status)
