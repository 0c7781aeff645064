"""`voxelsight serve`: the API, its sweeper and its workers."""

import argparse
import json
import os
import signal
import socket
import sys
import threading
import time

import uvicorn
from filelock import Timeout

from voxelsight import __version__
from voxelsight.cards import visible_cards
from voxelsight.home import require_locks, running_service, service_lock
from voxelsight.schemas.errors import VoxelsightError
from voxelsight_api.app import make_app
from voxelsight_api.middleware import Traffic
from voxelsight_api.worker_pool import WorkerPool
from voxelsight_store import auth, logs
from voxelsight_store.home import hosts, moving
from voxelsight_store.jobs import sweeper, workers
from voxelsight_store.settings import Settings
from voxelsight_store.store import Store


def exit_when_idle(server: uvicorn.Server, store: Store, traffic: Traffic) -> None:
    """Stop the server once it has had no request and no job for `idle_seconds`."""
    while traffic.quiet_for() < store.settings.idle_seconds:
        time.sleep(1)
        if workers.has_work(store, ["short", "long"]):
            traffic.last = time.monotonic()
    server.should_exit = True


def serve(arguments: argparse.Namespace, settings: Settings) -> None:
    """Run the API and its workers until they are stopped."""
    try:
        listener = socket.create_server((arguments.host, arguments.port), backlog=2048)
    except OSError as error:
        raise VoxelsightError(
            f"Cannot listen on {arguments.host}:{arguments.port} ({error.strerror}). Choose "
            "another with --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    store = Store(settings)
    token = auth.owner_token(store)
    app = make_app(store)
    server = uvicorn.Server(
        uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=2)
    )
    host = "127.0.0.1" if arguments.host == "0.0.0.0" else arguments.host
    url = f"http://{host}:{listener.getsockname()[1]}"

    def leave(*_: object) -> None:
        server.should_exit = True

    crew = WorkerPool(arguments.workers, [card.id for card in visible_cards()], leave)
    app.state.started_trainers = crew.trainers
    address = settings.home / "service.json"
    # uvicorn raises the signal again once it has stopped, which must not skip the cleaning up.
    for name in (signal.SIGINT, signal.SIGTERM):
        signal.signal(name, leave)
    moving.leave_if_moved(settings.home)
    try:
        whereabouts = {
            "url": url,
            "pid": str(os.getpid()),
            "host": socket.gethostname(),
            "version": __version__,
        }
        address.with_suffix(".new").write_text(json.dumps(whereabouts))
        address.with_suffix(".new").replace(address)
        # The link signs in, so it goes to a terminal but never into a log file.
        link = f"{url}/#token={token}" if sys.stdout.isatty() else url
        print(f"Voxelsight is at {link}\nIts token is in {settings.home / 'token'}", flush=True)
        sweeper.start(store, storage=True)
        if arguments.exit_when_idle:
            threading.Thread(
                target=exit_when_idle, args=(server, store, app.state.traffic), daemon=True
            ).start()
        server.run([listener])
    finally:
        address.unlink(missing_ok=True)
        crew.stop()


def main() -> None:
    """Serve from the home, unless another service has it."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--exit-when-idle", action="store_true")
    logs.configure()
    # While a study is planned, a request waits this long for the interpreter after each of its
    # hundreds of system calls. Python's default is 5 ms.
    sys.setswitchinterval(0.0002)
    settings = Settings()
    try:
        require_locks(settings.home)
        if settings.database_url is None:  # first, since a lock may not reach other hosts
            hosts.claim(settings.home)
        with service_lock(settings.home).acquire(timeout=1):
            (settings.home / "service.json").unlink(missing_ok=True)
            serve(parser.parse_args(), settings)
    except Timeout:
        where = (running_service(settings.home) or {}).get("url", "another port or host")
        sys.exit(f"This home is being served at {where} already. `voxelsight stop` ends that.")
    except VoxelsightError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
