"""A job's key decides whether stored work is reused."""

from sqlalchemy import select

from benchmarks.crowd import store_of
from tests.conftest import TINY
from tests.service.rows import add_dataset, ask, ask_experiment, work
from voxelsight.planning.plan_runner import PlanRunner
from voxelsight.schemas.resources import JobRequest
from voxelsight_store.db.tables import File, Job

# Users' homes hold these. One changes only with its step's version or options, or an input's key.
STORED_KEYS = [
    ("simulate", "0ee6d0af9366775c"),
    ("import-images", "b83da774d5203c05"),
    ("train-generator", "f4d467c5221f1874"),
    ("train-decoder", "03c37f116daecd35"),
    ("reconstruct", "fdd48573397941ea"),
    ("fit-ridge", "715369aca94af0db"),
    ("reconstruct", "a611380ae0c37646"),
    ("report", "3272e970ceaf55c7"),
    ("train-generator", "439069d18173e71c"),
]


def keys_in(store):
    with store.sessions() as session:
        return [
            (job.kind, job.key[:16]) for job in session.scalars(select(Job).order_by(Job.number))
        ]


def submit_one_of_each_case(store):
    """A file as an input, a selection, and a shared generator with and without extra images."""
    dataset = add_dataset(store)
    file = {"id": "file-1", "name": "a.zip", "size": 1, "sha256": "0" * 64, "tus_metadata": ""}
    with store.locked("default") as session:
        session.add(File(project="default", **file))
    ask(store, JobRequest(kind="import-images", inputs={"files": "file-1"}, name="photos"))
    work(store)
    ask_experiment(store, dataset, 3, methods=["hsgan"], options={"regions": "V1"})
    inputs = {"dataset": dataset, "images": "photos"}
    ask(store, JobRequest(kind="train-generator", inputs=inputs, preset="quick"))


def test_stored_keys_are_still_the_keys_of_their_requests(store):
    submit_one_of_each_case(store)
    assert keys_in(store) == STORED_KEYS


def test_the_runner_and_the_service_give_one_plan_the_same_keys(service, subject_file, tmp_path):
    client, runner = service.client, PlanRunner(tmp_path / "made")
    options = TINY | {"decoder.model": "ridge", "regions": "V1,V2"}
    dataset = client.dataset(subject_file)
    report = client.experiment(dataset, methods=["hsgan"], preset="quick", options=options)
    client.export_model(client.result(report).models["hsgan"], exported := tmp_path / "model.tar")
    again = client.submit(
        "reconstruct", {"dataset": dataset, "model": client.import_model(exported)}, preset="quick"
    )
    steps = [client.request("GET", f"/v1/jobs/{job.id}/steps") for job in (report, again)]
    with store_of(service) as store, store.sessions() as session:
        ids = [step["id"] for own in steps for step in own]
        jobs = session.scalars(select(Job).where(Job.id.in_(ids)))
        expected = {f"{job.kind}-{job.key[:12]}" for job in jobs}

    local = runner.step("import-dataset", files=[subject_file])
    runner.experiment(local, [], ["hsgan"], options)
    brought = runner.step("import-model", file=[exported])
    runner.step("reconstruct", client.wait(again).options, dataset=[local], model=[brought])
    assert len(expected) == 9
    assert {path.name for path in runner.folder.iterdir() if path.is_dir()} == expected
