import asyncio
import base64
import hashlib
import io
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.endurance import upload_with_cuts
from benchmarks.servers import Service
from tests.data.scans import Scan
from voxelsight_api import transfer

TUS = {"Tus-Resumable": "1.0.0"}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("api") / "home", 0, max_file_bytes=2**26) as running:
        yield running


def routes(service):
    paths = service.http.get("/openapi.json").json()["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods]


def test_every_route_but_the_health_check_needs_a_token(api):
    for method, path in routes(api):
        for headers in ({"Authorization": ""}, {"Authorization": "Bearer guess"}):
            response = api.http.request(method, re.sub(r"{.*?}", "x", path), headers=headers | TUS)
            assert response.status_code == (200 if path == "/healthz" else 401), (method, path)
    assert len(routes(api)) > 45


def test_another_project_sees_and_reuses_nothing(service, subject_file, tmp_path):
    client = service.client
    dataset = client.dataset(subject_file)
    report = client.wait(client.experiment(dataset, methods=["ridge"], options={"size": 32}))
    upload = (
        service.http.post("/v1/uploads", headers=TUS | {"Upload-Length": "9"})
        .headers["Location"]
        .rpartition("/")[2]
    )
    ids = {
        "files": dataset.inputs["files"][0],
        "uploads": upload,
        "datasets": dataset.id,
        "estimates": client.betas(Scan.simulate(tmp_path / "study").root).id,
        "image-sets": client.wait(client.submit("draw-images", options={"count": 2})).id,
        "models": report.summary["methods"]["ridge"]["model"],
        "tokens": next(client.items("tokens"))["id"],
    } | dict.fromkeys(["jobs", "experiments", "results"], report.id)
    other = service.connect(
        client.request("POST", "/v1/projects", json={"name": "rivals"})["secret"]
    )
    for method, path in routes(service):
        if "{ref}" in path:
            url = path.format(ref=ids[path.split("/")[2]], path="preview.png")
            assert (
                other.request(method, url, headers=TUS | {"Upload-Offset": "0"}).status_code == 404
            ), (method, path)
        elif method == "GET":
            assert not any(
                secret in other.get(path).text for secret in [*ids.values(), "voxelsight_jobs"]
            ), path
    assert other.post("/v1/experiments", json={"dataset": dataset.id}).status_code == 404
    assert (
        other.post(
            "/v1/jobs", json={"kind": "import-dataset", "inputs": {"files": ids["files"]}}
        ).status_code
        == 404
    )
    assert other.post("/v1/projects", json={"name": "more"}).status_code == 403
    assert (
        other.post("/v1/jobs", json={"kind": "draw-images", "options": {"count": 2}}).json()["id"]
        != ids["image-sets"]
    )


def test_scopes_and_revoking(api):
    reader, writer = (
        api.http.post("/v1/tokens", json={"name": scope, "scope": scope}).json()
        for scope in ("read", "write")
    )
    assert api.connect(reader["secret"]).get("/v1/jobs").status_code == 200
    assert (
        api.connect(reader["secret"]).post("/v1/jobs", json={"kind": "simulate"}).status_code == 403
    )
    assert (
        api.connect(writer["secret"]).post("/v1/jobs", json={"kind": "simulate"}).status_code == 202
    )
    assert api.connect(writer["secret"]).get("/v1/tokens").status_code == 403
    assert not any(
        reader["secret"].encode() in file.read_bytes()
        for file in api.home.glob("voxelsight.sqlite*")
    )
    api.http.delete(f"/v1/tokens/{reader['id']}").raise_for_status()
    assert api.connect(reader["secret"]).get("/v1/jobs").status_code == 401
    assert api.http.delete("/v1/tokens/owner").status_code == 409


def test_other_hosts_and_origins_get_nothing(api):
    assert api.http.get("/v1/jobs", headers={"Host": "example.org"}).status_code == 400
    assert (
        "access-control-allow-origin"
        not in api.http.get("/v1/jobs", headers={"Origin": "https://example.org"}).headers
    )


def test_errors_are_problems(api):
    response = api.http.post("/v1/jobs", json={"kind": "simulate", "options": {"voxels": -1}})
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.json()["detail"].startswith("Option voxels cannot be -1")
    assert api.http.post("/v1/jobs", content=bytes(5 * 2**20)).status_code == 413


def test_a_cut_upload_is_finished_by_the_stock_client(api, tmp_path):
    (tmp_path / "large").write_bytes(os.urandom(2**25))
    upload_with_cuts(api, tmp_path / "large")
    assert api.http.get("/v1/files/large/content").content == (tmp_path / "large").read_bytes()


def test_sizes_offsets_and_checksums_are_checked(api):
    def create(size, **metadata):
        pairs = ",".join(
            f"{key} {base64.b64encode(value.encode()).decode()}" for key, value in metadata.items()
        )
        return api.http.post(
            "/v1/uploads", headers=TUS | {"Upload-Length": str(size), "Upload-Metadata": pairs}
        )

    def patch(url, offset, content, **headers):
        return api.http.patch(
            url,
            content=content,
            headers=TUS
            | {"Upload-Offset": str(offset), "Content-Type": "application/offset+octet-stream"}
            | headers,
        ).status_code

    assert create(2**26 + 1).status_code == 413
    url = create(4, sha256=hashlib.sha256(b"abcd").hexdigest()).headers["Location"]
    assert patch(url, 0, b"ab", **{"Upload-Checksum": "sha1 AAAA"}) == 460
    assert [patch(url, 2, b"cd"), patch(url, 0, b"ab"), patch(url, 2, b"cde")] == [409, 204, 413]
    assert create(4, sha256=hashlib.sha256(b"abcd").hexdigest()).headers["Location"] == url
    assert patch(url, 2, b"xx") == 460
    assert api.http.get(url.replace("uploads", "files")).status_code == 404


def test_the_rest_of_what_tus_demands(api):
    metadata = "filename YQ==,thumbnail /w=="
    made = api.http.post(
        "/v1/uploads", headers=TUS | {"Upload-Length": "2", "Upload-Metadata": metadata}
    )
    url = made.headers["Location"]
    patch = TUS | {
        "Content-Type": "application/offset+octet-stream",
        "X-HTTP-Method-Override": "PATCH",
    }
    late = api.http.post(url, content=b"b", headers=patch | {"Upload-Offset": "1"})
    assert (late.status_code, "Upload-Expires" in late.headers) == (409, True)
    api.http.post(url, content=b"ab", headers=patch | {"Upload-Offset": "0"}).raise_for_status()
    assert api.http.head(url, headers=TUS).headers["Upload-Metadata"] == metadata
    file = api.http.get(url.replace("uploads", "files")).json()
    assert (file["name"], file["sha256"]) == ("a", hashlib.sha256(b"ab").hexdigest())
    assert api.http.delete(url, headers=TUS).status_code == 204
    assert api.http.head(url, headers=TUS).status_code == 404


def test_no_bytes_land_after_a_write_that_failed(tmp_path, monkeypatch):
    class FullOnce(io.FileIO):
        def writelines(self, pieces):
            if pieces == [b"b"]:
                raise OSError("no space")
            super().writelines(pieces)

    async def body():
        for piece in (b"a", b"b", b"c", b""):
            yield piece

    monkeypatch.setattr(transfer, "BATCH_BYTES", 0)
    target = SimpleNamespace(open=lambda _: FullOnce(tmp_path / "staged", "a"))
    with pytest.raises(OSError, match="no space"):
        asyncio.run(transfer.append(SimpleNamespace(stream=body), target, 3, []))
    assert (tmp_path / "staged").read_bytes() == b"a"


def test_a_full_disk_takes_no_bytes(tmp_path):
    with Service(tmp_path / "home", 0, min_free_bytes=2**60) as full:
        assert full.http.post("/v1/files?name=a", content=b"a").status_code == 507


def test_a_files_name_stays_text_in_headers(api):
    file = api.http.post(
        "/v1/files", params={"name": 'a"; x=<b>é.html'}, content=b"<script>"
    ).json()
    headers = api.http.get(f"/v1/files/{file['id']}/content").headers
    assert (
        headers["Content-Disposition"]
        == "attachment; filename*=UTF-8''a%22%3B%20x%3D%3Cb%3E%C3%A9.html"
    )


def test_schemathesis_finds_no_server_error(backend, tmp_path):
    with Service(tmp_path / "home", 0, **backend) as service:
        token = service.http.post("/v1/tokens", json={"name": "fuzzing", "scope": "admin"}).json()[
            "secret"
        ]
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{service.url}/openapi.json",
            f"--header=Authorization: Bearer {token}",
        ]
        # An event stream ends only with its job, and here no worker runs one.
        flags = [
            "--checks=not_a_server_error",
            "--max-examples=10",
            "--seed=0",
            "--phases=examples,fuzzing",
            "--exclude-path-regex=events$",
        ]
        result = subprocess.run(
            command + flags, capture_output=True, text=True, cwd=tmp_path, check=False
        )
        assert result.returncode == 0, result.stdout[-4000:]
        assert "Traceback" not in service.log.read_text()
