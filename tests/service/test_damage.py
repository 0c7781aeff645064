"""Damaged bytes never give a wrong result: they are repaired, or named and made again."""

import base64
import hashlib
import io
import json
import os
import shutil
import tarfile

import httpx
import psutil
import pytest
from sqlalchemy import update

from benchmarks.crowd import store_of
from benchmarks.flips import withstand
from benchmarks.servers import Service, until
from tests.conftest import SMALL_SUBJECT, TINY, needs
from tests.service.conftest import ENDLESS
from voxelsight import InputError, JobFailed, VoxelsightError
from voxelsight.http import downloads
from voxelsight.schemas.model_export import CHECKSUMS, MANIFEST
from voxelsight_store.blobs import verification
from voxelsight_store.db import tables
from voxelsight_worker import cache
from voxelsight_worker.cache import Cache


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("damage") / "home", 0) as service:
        service.add_worker()
        yield service


def flip(file, place=-1):
    content = bytearray(file.read_bytes())
    content[place] ^= 1
    file.write_bytes(content)


def output(lab, job, name):
    (file,) = lab.home.glob(f"objects/default/outputs/{job.id}/*/{name}")
    return file


def empty_caches(lab):
    shutil.rmtree(lab.home / "workers")


def fitted(lab, seed):
    dataset = lab.client.wait(lab.client.submit("simulate", options=SMALL_SUBJECT, seed=seed))
    model = lab.client.submit("fit-ridge", {"dataset": dataset}, {"size": 32})
    return dataset, lab.client.wait(model)


def pictures(lab, dataset, model):
    inputs = {"dataset": dataset, "model": model}
    job = lab.client.wait(lab.client.submit("reconstruct", inputs, {"controls": False}))
    content = lab.client.read(job, "reconstructions.npy")
    lab.client.delete(job)
    return content


@pytest.mark.parametrize("cluster", [False, True], ids=["sqlite", "postgresql"])
def test_random_flips_and_truncations_give_no_wrong_result(tmp_path, cluster):
    if cluster:
        needs("postgres", "redis-server")
    assert withstand(tmp_path, 10, cluster, seed=cluster).total() == 10


def test_a_request_that_names_a_damaged_model_fails_once_and_then_makes_it_again(lab):
    dataset, model = fitted(lab, 1)
    right = pictures(lab, dataset, model)
    flip(output(lab, model, "weights.safetensors"))
    empty_caches(lab)
    with pytest.raises(JobFailed, match=f"weights.safetensors of {model.id} is damaged"):
        pictures(lab, dataset, model)
    assert "checksum" in lab.client.job(model).damage
    assert pictures(lab, dataset, model) == right


def test_what_is_built_on_a_damaged_model_is_made_again_but_not_what_was_fitted_to_data(lab):
    dataset, model = fitted(lab, 2)
    result = lab.client.wait(lab.client.submit("reconstruct", {"dataset": dataset, "model": model}))
    for job, name, kept in ((dataset, "preview.png", True), (model, "weights.safetensors", False)):
        flip(output(lab, job, name))
        with pytest.raises(VoxelsightError, match="damaged"):
            lab.client.read(job, name)
        assert (lab.client.job(result).damage is None) == kept
    assert lab.client.read(result, "reconstructions.npy")


def test_the_same_study_makes_its_damaged_report_again(lab):
    dataset, _ = fitted(lab, 7)

    def report():
        study = lab.client.study({"S1": dataset}, methods=["ridge"], options=TINY, preset="quick")
        return lab.client.comparison(study).results("S1")[0]

    first = report()
    right = lab.client.read(first.job, "ridge.npy")
    flip(output(lab, first.job, "ridge.npy"))
    with pytest.raises(VoxelsightError, match="damaged"):
        lab.client.read(first.job, "ridge.npy")
    assert lab.client.read(report().job, "ridge.npy") == right


def test_a_damaged_table_of_trials_plans_no_experiment(lab):
    dataset = lab.client.wait(lab.client.submit("simulate", options=SMALL_SUBJECT, seed=3))
    flip(output(lab, dataset, "trials.json"), 40)
    with pytest.raises(VoxelsightError, match=r"trials\.json .* is damaged"):
        lab.client.experiment(dataset, methods=["ridge"])
    assert lab.client.submit("simulate", options=SMALL_SUBJECT, seed=3).id != dataset.id


@pytest.mark.parametrize("injure", [flip, lambda file: os.truncate(file, 5), os.unlink])
def test_a_large_file_is_never_served_whole_when_damaged_and_uploading_mends_it(lab, injure):
    content = os.urandom(9 * 2**20)
    params = {"name": "large"}
    file = lab.http.post("/v1/files", params=params, content=content).json()["id"]
    route = f"/v1/files/{file}/content"
    injure(lab.home / "objects/default/files" / file)
    try:
        assert lab.http.get(route).status_code == 500
    except httpx.RemoteProtocolError:  # the answer had begun
        assert injure is flip
    with pytest.raises(VoxelsightError, match=f"large of {file} is damaged"):
        downloads.read(lab.client.connection, route)
    assert lab.http.get(route, headers={"Range": "bytes=0-9"}).status_code == 500
    assert lab.http.post("/v1/files", params=params, content=content).json()["id"] == file
    answer = lab.http.get(route)
    digest = base64.b64encode(hashlib.sha256(content).digest()).decode()
    assert (answer.content, answer.headers["Repr-Digest"]) == (content, f"sha-256=:{digest}:")


