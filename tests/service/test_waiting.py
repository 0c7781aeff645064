"""Long polls and event streams: their bound, and their end when the client leaves."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from benchmarks.servers import Service, until
from voxelsight.http import connection
from voxelsight.schemas.errors import JobFailed

SHARE = 4
WAIT = {"Prefer": "wait=1"}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    home = tmp_path_factory.mktemp("waiting") / "home"
    with Service(home, 0, max_waiting_requests=2 * SHARE) as running:
        yield running


@pytest.fixture
def job(api):
    return api.client.submit("draw-images").id


@contextmanager
def share_taken(api, path):
    """Requests that nobody reads the answers to, until the project is refused another."""
    request = (
        f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {api.token}\r\n"
        "Prefer: wait=60\r\n\r\n"
    )
    with ExitStack() as stack:

        def is_full():
            held = stack.enter_context(socket.create_connection(("127.0.0.1", api.port), 0.2))
            held.sendall(request.encode())
            return held.recv(12).endswith(b"503")

        until(is_full, 30)
        yield


@pytest.mark.parametrize("route", ["", "/events"], ids=["polls", "streams"])
def test_a_project_is_refused_past_its_share_until_its_clients_leave(api, job, route):
    path = f"/v1/jobs/{job}"
    made = api.client.request("POST", "/v1/projects", json={"name": f"other{len(route)}"})
    with share_taken(api, path + route):
        refusal = api.http.get(path, headers=WAIT)
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
        assert f"has {SHARE} long polls and event streams" in refusal.json()["detail"]
        assert api.http.get(f"{path}/events").status_code == 503
        for harmless in ("/healthz", path, f"{path}/events?follow=false"):
            assert api.http.get(harmless).status_code == 200
        body = {"kind": "simulate", "name": "refused"}
        assert api.http.post("/v1/jobs", json=body, headers=WAIT).status_code == 503
        assert api.http.get("/v1/jobs/refused").status_code == 404
        theirs = api.connect(made["secret"]).post("/v1/jobs", json=body, headers=WAIT)
        assert theirs.status_code == 202
    until(lambda: api.http.get(path, headers=WAIT).is_success, 30)  # they had asked for a minute


def test_the_client_waits_on_while_its_long_polls_are_refused(api, job, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE", 0)

    def refusals():
        return api.log.read_text().count(f"GET /v1/jobs/{job} 503")

    with ThreadPoolExecutor() as pool, share_taken(api, f"/v1/jobs/{job}/events"):
        before, waiting = refusals(), pool.submit(api.client.wait, job)
        until(lambda: waiting.done() or refusals() >= before + 3)
        api.client.cancel(job)
        with pytest.raises(JobFailed, match="was cancelled"):
            waiting.result()


@pytest.mark.parametrize("ending", ["cancel", "delete"])
def test_a_stream_ends_with_its_job(api, job, ending):
    with api.http.stream("GET", f"/v1/jobs/{job}/events") as stream:
        lines = stream.iter_lines()
        assert next(lines) == "event: state"
        getattr(api.client, ending)(job)
        assert ('"cancelled"' in "".join(lines)) == (ending == "cancel")


def test_a_stream_numbers_its_events_and_replays_from_the_last_one_seen(api, job):
    api.client.cancel(job)

    def read(**headers):
        answer = api.http.get(f"/v1/jobs/{job}/events", headers=headers)
        assert answer.headers["content-type"].startswith("text/event-stream")
        blocks = answer.text.removesuffix("\n\n").split("\n\n")
        return [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks]

    queued, cancelled = read()
    assert (queued["id"], queued["event"], cancelled["id"]) == ("1", "state", "2")
    assert json.loads(cancelled["data"])["data"]["state"] == "cancelled"
    assert read(**{"Last-Event-ID": "1"}) == [cancelled]
    assert api.http.get("/v1/jobs/nothing/events").json()["status"] == 404
