import json

from benchmarks.servers import Service
from tests.conftest import TINY


def finished(http, response):
    assert response.status_code == 202, response.text
    while (job := http.get(response.headers["Location"], headers={"Prefer": "wait=30"}).json())[
        "state"
    ] in ("queued", "running"):
        pass
    return job


def test_a_script_gets_from_files_to_a_report_over_http(backend, subject_file, tmp_path):
    with Service(tmp_path / "home", **backend) as service:
        http = service.http
        file = http.post(
            "/v1/files", params={"name": "subject.npz"}, content=subject_file.read_bytes()
        ).json()
        dataset = finished(
            http,
            http.post("/v1/jobs", json={"kind": "import-dataset", "inputs": {"files": file["id"]}}),
        )
        request = {
            "dataset": dataset["id"],
            "methods": ["hsgan", "ridge"],
            "preset": "quick",
            "options": TINY,
        }
        report = finished(http, http.post("/v1/experiments", json=request))
        assert report["state"] == "succeeded", report["error"]
        assert http.post("/v1/experiments", json=request).json()["id"] == report["id"]

        files = f"/v1/results/{report['id']}/files"
        assert {"report.html", "report.json", "metrics.csv", "grid.png", "hsgan/80.png"} < set(
            http.get(files).json()
        )
        assert list(http.get(f"{files}/report.json").json()["methods"]) == ["ridge", "hsgan"]
        whole, part = (
            http.get(f"{files}/grid.png"),
            http.get(f"{files}/grid.png", headers={"Range": "bytes=1-3"}),
        )
        assert (part.status_code, part.content) == (206, b"PNG")
        assert (
            http.get(f"{files}/grid.png", headers={"Range": "bytes=-5"}).content
            == whole.content[-5:]
        )
        assert (
            http.get(f"{files}/grid.png", headers={"Range": "bytes=99999999-"}).status_code == 416
        )

        generator = http.get("/v1/models", params={"kind": "train-generator"}).json()["items"][0]
        stream = http.get(f"/v1/jobs/{generator['id']}/events", headers={"Last-Event-ID": "1"}).text
        events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith("data: ")]
        assert [e["data"]["state"] for e in events if e["type"] == "state"] == [
            "running",
            "succeeded",
        ]
        assert sum("pixel" in e["data"].get("values", {}) for e in events) == 4

        pages = [http.get("/v1/jobs", params={"limit": 5}).json()]
        pages.append(http.get("/v1/jobs", params={"cursor": pages[0]["next"]}).json())
        assert [len(page["items"]) for page in pages] == [5, 2]
        assert pages[1]["next"] is None
        assert http.get("/readyz").status_code == 200
        assert 'voxelsight_jobs{state="succeeded"} 7.0' in http.get("/metrics").text
        assert any(
            "job" in json.loads(line)
            for line in service.log.read_text().splitlines()
            if line.startswith("{")
        )
