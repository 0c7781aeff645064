"""The job state machine, on both databases, with no worker."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import update

from voxelsight import InputError, VoxelsightError
from voxelsight.schemas.resources import Failure, JobRequest
from voxelsight_store.blobs import files, strays
from voxelsight_store.broker.queue import make_celery
from voxelsight_store.db.tables import Base, Job
from voxelsight_store.errors import Refusal
from voxelsight_store.home import hosts
from voxelsight_store.jobs import deletion, sweeper
from voxelsight_store.jobs.attempts import Attempt, Lost
from voxelsight_store.jobs.requests import plan_request
from voxelsight_store.jobs.submission import submit
from voxelsight_store.jobs.views import Jobs
from voxelsight_store.settings import Settings
from voxelsight_store.store import Store
from voxelsight_worker.messages import OutOfMemory
from voxelsight_worker.supervisor import Supervisor


def ask(store, kind="simulate", **fields):
    return submit(
        store, "default", plan_request(store, "default", JobRequest(kind=kind, **fields))
    ).id


def shown(store, job):
    return Jobs(store, "default").get(job)


def expire(store):
    with store.sessions.begin() as session:
        session.execute(update(Job).values(due=0))
    sweeper.sweep_jobs(store)


def test_the_migrations_make_the_tables_that_the_code_expects(store):
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_racing_submissions_make_one_job_and_racing_workers_one_claim(store):
    with ThreadPoolExecutor(8) as pool:
        (job,) = set(pool.map(lambda _: ask(store), range(8)))
        assert sum(map(bool, pool.map(lambda _: Attempt.claim(store, job), range(8)))) == 1


def test_a_worker_that_lost_its_lease_writes_nothing(store):
    job = ask(store)
    frozen = Attempt.claim(store, job)
    expire(store)
    second = Attempt.claim(store, job)
    with pytest.raises(Lost):
        frozen.succeed({"by": 1}, {})
    second.succeed({"by": 2}, {})
    assert (shown(store, job).summary, shown(store, job).attempt) == ({"by": 2}, 2)


def test_crashes_are_capped_but_stops_and_progress_are_free(store):
    job = ask(store)
    for _ in range(5):
        Attempt.claim(store, job).give_back("stopped")
        attempt = Attempt.claim(store, job)
        attempt.renew(0.5, "", [], advanced=True)
        attempt.crash("its runner was killed")
    for _ in range(3):
        Attempt.claim(store, job).crash("its runner was killed")
    assert "4 times" in shown(store, job).error.message
    assert "its runner was killed" in shown(store, job).error.message


def test_a_job_waits_for_its_input_and_fails_with_it(store):
    dataset = ask(store)
    model = ask(store, "fit-ridge", inputs={"dataset": dataset})
    assert Attempt.claim(store, model) is None
    assert shown(store, model).message == f"waiting for simulate {dataset}"
    Attempt.claim(store, dataset).fail(Failure(message="No.", bad_input=True))
    assert shown(store, model).error == Failure(
        message=f"Step simulate ({dataset}) failed: No.", bad_input=True, job=dataset
    )
    assert ask(store) != dataset


def test_cancelling_spares_what_was_asked_for_or_is_still_needed(store):
    dataset = ask(store)
    generator = ask(store, "train-generator", inputs={"dataset": dataset})
    first, second = (
        ask(store, "train-decoder", inputs={"dataset": dataset, "generator": generator}, seed=seed)
        for seed in (0, 1)
    )
    with store.sessions.begin() as session:
        session.execute(update(Job).where(Job.id == generator).values(requested=False))
    Jobs(store, "default").cancel(first)
    assert shown(store, generator).state == "queued"
    Jobs(store, "default").cancel(second)
    assert [shown(store, job).state for job in (generator, dataset)] == ["cancelled", "queued"]


def test_a_name_follows_the_last_request_that_gave_it_and_is_never_lost(store):
    first = ask(store, name="final")
    ask(store, seed=1, name="final")
    for name in ("final", "also"):
        assert ask(store, name=name) == first
    assert [shown(store, name).id for name in ("final", "also")] == [first, first]


def test_the_broker_is_ours_and_its_certificate_is_checked(monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "redis://localhost:1")
    connection = make_celery(Settings(broker_url="rediss://localhost:2")).connection_for_write()
    assert (connection.port, connection.ssl["ssl_cert_reqs"]) == (2, ssl.CERT_REQUIRED)


def test_wrong_inputs_and_too_many_jobs_are_refused(store):
    dataset = ask(store)
    ridge = ask(store, "fit-ridge", inputs={"dataset": dataset})
    with pytest.raises(InputError, match="must come from train-generator"):
        ask(store, "train-decoder", inputs={"dataset": dataset, "generator": ridge})
    store.settings.max_queued_jobs = 2
    with pytest.raises(Refusal, match="may have 2"):
        ask(store, seed=1)


def test_deleting_names_the_dependents_unless_it_cascades(store):
    dataset = ask(store)
    model = ask(store, "fit-ridge", inputs={"dataset": dataset})
    row = Jobs(store, "default").row(dataset)
    with pytest.raises(Refusal) as refusal:
        deletion.remove(store, row, cascade=False)
    assert (refusal.value.status, refusal.value.dependents) == (409, [model])
    deletion.remove(store, row, cascade=True)
    assert Jobs(store, "default").page(None, 9).items == []


def test_a_cascade_spares_a_generator_that_another_subject_uses(store):
    first, second = ask(store), ask(store, seed=1)
    generator = ask(store, "train-generator", inputs={"dataset": first})
    _, theirs = (
        ask(store, "train-decoder", inputs={"dataset": d, "generator": generator})
        for d in (first, second)
    )
    for job in (first, generator):
        Attempt.claim(store, job).succeed({}, {})
    deletion.remove(store, Jobs(store, "default").row(first), cascade=True)
    assert {job.id for job in Jobs(store, "default").page(None, 9).items} == {
        second,
        generator,
        theirs,
    }


def test_another_databases_storage_is_refused_before_it_can_be_swept(store, tmp_path, monkeypatch):
    monkeypatch.setenv("VOXELSIGHT_HOME", str(tmp_path / "other"))
    with pytest.raises(VoxelsightError, match="belongs to another database"):
        Store(Settings(storage_url=(tmp_path / "objects").as_uri()))


def test_abandoned_uploads_unused_files_and_stray_bytes_expire(store, tmp_path):
    used, _ = (
        files.finish_upload(store, files.start_upload(store, "default", name, 0, None), name)
        for name in ("used", "unused")
    )
    files.start_upload(store, "default", "abandoned", 9, None)
    ask(store, "import-images", inputs={"files": used.id})
    (tmp_path / "stray").write_text("x")
    store.objects.put("default/outputs/model-gone/1/a", tmp_path / "stray")
    strays.sweep_storage(store, "default")
    assert len(store.objects.paths("default")) == 2
    store.settings.expire_seconds = -1
    strays.sweep_storage(store, "default")
    assert store.objects.paths("default") == [f"default/files/{used.id}"]
    assert not list((tmp_path / "uploads/default").iterdir())


def test_a_home_that_another_host_is_using_is_refused(tmp_path):
    (tmp_path / "hosts").mkdir()
    (tmp_path / "hosts/node17").touch()
    with pytest.raises(VoxelsightError, match="in use on node17"):
        hosts.claim(tmp_path)


def test_running_out_of_gpu_memory_retries_in_smaller_pieces_then_says_so(store, tmp_path):
    job, supervisor, tried = ask(store), Supervisor(store, tmp_path), []

    def run_out(*_):  # no GPU is at hand to fill
        (supervisor.scratch / "checkpoints").mkdir(parents=True, exist_ok=True)
        tried.append(supervisor.runner.batch_halvings)
        return OutOfMemory()

    supervisor._run = run_out
    supervisor.handle(job)
    supervisor.runner.kill()
    assert tried == [0, 1, 2, 3]
    assert "ran out of memory" in shown(store, job).error.message
