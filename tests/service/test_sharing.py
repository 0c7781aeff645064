"""Several people with one file, one generator or one folder."""

import base64
import hashlib
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.servers import Redis, Service, until
from tests.conftest import SMALL_SUBJECT
from tests.service.conftest import ENDLESS, write_subject
from voxelsight import Client, InputError, VoxelsightError
from voxelsight.http import downloads

TUS = {"Tus-Resumable": "1.0.0"}
DECODER = {"steps": 2, "hidden": 32, "batch": 8}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("sharing") / "home", 0) as service:
        service.add_worker()
        yield service


def at_once(count, action):
    start = threading.Barrier(count)

    def act(number):
        start.wait()
        return action(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(act, range(count)))


def begin_upload(http, content, sent, **metadata):
    pairs = ",".join(f"{k} {base64.b64encode(v.encode()).decode()}" for k, v in metadata.items())
    headers = TUS | {"Upload-Length": str(len(content)), "Upload-Metadata": pairs}
    url = http.post("/v1/uploads", headers=headers).headers["Location"]
    patch = {"Upload-Offset": "0", "Content-Type": "application/offset+octet-stream"}
    http.patch(url, headers=TUS | patch, content=content[:sent]).raise_for_status()
    return url


def test_eight_clients_uploading_one_file_all_succeed_and_leave_one_copy(backend, tmp_path):
    with Service(tmp_path / "home", 0, **backend) as service:
        clients = [Client(service.url, service.token, progress=False) for _ in range(8)]
        for number in range(6):
            (path := tmp_path / f"file-{number}").write_bytes(os.urandom(number * 2**18))
            assert len(set(at_once(8, lambda i, path=path: clients[i].upload(path)))) == 1
        content = os.urandom(2**20)
        posted = at_once(8, lambda _: service.http.post("/v1/files?name=a", content=content))
        assert len({answer.json()["id"] for answer in posted}) == 1
        assert len(list(service.client.items("files"))) == 7
        assert len(list(service.home.glob("objects/default/files/*"))) == 7
        assert not list(service.home.glob("uploads/*/*"))


def test_an_upload_whose_bytes_a_crash_took_starts_over(lab):
    url = begin_upload(lab.http, b"abcd", 2, filename="crashed")
    (lab.home / "uploads/default" / url.rpartition("/")[2]).unlink()
    assert lab.http.head(url, headers=TUS).headers["Upload-Offset"] == "0"


def test_an_upload_that_began_just_after_anothers_had_ended_is_not_left_open(lab, tmp_path):
    (path := tmp_path / "late").write_bytes(content := b"abcd")
    file = lab.client.upload(path)
    begin_upload(lab.http, content, 2, filename="late", sha256=hashlib.sha256(content).hexdigest())
    assert lab.client.upload(path) == file
    assert not (lab.home / "uploads/default" / file).exists()


def test_a_name_stands_for_the_last_bytes_that_it_was_given_to(lab):
    for content in (b"first", b"second", b"first"):
        lab.http.post("/v1/files?name=again", content=content)
        assert lab.http.get("/v1/files/again/content").content == content


def test_a_multipart_form_is_refused_with_the_cause(lab):
    answer = lab.http.post("/v1/files?name=form", files={"file": b"abc"})
    assert (answer.status_code, "multipart" in answer.json()["detail"]) == (415, True)
    assert lab.http.get("/v1/files/form").status_code == 404


