"""Jobs that a release left queued, with its messages in the broker, finish after an upgrade."""

import json

import pytest

from benchmarks.servers import Service, until
from tests.stored.test_releases import RELEASES, run_release
from voxelsight_store.broker.queue import QUEUES
from voxelsight_store.jobs import dispatch
from voxelsight_store.settings import Settings
from voxelsight_store.store import Store

SUBMIT = """
import json, sys
from pathlib import Path
from benchmarks.servers import Service

with Service(Path(sys.argv[1]), 0, **json.loads(sys.argv[2])) as service:
    def draw(seed):
        return service.client.submit("draw-images", options={"count": 9, "size": 32}, seed=seed)

    for seed in range(1, 6):
        service.client.cancel(draw(seed))
    subject = {"train_stimuli": 6, "test_stimuli": 2, "voxels": 14, "size": 32}
    service.client.submit("simulate", {"images": draw(0)}, subject, name="last")
"""


@pytest.mark.parametrize("release", RELEASES)
def test_a_releases_queue_is_worked_off(release, backend, tmp_path, monkeypatch):
    home = tmp_path / "home"
    run_release(RELEASES[release], tmp_path, "-c", SUBMIT, home, json.dumps(backend))
    monkeypatch.setenv("VOXELSIGHT_HOME", str(home))
    store = Store(Settings(**backend))
    assert dispatch.messages(store, "short") >= 6
    with Service(home, 0, **backend) as service:
        service.add_worker("--queue=short")
        assert service.client.wait("last").attempt == 1
        until(lambda: not any(dispatch.messages(store, queue) for queue in QUEUES))
    store.engine.dispose()
