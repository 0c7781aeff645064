"""A SQLite home on a cluster's shared file system, and the Slurm script."""

import errno
import fcntl
import os
import shutil
import socket
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from benchmarks.endurance import survive
from benchmarks.servers import COMMAND, Service, until
from tests.conftest import SMALL_SUBJECT, needs
from tests.service.conftest import TINY_FLAGS
from voxelsight import VoxelsightError, home
from voxelsight_store.home import file_systems, hosts
from voxelsight_store.settings import Settings
from voxelsight_store.store import Store

SCRIPT = Path(__file__).parents[2] / "deploy/slurm.sh"
DATABASES = ("voxelsight.sqlite", "broker.sqlite")


@pytest.fixture
def shared(tmp_path):
    """A FUSE mount that refuses shared memory maps, as some network file systems do."""
    needs("bindfs", "fusermount")
    disk, mount = tmp_path / "disk", tmp_path / "shared folder"
    disk.mkdir()
    mount.mkdir()
    command = ["bindfs", "--no-allow-other", "-o", "direct_io", disk, mount]
    if subprocess.run(command, check=False).returncode:
        pytest.skip("FUSE cannot be mounted here")
    try:
        with closing(sqlite3.connect(mount / "control.sqlite")) as control:
            control.execute("PRAGMA journal_mode = WAL")
            with pytest.raises(sqlite3.OperationalError, match="disk I/O error"):
                control.execute("CREATE TABLE needs_shared_memory (a)")
        yield mount
    finally:
        subprocess.run(["fusermount", "-u", "-z", mount], check=True)


def keeps_a_log(file):
    return file.read_bytes()[18] == 2  # the header's write version


def slurm_job(local, subject_file, out, steps):
    flags = [*TINY_FLAGS, "--method=hsgan", f"--set=generator.steps={steps}", "--out", out]
    path = f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.Popen(
        ["bash", SCRIPT, subject_file, *flags],
        env=local.env | {"PATH": path},
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.parametrize("place", ["tmp_path", "shared"])
def test_the_slurm_script_picks_up_after_its_time_runs_out(subject_file, tmp_path, request, place):
    local, out = Service(request.getfixturevalue(place) / "home"), tmp_path / "out"
    with slurm_job(local, subject_file, out, 300) as first:
        try:
            assert any("training the generator" in line for line in first.stderr)
            with slurm_job(local, subject_file, out, 1) as second:
                assert "Another job is using" in second.stderr.read()
            assert second.returncode == 1
            assert home.running_service(local.home)
        finally:
            first.terminate()
    assert first.returncode == 143
    assert not out.exists()
    with slurm_job(local, subject_file, out, 300) as again:
        said = again.stderr.read()
    assert again.returncode == 0, said
    logs = local.command("jobs", "logs", "report").stdout
    local.command("stop")
    assert "its worker was stopped" in logs
    assert logs.count("training the generator, loss") == 50  # no point of the curve was made twice


def test_results_that_only_a_killed_services_log_holds_open_on_a_shared_folder(shared, tmp_path):
    if not file_systems.is_local(tmp_path):
        pytest.skip("the temporary folder is on no local disk")
    with Service(tmp_path / "home") as service:
        dataset = service.client.wait(service.client.submit("simulate", options=SMALL_SUBJECT))
        trials = service.client.read(dataset, "trials.json")
        family = [service.process, *psutil.Process(service.process.pid).children()]
        for process in family:
            process.kill()
    assert all(keeps_a_log(service.home / name) for name in DATABASES)
    assert dataset.id.encode() not in (service.home / DATABASES[0]).read_bytes()

    shutil.copytree(service.home, shared / "home")
    with Service(shared / "home") as moved:
        assert moved.client.read(moved.client.job(dataset.id), "trials.json") == trials
        moved.client.wait(moved.client.submit("simulate", options=SMALL_SUBJECT, seed=1))
        workspaces = [link.readlink() for link in moved.home.glob("workers/*/elsewhere")]
        assert workspaces
        assert all(folder.stat().st_mode & 0o777 == 0o700 for folder in workspaces)
    assert not any(folder.exists() for folder in workspaces)
    assert not any(keeps_a_log(moved.home / name) for name in DATABASES)


def test_no_job_is_lost_or_doubled_under_faults_on_a_shared_folder(shared):
    assert survive(shared, 4, 7, False).startswith("4 clients did 18 things")


def test_only_known_local_disks_count_as_local(tmp_path, monkeypatch):
    monkeypatch.setattr(file_systems, "MOUNTS", tmp_path / "mounts")
    assert not file_systems.is_local(tmp_path)
    file_systems.MOUNTS.write_text(
        "/dev/sda / ext4 rw 0 0\n"
        "/dev/sdb /lab xfs rw 0 0\n"
        "server:/lab /lab nfs4 rw 0 0\n"
        "/dev/sdc /lab/node xfs rw 0 0\n"
        "mds@tcp:/fs /big\\040data lustre rw 0 0\n"
    )
    folders = ["/labs/a", "/lab/node/a", "/lab/a", "/big data/a"]
    assert [file_systems.is_local(Path(f)) for f in folders] == [True, True, False, False]


def test_a_file_system_without_locks_is_refused_before_a_database_is_made(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setenv("VOXELSIGHT_HOME", str(tmp_path))
    monkeypatch.setattr(fcntl, "lockf", no_locks)
    for start in (lambda: Store(Settings()), lambda: home.start_service(tmp_path)):
        with pytest.raises(VoxelsightError, match=r"has no file locks.*Set VOXELSIGHT_HOME"):
            start()
    assert not list(tmp_path.glob("*.sqlite"))


def test_another_host_neither_calls_nor_stops_nor_unsettles_a_service(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import socket; socket.gethostname = lambda: 'b'")
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    with Service(tmp_path / "home", 0) as service:
        assert service.command("migrate").returncode == 0  # its end must not free the home
        for command in (["jobs", "list"], ["stop"], ["serve", "--port=0"], ["worker"]):
            refused = service.command(*command, PYTHONPATH=path)
            assert refused.returncode == 1
            assert f"is in use on {socket.gethostname()}" in refused.stderr
        assert service.command("jobs", "list").returncode == 0
    until(lambda: not list((service.home / "hosts").iterdir()))
    assert service.command("migrate", PYTHONPATH=path).returncode == 0


def test_a_host_that_was_killed_loses_its_claim(tmp_path):
    (mark := tmp_path / "hosts/node17+1").parent.mkdir()
    mark.touch()
    os.utime(mark, (0, mark.stat().st_mtime - hosts.FRESH_SECONDS - 1))
    hosts.claim(tmp_path)
    assert not mark.exists()
