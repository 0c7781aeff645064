"""Clients that upload, submit, cancel and delete at once, and an audit of what that left."""

import hashlib
import io
import os
import queue
import random
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
from sqlalchemy import select

from benchmarks.servers import Service, until
from voxelsight import Client, VoxelsightError
from voxelsight.http import downloads
from voxelsight.http.client import route
from voxelsight.schemas.resources import Job
from voxelsight_store.blobs import strays, verification
from voxelsight_store.blobs.objects import OWNER, file_path
from voxelsight_store.db import tables
from voxelsight_store.jobs import damage
from voxelsight_store.settings import Settings
from voxelsight_store.store import Store

PROJECTS = 4
PICTURES = 64
ROUND = 20  # this many turns in a row that share a file upload the same one


@contextmanager
def store_of(service: Service) -> Iterator[Store]:
    with mock.patch.dict(os.environ, service.env):
        store = Store(Settings())
        try:
            yield store
        finally:
            store.engine.dispose()


def _pictures(turn: int) -> np.ndarray:
    return np.random.default_rng(turn).integers(256, size=(PICTURES, 32, 32, 3), dtype=np.uint8)


class CrowdClient(threading.Thread):
    """One client. It does one thing for each turn that it takes, and remembers what it is owed."""

    def __init__(self, client: Client, turns: "queue.Queue[int | None]", folder: Path) -> None:
        super().__init__(daemon=True)
        self.client, self.turns, self.folder = client, turns, folder
        self.kept: dict[str, int] = {}  # succeeded jobs, each with the turn that chose its pictures
        self.cancelled: set[str] = set()
        self.files: dict[str, str] = {}  # SHA-256 by id
        self.done, self.failure = Counter[str](), None

    def _upload(self, name: str, content: bytes) -> str:
        (path := self.folder / name).write_bytes(content)

        def upload() -> str | None:
            try:
                return self.client.upload(path)
            except VoxelsightError as error:
                if "disk has no room" not in str(error):  # the right answer while it is full
                    raise
                return None

        file: str = until(upload)
        path.unlink()
        self.files[file] = hashlib.sha256(content).hexdigest()
        return file

    def _submit(self, turn: int) -> Job:
        np.save(content := io.BytesIO(), _pictures(turn))
        file = self._upload(f"{turn}.npy", content.getvalue())
        return self.client.submit("import-images", {"files": file})

    def _remove(self, job: Job) -> None:
        self.client.delete(job, cascade=True)
        del self.files[job.inputs["files"][0]]

    def share_a_file(self, turn: int) -> None:
        self._upload(f"shared-{turn // ROUND}", random.Random(turn // ROUND).randbytes(2**18))

    def run_a_job(self, turn: int) -> None:
        self.kept[self.client.wait(self._submit(turn)).id] = turn

    def cancel(self, turn: int) -> None:
        job = self.client.cancel(self._submit(turn))
        if job.state == "succeeded":
            self.kept[job.id] = turn
        else:
            self.cancelled.add(job.id)

    def cancel_and_resume(self, turn: int) -> None:
        self.cancel(turn)
        self.run_a_job(turn)

    def delete_at_once(self, turn: int) -> None:
        self._remove(self._submit(turn))

    def delete_when_done(self, turn: int) -> None:
        self._remove(self.client.wait(self._submit(turn)))

    def run(self) -> None:
        actions = [self.share_a_file, self.run_a_job] * 2
        actions += [self.cancel, self.cancel_and_resume, self.delete_at_once, self.delete_when_done]
        try:
            while (turn := self.turns.get()) is not None:
                (action := random.Random(turn).choice(actions))(turn)
                self.done[action.__name__] += 1
        except Exception as error:
            self.failure = error


class Crowd:
    """Clients in several projects. Any error but "the disk is full" counts as a failure."""

    def __init__(self, service: Service, size: int, folder: Path) -> None:
        self.service, self.turn = service, 0
        self.turns: queue.Queue[int | None] = queue.Queue()
        self.projects = [f"lab-{number}" for number in range(min(PROJECTS, size // 2))]
        tokens = [
            service.client.request("POST", "/v1/projects", json={"name": name})["secret"]
            for name in self.projects
        ]
        self.members = []
        for number in range(size):
            (own := folder / f"client-{number}").mkdir()
            client = Client(service.url, tokens[number % len(tokens)], progress=False)
            self.members.append(CrowdClient(client, self.turns, own))
            self.members[-1].start()

    def check(self) -> None:
        for member in self.members:
            if member.failure:
                raise member.failure

    def give_turns(self, count: int) -> None:
        self.check()
        for _ in range(count):
            self.turns.put(self.turn)
            self.turn += 1

    def finish(self) -> None:
        for _ in self.members:
            self.turns.put(None)
        for member in self.members:
            member.join()
        self.check()

    def _nothing_is_lost(self) -> int:
        """Returns how many jobs needed more than one attempt."""
        retried = 0
        for member in self.members:
            client = member.client
            for job_id, turn in member.kept.items():
                job = client.job(job_id)
                assert client.read(job, "images.npy").endswith(_pictures(turn).tobytes()), job_id
                states = [event.data.get("state") for event in client.events(job)]
                assert states.count("succeeded") == 1, job_id
                retried += job.attempt > 1
            for file, sha256 in member.files.items():
                content = downloads.read(client.connection, route("files", file, "/content"))
                assert hashlib.sha256(content).hexdigest() == sha256, file
        return retried

    def _nothing_is_doubled_or_left(self, store: Store) -> None:
        """After one round of the sweeper, rows and bytes are just those that clients are owed."""
        for project in self.projects:
            strays.sweep_storage(store, project)
        with store.sessions() as session:
            jobs = session.scalars(select(tables.Job)).all()
            files = session.scalars(select(tables.File)).all()
            assert not session.scalars(select(tables.Upload.id)).all()
        owed = {job: "succeeded" for member in self.members for job in member.kept}
        owed |= {job: "cancelled" for member in self.members for job in member.cancelled}
        assert {job.id: job.state for job in jobs} == owed
        assert {f.id for f in files} == {file for member in self.members for file in member.files}
        assert len({(file.project, file.sha256) for file in files}) == len(files)
        named = {OWNER, *map(file_path, files)}
        for job in jobs:
            named |= {file.path for file in damage.outputs_of(store, job.id).values()}
        home = self.service.home
        stored = [path for path in (home / "objects").rglob("*") if path.is_file()]
        assert not {str(path.relative_to(home / "objects")) for path in stored} ^ named
        assert not list(home.glob("uploads/*/*"))
        copies = {
            path.name for kind in ("cache", "scratch") for path in home.glob(f"workers/*/{kind}/*")
        }
        assert copies <= {*owed, *(file.id for file in files)}
        assert not verification.verify(store).problems

    def audit(self) -> str:
        retried = self._nothing_is_lost()
        with store_of(self.service) as store:
            self._nothing_is_doubled_or_left(store)
        done = sum((member.done for member in self.members), Counter[str]())
        return (
            f"{len(self.members)} clients did {done.total():,} things with no error, and nothing "
            f"was lost, doubled or left behind: {dict(done)}. Of the "
            f"{sum(len(member.kept) for member in self.members):,} jobs kept, {retried} needed "
            "another attempt"
        )
