import shutil
import signal

import psutil
import pytest
import redis as redis_py

from benchmarks.endurance import survive
from benchmarks.servers import Redis, Service, until
from tests.conftest import SMALL_SUBJECT, needs
from tests.service.conftest import ENDLESS
from voxelsight_store.broker.queue import TASK, make_celery
from voxelsight_store.settings import Settings


def train(client, **options):
    shapes = client.submit("draw-images", options={"count": 20, "size": 32})
    return client.submit("train-generator", {"images": shapes}, ENDLESS | options, preset="quick")


def stored(service, kind):
    return [path for path in (service.home / "objects/default" / kind).rglob("*") if path.is_file()]


def test_a_training_that_is_interrupted_in_every_way_ends_with_the_same_weights(tmp_path):
    with Service(tmp_path / "home", 0, lease_seconds=3, checkpoint_seconds=0.5) as service:
        client, worker = service.client, service.add_worker()
        job = train(client, steps=1000)

        def advance():
            start = client.job(job).progress
            until(
                lambda: (
                    (now := client.job(job)).state == "running"
                    and now.progress > start + 0.1
                    and stored(service, "checkpoints")
                )
            )

        advance()
        psutil.Process(worker.pid).children()[0].kill()
        until(lambda: client.job(job).attempt == 2)
        advance()
        (runner,) = psutil.Process(worker.pid).children()
        worker.kill()
        until(lambda: not runner.is_running() or runner.status() == "zombie")
        worker = service.add_worker()
        until(lambda: client.job(job).attempt == 3)
        advance()
        worker.send_signal(signal.SIGTERM)
        worker.wait()
        assert "its worker was stopped" in client.job(job).message
        service.add_worker()
        advance()
        client.cancel(job)
        until(
            lambda: (
                not any(
                    w["busy"]
                    for w in service.http.get("/v1/workers").json()
                    if w["job"] == job.id and str(service.extra[-1].pid) in w["id"]
                )
            )
        )

        resumed = client.wait(train(client, steps=1000))
        assert min(e.data["fraction"] for e in client.events(resumed) if e.data.get("values")) > 0.4
        weights = client.read(resumed, "weights.safetensors")
        service.http.delete(f"/v1/models/{resumed.id}").raise_for_status()
        until(lambda: not stored(service, "checkpoints"))
        unbroken = client.wait(train(client, steps=1000))
        assert (
            min(e.data["fraction"] for e in client.events(unbroken) if e.data.get("values")) < 0.1
        )
        assert client.read(unbroken, "weights.safetensors") == weights


@pytest.mark.parametrize("cluster", [False, True], ids=["sqlite", "postgresql"])
def test_no_job_is_lost_doubled_or_left_behind_under_faults(tmp_path, cluster):
    if cluster:
        needs("postgres", "redis-server")
    assert survive(tmp_path, 6, 11, cluster).startswith("6 clients did 28 things")


def test_a_job_that_redis_delivers_again_runs_once(postgres, tmp_path):
    with (
        Redis() as redis,
        Service(
            tmp_path / "home",
            0,
            database_url=postgres.new_database(),
            broker_url=redis.url,
            visibility_seconds=1,
        ) as service,
    ):
        service.add_worker()
        job = train(service.client)
        until(lambda: service.client.job(job).message == "training the generator")
        broker = redis_py.Redis.from_url(redis.url)
        assert broker.hlen("unacked") == 1
        service.add_worker()  # a worker that starts puts overdue messages back in their queue
        until(lambda: not broker.hlen("unacked"))

        # The sweeper may drop that message as a spare before a worker sees it, so send more.
        celery = make_celery(Settings(broker_url=redis.url))

        def woken():
            celery.send_task(TASK, queue="long")
            return "Woken with no job to take" in service.log.read_text()

        until(woken)
        assert (service.client.job(job).state, service.client.job(job).attempt) == ("running", 1)


def test_a_cascade_leaves_no_byte_behind(subject_file, tmp_path):
    with Service(tmp_path / "home", checkpoint_seconds=0.2) as service:
        dataset = service.client.dataset(subject_file)
        job = service.client.submit(
            "train-generator", {"dataset": dataset}, ENDLESS, preset="quick"
        )
        until(lambda: stored(service, "checkpoints"))
        assert service.http.delete(f"/v1/datasets/{dataset.id}").json()["dependents"] == [job.id]
        service.http.delete(
            f"/v1/datasets/{dataset.id}", params={"cascade": True}
        ).raise_for_status()
        until(
            lambda: (
                not stored(service, "")
                and not [
                    *service.home.glob("workers/*/cache/*"),
                    *service.home.glob("workers/*/scratch"),
                ]
            )
        )
        assert service.http.get("/v1/files").json()["items"] == []


def test_a_stopped_home_works_wherever_it_is_copied(tmp_path):
    with Service(tmp_path / "home", 0) as service:
        dataset = service.client.submit("simulate", options=SMALL_SUBJECT)
        assert service.add_worker("--exit-when-idle").wait() == 0
        model = service.client.submit("fit-ridge", {"dataset": dataset})
    shutil.move(tmp_path / "home", tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "elsewhere/workers")
    with Service(tmp_path / "elsewhere") as moved:
        assert moved.client.wait(model).summary["voxels"] == 140


def test_a_worker_whose_broker_is_damaged_exits_with_an_error(tmp_path):
    local = Service(tmp_path / "home")
    (local.home / "broker.sqlite").write_bytes(b"not a database" * 100)
    assert local.command("worker").returncode == 1