def test_the_client_refuses_bytes_that_changed_on_the_way(lab, tmp_path, monkeypatch):
    _, model = fitted(lab, 4)
    whole = httpx.Response.iter_bytes

    def spoiled(response, *arguments):
        for piece in whole(response, *arguments):
            yield piece.replace(b"F32", b"F33")

    monkeypatch.setattr(httpx.Response, "iter_bytes", spoiled)
    with pytest.raises(VoxelsightError, match="damaged on its way"):
        lab.client.download(model, tmp_path)
    with pytest.raises(VoxelsightError, match="damaged on its way"):
        lab.client.export_model(model, tmp_path / "model.tar")
    assert {path.name for path in tmp_path.iterdir()} <= {".voxelsight.lock"}


def repack(source, target, change):
    with tarfile.open(source) as archive:
        members = {info.name: archive.extractfile(info).read() for info in archive}
    change(members)
    with tarfile.open(target, "w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return target


def test_an_export_with_a_changed_manifest_or_a_missing_member_is_refused(lab, tmp_path):
    lab.client.export_model(fitted(lab, 4)[1], whole := tmp_path / "whole.tar")

    def change_seed(members):
        members[MANIFEST] = members[MANIFEST].replace(b'"seed": 0', b'"seed": 1')

    for change, cause in (
        (change_seed, "does not match its checksum"),
        (lambda members: members.pop(CHECKSUMS), "checksums are missing"),
        (lambda members: members.pop("weights.safetensors"), "weights.safetensors is missing"),
    ):
        with pytest.raises(InputError, match=cause):
            lab.client.import_model(repack(whole, tmp_path / "changed.tar", change))


def test_outputs_with_no_checksums_are_used_exported_and_checked_by_size(lab, tmp_path):
    dataset, model = fitted(lab, 5)
    right = pictures(lab, dataset, model)
    with store_of(lab) as store, store.sessions.begin() as session:
        session.execute(update(tables.Job).where(tables.Job.id == model.id).values(checksums=None))
    empty_caches(lab)
    assert pictures(lab, dataset, model) == right
    (copy,) = lab.home.glob(f"workers/*/cache/{model.id}/weights.safetensors")
    flip(copy)
    assert pictures(lab, dataset, model) == right
    assert copy.read_bytes() == output(lab, model, "weights.safetensors").read_bytes()
    lab.client.export_model(model, tmp_path / "model.tar")
    assert pictures(lab, dataset, lab.client.import_model(tmp_path / "model.tar")) == right
    os.truncate(output(lab, model, "weights.safetensors"), 9)
    with pytest.raises(VoxelsightError, match="it has 9 bytes"):
        lab.client.read(model, "weights.safetensors")


def test_a_copy_that_rots_without_a_trace_is_found_in_time(lab, tmp_path, monkeypatch):
    _, model = fitted(lab, 4)
    monkeypatch.setattr(cache, "_stamp", lambda _: (0, 0, 0))
    monkeypatch.setattr(cache, "TRUST_SECONDS", 0)
    with store_of(lab) as store:
        copies = cache.Cache(store, tmp_path / "cache")
        copies.provide(model.id, lambda: None)
        flip(copy := tmp_path / "cache" / model.id / "weights.safetensors")
        copies.provide(model.id, lambda: None)
    assert copy.read_bytes() == output(lab, model, "weights.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("seed", "disturb", "attempts"),
    [(0, flip, 2), (1, os.unlink, 2), (2, lambda file: file.chmod(0o600), 1)],
    ids=["flipped", "removed", "only touched"],
)
def test_a_job_whose_input_is_damaged_under_it_runs_again(lab, seed, disturb, attempts):
    images = lab.client.submit("draw-images", options={"count": 8, "size": 32}, seed=seed)
    lab.client.wait(images)
    (runner,) = psutil.Process(lab.extra[0].pid).children()
    job = lab.client.submit("train-generator", {"images": images}, ENDLESS | {"steps": 100})
    until(lambda: lab.client.job(job).message.startswith(("checking", "computing", "training")))
    runner.suspend()
    disturb(*lab.home.glob(f"workers/*/cache/{images.id}/images.npy"))
    runner.resume()
    assert lab.client.wait(job).attempt == attempts


def test_a_copy_that_is_cleared_away_while_it_is_fetched_counts_as_removed(lab, tmp_path):
    file = lab.http.post("/v1/files?name=fetched", content=b"fetched").json()["id"]
    with store_of(lab) as store:
        cache = Cache(store, tmp_path / "cache")
        cache.provide(file, lambda: shutil.rmtree(cache.folder))
        assert cache.take_back() == "removed"
        cache.provide(file, lambda: None)
        assert cache.take_back() is None


def test_the_doctor_finds_damage_in_any_project_and_sees_a_backup_restored(tmp_path):
    with Service(tmp_path / "home", 0) as service:
        token = service.http.post("/v1/projects", json={"name": "lab"}).json()["secret"]
        http = service.connect(token)
        file = http.post("/v1/files?name=a", content=b"abc").json()["id"]
        flip(stored := service.home / "objects/lab/files" / file)
        found = service.command("doctor", "--verify", "--json")
        assert found.returncode == 1
        assert f"lab: a of {file} is damaged" in json.loads(found.stdout)["stored files"]
        assert http.get(f"/v1/files/{file}").json()["damage"]
        flip(stored)
        with store_of(service) as store:
            assert str(verification.verify(store)) == "ok; read 1 files with 3 bytes"
        assert http.get(f"/v1/files/{file}").json()["damage"] is None


def test_a_restored_model_is_reused_again_and_absent_storage_marks_nothing(lab):
    dataset, model = fitted(lab, 6)
    flip(file := output(lab, model, "weights.safetensors"))
    with store_of(lab) as store:
        assert any(model.id in problem for problem in verification.verify(store).problems)
        flip(file)
        verification.verify(store)
    assert fitted(lab, 6)[1].id == model.id
    away = (lab.home / "objects").rename(lab.home / "away")
    status = lab.http.get(f"/v1/datasets/{dataset.id}/files/trials.json").status_code
    away.rename(lab.home / "objects")
    assert (status, lab.client.job(dataset).damage) == (503, None)


def test_a_worker_on_the_wrong_storage_is_refused_before_it_finds_everything_missing(lab, tmp_path):
    """As when a machine starts before the shared folder is mounted."""
    fitted(lab, 4)
    ended = lab.command("worker", "--exit-when-idle", VOXELSIGHT_STORAGE_URL=tmp_path.as_uri())
    assert ended.returncode == 1
    assert "is not the one that this database has used" in ended.stderr
    assert not list(tmp_path.iterdir())
    ended = lab.command("migrate", VOXELSIGHT_STORAGE_URL=(tmp_path / "absent").as_uri())
    assert ended.stderr.startswith("The storage cannot be reached")
    shutil.copy(lab.home / "objects/database.id", tmp_path)
    assert lab.command("migrate", VOXELSIGHT_STORAGE_URL=tmp_path.as_uri()).returncode == 0


def damaged_and_made_again(lab, name, seed):
    """A named dataset, and the one that a request which took it has made in its place."""
    client = lab.client
    old = client.wait(client.submit("simulate", options=SMALL_SUBJECT, seed=seed, name=name))
    flip(output(lab, old, "responses.npy"))
    with pytest.raises(VoxelsightError, match="Run the request that made it again"):
        client.read(old, "responses.npy")
    model = client.wait(client.submit("fit-ridge", {"dataset": name}, {"size": 32}))
    return old, client.job(model.inputs["dataset"][0])


def test_a_name_passes_to_what_was_made_again_so_deleting_it_leaves_no_copy(lab):
    old, new = damaged_and_made_again(lab, "subject 8", 8)
    assert lab.client.job("subject 8").id == new.id != old.id
    flip(output(lab, new, "responses.npy"))
    with pytest.raises(VoxelsightError, match="damaged"):
        lab.client.read(new, "responses.npy")
    assert lab.command("datasets", "delete", "subject 8", "--cascade").returncode == 0
    assert not {old.id, new.id} & {job["id"] for job in lab.client.items("jobs")}


def test_damage_that_has_been_made_good_points_to_what_replaced_it(lab):
    old, new = damaged_and_made_again(lab, "subject 9", 9)
    with pytest.raises(VoxelsightError, match=f"made again: use {new.id}"):
        lab.client.read(old, "responses.npy")
    with store_of(lab) as store:
        findings = verification.verify(store)
    assert not [problem for problem in findings.problems if old.id in problem]
    assert f"{old.id} is damaged, and {new.id} replaces it" in str(findings)
    lab.client.delete(old, cascade=True)
    assert lab.client.read(new, "responses.npy")


def test_the_doctor_names_a_file_that_cannot_be_read_and_goes_on(lab):
    dataset, model = fitted(lab, 10)
    (file := output(lab, dataset, "preview.png")).unlink()
    file.symlink_to(file)
    flip(output(lab, model, "weights.safetensors"))
    with store_of(lab) as store:
        found = str(verification.verify(store))
    file.unlink()
    assert f"{dataset.id}/1/preview.png cannot be read" in found
    assert f"{model.id} is damaged" in found
    assert lab.client.job(dataset).damage is None


def test_an_export_needs_a_place_for_its_file(lab, tmp_path):
    for target in (tmp_path, tmp_path / "absent/model.tar"):
        with pytest.raises(InputError, match="must name a file in a folder that exists"):
            lab.client.export_model("ridge", target)
