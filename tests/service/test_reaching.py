"""Reaching the service and what it holds: proxies, awkward names, and a home that moves."""

import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from benchmarks.servers import Service, free_port, until
from voxelsight import Client, InputError, VoxelsightError, home
from voxelsight.http import connection
from voxelsight.http.client import route
from voxelsight.http.proxies import proxy_for

REMOTE = "http://voxelsight.invalid:8000"  # only ever named to a proxy of the test's own


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in os.environ:
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(connection, "FIRST_PATIENCE", 0.1)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("reaching") / "home", 0) as service:
        yield service


@pytest.fixture
def proxy():
    """One that reaches nothing, and remembers what it was asked."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_error(502)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_homes_token_goes_to_no_proxy(api, proxy, monkeypatch, variable, host):
    monkeypatch.setenv("VOXELSIGHT_HOME", str(api.home))
    monkeypatch.setenv(variable, proxy.url)
    assert Client(f"http://{host}:{api.port}").request("GET", "/v1/workers") == []
    assert proxy.asked == []


def test_which_addresses_go_through_a_proxy(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "proxy.invalid:1")
    monkeypatch.setenv("NO_PROXY", ".lab.invalid")
    for host in ("127.9.9.9", "[::1]", "0.0.0.0", "LOCALHOST", "a.localhost", "gpu.lab.invalid"):
        assert proxy_for(f"http://{host}:8000") is None
    assert proxy_for("https://localhost.invalid").address == "http://proxy.invalid:1"


def test_a_socks_proxy_is_ignored_on_loopback_and_explained_elsewhere(api, monkeypatch):
    socks = f"socks5://127.0.0.1:{free_port()}"
    assert api.command("workers", VOXELSIGHT_URL=api.url, ALL_PROXY=socks).returncode == 0
    monkeypatch.setitem(sys.modules, "socksio", None)
    for address, remedy in ((socks, "pip install socksio"), ("ftp://127.0.0.1:1", "socks5://")):
        monkeypatch.setenv("ALL_PROXY", address)
        with pytest.raises(InputError, match=f"ALL_PROXY.*{remedy}"):
            Client(REMOTE, "token").request("GET", "/v1/workers")


def test_a_proxy_that_is_dead_or_reaches_nothing_is_named_without_its_password(proxy, monkeypatch):
    for port in (free_port(), proxy.server_port):
        monkeypatch.setenv("HTTP_PROXY", f"http://me:secret@127.0.0.1:{port}")
        with pytest.raises(VoxelsightError) as error:
            Client(REMOTE, "token").request("GET", "/v1/workers")
        assert f"the proxy http://127.0.0.1:{port} (from HTTP_PROXY)" in str(error.value)
        assert "secret" not in str(error.value)
    assert set(proxy.asked) == {f"{REMOTE}/v1/workers"}


NAMES = ["sub-01/ses-1", "/", "a/steps", "a//b/", ".", "..", "../x", "a%2Fb", "100%", "a?b#c"]
NAMES += ["a+b c ", "a\\b;c", "é/脑", "/" * 255]


def test_any_name_that_is_accepted_can_be_looked_up(api):
    for seed, name in enumerate(NAMES):
        job = api.client.submit("draw-images", seed=seed, name=name)
        assert api.client.job(name).id == job.id, name
        assert api.client.cancel(name).id == job.id, name
        api.http.post("/v1/files", params={"name": name}, content=name.encode())
        assert api.http.get(route("files", name, "/content")).text == name


def test_a_file_with_no_usable_name_is_saved_under_its_id(api, tmp_path):
    file = api.http.post("/v1/files", params={"name": "x/.."}, content=b"a").json()["id"]
    assert api.command("files", "download", "x/..", "--out", tmp_path).returncode == 0
    assert (tmp_path / file).read_bytes() == b"a"


def test_commands_go_on_in_a_home_that_was_moved_while_it_ran(tmp_path, monkeypatch):
    monkeypatch.setenv("VOXELSIGHT_HOME", str(tmp_path / "old"))
    before, options = Client(progress=False), {"count": 2, "size": 32}
    try:
        first = before.wait(before.submit("draw-images", options=options))
        server = psutil.Process(int(home.running_service(tmp_path / "old")["pid"]))
        (tmp_path / "old").rename(tmp_path / "new")
        with pytest.raises(VoxelsightError, match="was moved or deleted"):
            before.job(first)
        monkeypatch.setenv("VOXELSIGHT_HOME", str(tmp_path / "new"))
        after = Client(progress=False)
        second = after.wait(after.submit("draw-images", options=options, seed=1))
        assert all(after.read(job, "images.npy") for job in (first, second))
        until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
        assert not (tmp_path / "old").exists()
    finally:
        for name in ("new", "old"):
            home.stop_service(tmp_path / name)


def test_a_long_wait_says_what_it_is_for(api, monkeypatch, capsys):
    monkeypatch.setattr(connection, "SILENCE", 0)
    answers = [connection.Busy("the disk is full")] * 2

    def attempt():
        if answers:
            raise answers.pop()

    api.client.request("GET", "/v1/workers")
    api.client.connection.patiently(attempt)
    assert capsys.readouterr().err == f"Waiting for {api.url} (the disk is full)\n"
