import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx

from benchmarks.servers import COMMAND, S3, Redis, Service, free_port, until
from tests.conftest import TINY, needs
from voxelsight import Client
from voxelsight_worker import health

ROOT = Path(__file__).parents[2]


def test_workers_that_share_no_disk_finish_an_experiment_through_s3(
    postgres, subject_file, tmp_path, monkeypatch
):
    needs("weed")
    with S3(tmp_path / "s3") as s3, Redis() as redis:
        for name, value in s3.env.items():
            monkeypatch.setenv(name, value)
        settings = {
            "database_url": postgres.new_database(),
            "broker_url": redis.url,
            "storage_url": "s3://voxelsight/lab",
        }
        with Service(
            tmp_path / "api", 0, checkpoint_seconds=0, cache_bytes=0, **settings
        ) as service:
            for queue in ("short", "long"):
                service.add_worker(f"--queue={queue}", VOXELSIGHT_HOME=str(tmp_path / queue))
            result = service.client.run(subject_file, methods=["hsgan"], options=TINY)
            assert result.images["hsgan"].shape == (12, 32, 32, 3)
            assert [w["queues"] for w in service.http.get("/v1/workers").json()] == [
                ["long"],
                ["short"],
            ]
            assert not [path for path in tmp_path.glob("*/objects/**/*") if path.is_file()]
            until(lambda: not list(tmp_path.glob("*/workers/*/cache/*")))


def test_the_compose_files_commands_and_settings_work_as_plain_processes(
    postgres, subject_file, tmp_path
):
    needs("docker-compose")
    config = [
        "docker-compose",
        f"--file={ROOT / 'docker-compose.yml'}",
        f"--env-file={os.devnull}",
        "--profile=cpu",
        "--profile=gpu",
        "config",
        "--format=json",
    ]
    assert (
        "set it in .env"
        in subprocess.run(config, capture_output=True, text=True, check=False).stderr
    )
    services = json.loads(
        subprocess.check_output(
            config, env=os.environ | {"POSTGRES_PASSWORD": "p", "REDIS_PASSWORD": "r"}
        )
    )["services"]
    assert {
        name: [p["host_ip"] for p in s["ports"]] for name, s in services.items() if "ports" in s
    } == {"api": ["127.0.0.1"]}
    ours = {name: s for name, s in services.items() if s["image"].startswith("voxelsight:")}
    assert [name for name, s in ours.items() if "build" in s] == ["migrate"]
    assert all("migrate" in s["depends_on"] for name, s in ours.items() if name != "migrate")
    assert all("healthcheck" in s for name, s in ours.items() if name != "migrate")

    port, redis_port, database = free_port(), free_port(), postgres.new_database()
    local = {
        "voxelsight:p@postgres:5432/voxelsight": database.partition("//")[2],
        "@redis:6379": f"@127.0.0.1:{redis_port}",
        "/objects": f"{tmp_path}/objects",
        "0.0.0.0": "127.0.0.1",
        "8000": str(port),
    }

    def here(text):
        return re.sub("|".join(map(re.escape, local)), lambda found: local[found[0]], text)

    def start(name):
        env = {key: here(value) for key, value in services[name]["environment"].items()}
        return subprocess.Popen(
            [COMMAND, *map(here, services[name]["command"])],
            env=os.environ | env | {"VOXELSIGHT_HOME": str(tmp_path / name)},
        )

    def is_healthy(name):
        check = [sys.executable, *map(here, services[name]["healthcheck"]["test"][2:])]
        env = os.environ | {"VOXELSIGHT_HOME": str(tmp_path / name)}
        return subprocess.run(check, env=env, check=False).returncode == 0

    assert not is_healthy("worker-cpu")
    (tmp_path / "objects").mkdir()
    assert start("migrate").wait() == 0
    running = [
        subprocess.Popen(
            [*services["redis"]["command"], "--bind", "127.0.0.1", "--port", str(redis_port)],
            cwd=tmp_path,
        )
    ]
    running += map(start, ["api", "worker-short", "worker-cpu"])
    try:
        until(lambda: httpx.get(f"http://127.0.0.1:{port}/healthz"))
        until(lambda: all(map(is_healthy, ["api", "worker-short", "worker-cpu"])))
        client = Client(
            f"http://127.0.0.1:{port}", (tmp_path / "api/token").read_text(), progress=False
        )
        assert (
            client.wait(
                client.submit("fit-ridge", {"dataset": client.dataset(subject_file)})
            ).summary["voxels"]
            == 140
        )
        running[-1].send_signal(signal.SIGSTOP)
        (mark,) = tmp_path.glob(f"worker-cpu/workers/*/{health.MARK}")
        os.utime(mark, (0, time.time() - health.FRESH_SECONDS))  # as if it froze that long ago
        assert not is_healthy("worker-cpu")
        running[-1].send_signal(signal.SIGCONT)
        until(lambda: is_healthy("worker-cpu"))
    finally:
        for process in running:
            process.kill()
            process.wait()
