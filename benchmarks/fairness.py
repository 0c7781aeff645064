"""What one project's largest study, and its crowd of waiting clients, cost another project."""

import itertools
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import httpx
import psutil

from benchmarks.servers import Postgres, Redis, Service, until

STUDIES: dict[str, dict[str, Any]] = {
    "1,000 seeds": {"seeds": list(range(1000))},
    "1,000 folds": {"folds": {"count": 1000}},
}
SUBJECT = {"voxels": 140, "size": 32}  # with the default's 1,384 trials
BRIEF = {"size": 32, "input_size": 32, "steps": 2, "bank.candidates": 100}
CROWD = 1100


class Colleague:
    """Another project, which keeps listing, uploading, submitting and cancelling."""

    def __init__(self, service: Service) -> None:
        made = service.client.request("POST", "/v1/projects", json={"name": "colleague"})
        self.http, self.seeds = service.connect(made["secret"]), itertools.count()
        self.slowest = 0.0
        body = {"kind": "simulate", "options": SUBJECT}
        self.dataset = self.ask("POST", "jobs", json=body, headers={"Prefer": "wait=60"})["id"]

    def ask(self, method: str, path: str, **arguments: Any) -> Any:
        response = self.http.request(method, f"/v1/{path}", **arguments).raise_for_status()
        self.slowest = max(self.slowest, response.elapsed.total_seconds())
        return response.json()

    def fit(self) -> str:
        body = {"kind": "fit-ridge", "inputs": {"dataset": self.dataset}, "seed": next(self.seeds)}
        body["preset"] = "quick"  # or the first would wait for the workers to start
        return str(self.ask("POST", "jobs", json=body)["id"])

    @contextmanager
    def beside(self, label: str) -> Iterator[None]:
        """Prints how long the block took, and the slowest of our requests meanwhile."""
        done, errors = threading.Event(), []

        def keep_busy() -> None:
            try:
                while True:
                    self.ask("GET", "jobs")
                    self.ask("POST", "files?name=a", content=str(next(self.seeds)))
                    self.ask("POST", f"jobs/{self.fit()}/cancel")
                    if done.wait(0.2):
                        return
            except httpx.HTTPError as error:
                errors.append(error)

        self.slowest, began = 0, time.perf_counter()
        (thread := threading.Thread(target=keep_busy)).start()
        try:
            yield
        finally:
            taken = time.perf_counter() - began
            done.set()
            thread.join()
        assert not errors, errors
        print(f"  {label}: {taken:.1f} s; the colleague's slowest request {self.slowest:.2f} s")


def _jobs_ahead(service: Service, colleague: Colleague, study: str) -> int:
    """How many of the study's jobs start between the submission of another's job and its start."""

    def steps(state: str) -> list[dict[str, Any]]:
        found = service.http.get(f"/v1/jobs/{study}/steps", params={"state": state})
        return list(found.json()[:-1])

    until(lambda: len(steps("succeeded")) > 1)
    path = f"jobs/{colleague.fit()}"
    job = until(lambda: (shown := colleague.ask("GET", path))["started"] and shown)
    started = {step["id"]: step["started"] for step in steps("running") + steps("succeeded")}
    return sum(job["created"] < start < job["started"] for start in started.values())


def _crowd(service: Service, colleague: Colleague, path: str) -> None:
    request = (
        f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {service.token}\r\n"
        "Prefer: wait=60\r\n\r\n"
    )
    api, answers = psutil.Process(service.process.pid), Counter[str]()

    def load() -> str:
        time.sleep(2)
        return f"{api.cpu_percent(5):.0f} %"

    with ExitStack() as stack:
        crowd = []
        with colleague.beside(f"{CROWD:,} arrive at {path.rpartition('/')[2]}"):
            for _ in range(CROWD):
                address = "127.0.0.1", service.port
                crowd.append(stack.enter_context(socket.create_connection(address)))
                crowd[-1].sendall(request.encode())
                time.sleep(0.005)
        held, health = load(), service.http.get("/healthz").raise_for_status().elapsed
        for one in crowd:
            try:
                answers[one.recv(12, socket.MSG_DONTWAIT)[9:].decode()] += 1
            except BlockingIOError:
                answers["none yet"] += 1
    print(
        f"    answers {dict(answers)}; /healthz in {health.total_seconds():.3f} s; the API takes "
        f"{held} of a core, and {load()} once they have left"
    )


def _measure(service: Service) -> None:
    client, colleague = service.client, Colleague(service)
    for seed, (name, design) in enumerate(STUDIES.items()):
        dataset = client.wait(client.submit("simulate", options=SUBJECT, seed=seed))
        with colleague.beside(f"accepting {name} with all methods"):
            study = client.study({"S1": dataset}, preset="quick", options=BRIEF, **design)
        ahead = _jobs_ahead(service, colleague, study.id)
        print(f"  {ahead} of its jobs started ahead of the colleague's")
        with colleague.beside("listing its steps"):
            service.http.get(f"/v1/jobs/{study.id}/steps").raise_for_status()
        with colleague.beside("cancelling it"):
            client.cancel(study)
        with colleague.beside("deleting it with its dataset"):
            client.delete(dataset, cascade=True)


def fairness(folder: Path) -> None:
    with Postgres() as postgres, Redis() as redis:
        cluster = {"database_url": postgres.new_database(), "broker_url": redis.url}
        for name, settings in (("SQLite", {}), ("PostgreSQL and Redis", cluster)):
            print(name)
            with Service(folder / name, None, **settings) as service:
                _measure(service)


def crowd(folder: Path) -> None:
    with Service(folder / "home", 0) as service:
        worker = service.add_worker("--queue=short")
        colleague = Colleague(service)
        worker.terminate()
        worker.wait()
        job = service.client.submit("draw-images", name="job")
        for path in ("/v1/jobs/job", f"/v1/jobs/{job.id}/events"):
            _crowd(service, colleague, path)