def test_a_cascade_leaves_no_copy_of_the_subjects_data(backend, subject_file, tmp_path):
    content = subject_file.read_bytes()
    sha256 = hashlib.sha256(content).hexdigest()
    with Service(tmp_path / "home", 0, **backend) as service:
        client, http, worker = service.client, service.http, service.add_worker()
        with pytest.raises(InputError):  # a first try, with a wrong flag
            client.dataset(subject_file, trials={"stimulus": [1]})
        damaged = client.dataset(subject_file)
        next(service.home.glob(f"objects/*/outputs/{damaged.id}/*/preview.png")).unlink()
        with pytest.raises(VoxelsightError, match="missing"):
            client.read(damaged, "preview.png")
        dataset = client.dataset(subject_file)
        http.post("/v1/files?name=copy.npz", content=content).raise_for_status()
        begin_upload(http, content, 9000, filename="cut.npz", sha256=sha256)
        begin_upload(http, content, 9000, filename="cut with no checksum.npz")
        other = begin_upload(http, content[::-1], 9000, filename="another subject's.npz")
        until(lambda: list(service.home.glob(f"workers/*/cache/{dataset.id}")))
        worker.kill()
        worker.wait()

        client.delete(dataset, cascade=True)
        places = ("objects/*/**/*", "uploads/**/*", "workers/*/*/**/*")
        left = [path.name for at in places for path in service.home.glob(at) if path.is_file()]
        assert left == [other.rpartition("/")[2]]
        assert [*client.items("files"), *client.items("jobs")] == []


def test_a_busy_worker_on_another_machine_drops_its_copies_too(postgres, tmp_path):
    with Redis() as redis:
        settings = {
            "database_url": postgres.new_database(),
            "broker_url": redis.url,
            "storage_url": (tmp_path / "shared").as_uri(),
        }
        (tmp_path / "shared").mkdir()
        with Service(tmp_path / "home", 0, **settings) as service:
            client = service.client
            service.add_worker(VOXELSIGHT_HOME=str(tmp_path / "node"))
            dataset = client.wait(client.submit("simulate", options=SMALL_SUBJECT))
            images = client.submit("draw-images", options={"count": 8, "size": 32})
            training = client.submit("train-generator", {"images": images}, ENDLESS, preset="quick")
            until(lambda: client.job(training).state == "running")
            (copy,) = tmp_path.glob(f"node/workers/*/cache/{dataset.id}")
            client.delete(dataset, cascade=True)
            until(lambda: not copy.exists())
            assert client.job(training).state == "running"


def decoder_on(client, dataset, generator):
    inputs = {"dataset": dataset, "generator": generator}
    return client.submit("train-decoder", inputs, DECODER, preset="quick")


def test_a_running_generator_passes_to_the_subject_who_saw_the_same(lab, tmp_path):
    client, options = lab.client, ENDLESS | {"steps": 80}
    first, second = (client.dataset(write_subject(tmp_path / f"{s}.npz", s)) for s in (1, 2))
    generator, same = (
        client.submit("train-generator", {"dataset": dataset}, options, preset="quick")
        for dataset in (first, second)
    )
    assert generator.id == same.id
    ours, theirs = (decoder_on(client, dataset, generator) for dataset in (first, second))
    until(lambda: client.job(generator).progress > 0)
    client.delete(first, cascade=True)
    assert client.job(generator).inputs == {"dataset": [second.id]}
    client.wait(theirs)
    assert lab.http.get(f"/v1/jobs/{ours.id}").status_code == 404
    weights = client.read(client.job(generator), "weights.safetensors")
    client.delete(generator, cascade=True)
    alone = client.submit("train-generator", {"dataset": second}, options, preset="quick")
    assert client.read(client.wait(alone), "weights.safetensors") == weights


def test_a_waiting_generator_for_subjects_who_saw_different_stimuli(lab):
    client, options = lab.client, ENDLESS | {"steps": 2}
    first, second = (
        client.wait(client.submit("simulate", options=SMALL_SUBJECT, seed=seed)) for seed in (1, 2)
    )
    images = client.wait(client.submit("draw-images", options={"count": 8, "size": 32}))
    blocker = client.submit("train-generator", {"images": images}, ENDLESS, preset="quick")
    until(lambda: client.job(blocker).state == "running")
    on_extra_images = client.generator(images, [first, second], options, preset="quick")
    on_stimuli = client.submit("train-generator", {"dataset": first}, options, preset="quick")
    theirs, _ = (decoder_on(client, second, shared) for shared in (on_extra_images, on_stimuli))
    with pytest.raises(InputError, match=f"{on_stimuli.id} is still training on this subject's"):
        client.delete(first, cascade=True)
    client.cancel(on_stimuli)
    client.delete(first, cascade=True)
    client.cancel(blocker)
    client.wait(theirs)
    assert client.job(on_extra_images).inputs["dataset"] == [second.id]


@pytest.fixture(scope="module")
def two_results(lab):
    """With some file names in common, and some not."""
    drawn = lab.client.submit("draw-images", options={"count": 9, "size": 32})
    simulated = lab.client.submit("simulate", options=SMALL_SUBJECT)
    return [lab.client.wait(job) for job in (drawn, simulated)]


def held(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def made(lab, job):
    names = lab.http.get(f"/v1/{job.makes}s/{job.id}/files").json()
    return {name: lab.client.read(job, name) for name in names}


def test_two_downloads_into_one_folder_leave_one_whole_result(lab, two_results, tmp_path):
    own = {"notes.txt": b"mine"}
    (tmp_path / "notes.txt").write_bytes(b"mine")
    wholes = [made(lab, job) | own for job in two_results]
    for _ in range(8):
        at_once(2, lambda number: lab.client.download(two_results[number], tmp_path))
        assert held(tmp_path) in wholes
    for job, whole in zip(two_results * 2, wholes * 2, strict=True):
        assert held(lab.client.download(job, tmp_path)) == whole


def test_a_download_that_fails_leaves_the_earlier_result(lab, two_results, tmp_path, monkeypatch):
    earlier, fetch = held(lab.client.download(two_results[0], tmp_path)), downloads.fetch

    def cut(connection, route, target):
        if route.endswith("preview.png"):
            raise OSError("No space left on device")
        return fetch(connection, route, target)

    monkeypatch.setattr(downloads, "fetch", cut)
    with pytest.raises(OSError, match="No space"):
        lab.client.download(two_results[1], tmp_path)
    assert held(tmp_path) == earlier


def test_files_that_the_user_wrote_changed_or_fetched_are_kept(lab, two_results, tmp_path):
    drawn, simulated = two_results
    lab.http.post("/v1/files?name=upload.txt", content=b"uploaded")
    assert lab.command("files", "download", "upload.txt", "--out", tmp_path).returncode == 0
    lab.client.download(simulated, tmp_path)
    (tmp_path / "trials.json").write_text("edited")
    with pytest.raises(InputError, match="was changed after Voxelsight wrote it"):
        lab.client.download(simulated, tmp_path)
    kept = {"trials.json": b"edited", "upload.txt": b"uploaded"}
    assert held(lab.client.download(drawn, tmp_path)) == made(lab, drawn) | kept
    with pytest.raises(InputError, match="Voxelsight did not write it"):
        lab.client.download(simulated, tmp_path)


def reconstructed(lab, dataset):
    model = lab.client.wait(lab.client.submit("fit-ridge", {"dataset": dataset}, {"size": 32}))
    result = lab.client.submit("reconstruct", {"dataset": dataset, "model": model})
    return model, lab.client.wait(result)


def test_a_result_its_model_and_its_dataset_can_be_kept_in_one_folder(lab, two_results, tmp_path):
    model, result = reconstructed(lab, dataset := two_results[1])
    for job in (result, model, dataset, result):
        lab.client.download(job, tmp_path)
    assert held(tmp_path) == made(lab, result) | made(lab, model) | made(lab, dataset)


def test_a_result_that_release_0_1_saved_is_replaced(lab, two_results, tmp_path):
    (tmp_path / "hsgan").mkdir()
    for name in (written := ["hsgan/1.png", "hsgan.npy", "grid.png", "targets.json"]):
        (tmp_path / name).write_text("old")
    (tmp_path / ".voxelsight.json").write_text(json.dumps(written))
    _, result = reconstructed(lab, two_results[1])
    assert held(lab.client.download(result, tmp_path)) == made(lab, result)
