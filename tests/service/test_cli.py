import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from benchmarks.servers import Service, free_port, until
from tests.conftest import TINY
from tests.service.conftest import TINY_FLAGS, write_subject
from voxelsight import InputError
from voxelsight.home import running_service, service_lock
from voxelsight.http import uploads
from voxelsight.http.folders import LOCK

STUDIES = sorted((Path(__file__).parents[2] / "studies").glob("*.toml"))


def answer(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(result, code):
    assert (result.returncode, result.stdout) == (code, ""), result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr


def test_inspect_exports_what_it_understood_and_ends_with_what_it_left(service, tmp_path):
    rng = np.random.default_rng(0)
    responses, images = rng.normal(size=(12, 5)), rng.integers(0, 256, (12, 8, 8), np.uint8)
    files = [tmp_path / f"run{run}/betas.npy" for run in (1, 2)]
    for file, own in zip(files, np.split(responses, 2), strict=True):
        file.parent.mkdir()
        np.save(file, own)
    np.save(tmp_path / "images.npy", images)
    cells = ["rest", *range(6), "rest", *range(6, 12)]
    (tmp_path / "t.csv").write_text("shown,mood\n" + "".join(f"{cell},good\n" for cell in cells))
    data = [*files, "--images", tmp_path / "images.npy", "--trials", tmp_path / "t.csv"]
    data += ["--column", "stimulus=shown"]

    lines = service.command("inspect", *data, "--export", tmp_path / "e.npz").stdout.splitlines()
    assert lines[-2].split(maxsplit=1) == ["Dropped", "2 rest rows: rows 0, 7"]
    assert lines[-1].endswith("1 column of t.csv: mood")
    exported = np.load(tmp_path / "e.npz")
    np.testing.assert_array_equal(exported["responses"], responses.astype(np.float32))
    np.testing.assert_array_equal(exported["images"][exported["stimulus"], ..., 0], images)
    assert exported["row"].tolist() == [*range(1, 7), *range(8, 14)]
    assert exported["run"].tolist() == ["run1"] * 6 + ["run2"] * 6

    answer(service.command("inspect", tmp_path / "e.npz", "--export", tmp_path / "f.npz", "--json"))
    for name, values in np.load(tmp_path / "f.npz").items():
        assert name == "row" or np.array_equal(values, exported[name])
    assert "one of your files" in refusal(
        service.command("inspect", *data, "--export", files[0]), 2
    )


def test_errors_name_flags_in_a_shell_and_options_elsewhere(service, tmp_path):
    np.save(tmp_path / "square.npy", np.eye(9))
    assert "--rows trials" in refusal(service.command("inspect", tmp_path / "square.npy"), 2)
    with pytest.raises(InputError, match="`rows=trials`"):
        service.client.dataset(tmp_path / "square.npy")


def test_run_then_reconstruct_new_trials_with_each_model(service, subject_file, tmp_path):
    job = answer(
        service.command("run", subject_file, *TINY_FLAGS, "--out", tmp_path / "out", "--json")
    )
    saved = np.load(subject_file)
    np.save(
        tmp_path / "new.npy", saved["responses"][saved["stimulus"] == 85].mean(0, keepdims=True)
    )
    for method, found in job["summary"]["methods"].items():
        answer(
            service.command(
                "reconstruct",
                found["model"],
                tmp_path / "new.npy",
                "--out",
                tmp_path / method,
                "--json",
            )
        )
        assert (tmp_path / method / method / "0.png").exists()
    again, first = np.load(tmp_path / "ridge/ridge.npy")[0], np.load(tmp_path / "out/ridge.npy")[5]
    assert np.abs(again.astype(int) - first).max() <= 1

    elsewhere = answer(
        service.command(
            "evaluate", tmp_path / "out/ridge", subject_file, "--out", tmp_path / "scored", "--json"
        )
    )
    assert (
        elsewhere["summary"]["methods"]["uploaded"]["metrics"]["ssim"]["mean"]
        == job["summary"]["methods"]["ridge"]["metrics"]["ssim"]["mean"]
    )
    assert (
        elsewhere["summary"]["methods"]["uploaded"]["verdict"]
        == job["summary"]["methods"]["ridge"]["verdict"]
    )


def test_a_default_run_says_how_long_it_will_take_and_shows_the_quick_methods_first(
    service, tmp_path
):
    subject, out = write_subject(tmp_path / "subject.npz", subject=3), tmp_path / "out"
    flags = [*TINY_FLAGS, "--seed=3", "--out", out]
    before = len(service.log.read_text())
    endless = service.spawn("run", subject, *flags, "--set=generator.steps=1000000")
    until(lambda: "Pictures so far" in service.log.read_text() or endless.poll() is not None)
    endless.kill()  # the experiment goes on without the command
    endless.wait()
    said = service.log.read_text()[before:]
    job = service.client.request("GET", "/v1/experiments")["items"][0]["id"]
    assert len(service.client.job(job).inputs["reconstructions"]) == 5
    service.client.cancel(job)
    assert re.search(r"should take about \d+ hours, and a first look under a minute", said)
    assert re.search(r"^inversion +\d+\.\d %", said, re.MULTILINE)
    early = np.load(out / "first-look/inversion.npy")

    answer(service.command("run", subject, *flags, "--json"))
    np.testing.assert_array_equal(np.load(out / "inversion.npy"), early)
    assert not (out / "first-look").exists()
    assert np.load(out / "inversion.samples.npy").shape == (4, 3, 32, 32, 3)
    assert np.load(out / "inversion.agreement.npy").shape == (12, 16, 16)
    steps = answer(service.command("run", subject, *flags[:-2], "--json", "--dry-run"))["steps"]
    assert {step["seconds"] for step in steps} == {0}


def test_subjects_share_a_generator_and_labs_share_it_as_a_file(service, subject_file, tmp_path):
    flags = [*TINY_FLAGS, "--method=hsgan", "--json"]
    first = service.client.result(
        service.command("run", subject_file, *flags[:-1], "--detach").stdout.strip()
    )
    second = write_subject(tmp_path / "second.npz", subject=1)
    steps = {
        s["kind"]: s["reuses"]
        for s in answer(service.command("run", second, *flags, "--dry-run"))["steps"]
    }
    assert steps["train-generator"] == first.report["steps"][0]["id"]
    assert steps["train-decoder"] is None

    answer(
        service.command(
            "models",
            "export",
            steps["train-generator"],
            "--out",
            tmp_path / "generator.tar",
            "--json",
        )
    )
    answer(
        service.command(
            "models", "export", first.models["hsgan"], "--out", tmp_path / "decoder.tar", "--json"
        )
    )
    token = answer(service.command("projects", "create", "other-lab", "--json"))["secret"]
    generator, decoder = (
        answer(
            service.command(
                "models", "import", tmp_path / f"{name}.tar", "--json", VOXELSIGHT_TOKEN=token
            )
        )["id"]
        for name in ("generator", "decoder")
    )
    for command in (
        ["run", subject_file, *flags, "--generator", generator],
        ["reconstruct", decoder, subject_file, "--json"],
    ):
        answer(service.command(*command, "--out", tmp_path / command[0], VOXELSIGHT_TOKEN=token))
        np.testing.assert_array_equal(
            np.load(tmp_path / command[0] / "hsgan.npy"), first.images["hsgan"]
        )


def test_bad_input_and_failed_jobs_end_clearly_and_leave_nothing(service, subject_file, tmp_path):
    np.save(tmp_path / "betas.npy", np.ones((5, 3)))
    np.save(tmp_path / "images.npy", np.ones((4, 8, 8)))
    out = ["--out", tmp_path / "out"]
    assert "betas.npy has 5 rows" in refusal(
        service.command("run", tmp_path / "betas.npy", "--images", tmp_path / "images.npy", *out), 2
    )
    assert "nowhere.npy" in refusal(service.command("inspect", "nowhere.npy"), 2)
    typo = refusal(service.command("run", subject_file, "--set", "generator.epoch=1", *out), 2)
    assert typo == "There is no option generator.epoch. Did you mean generator.epochs?\n"
    assert "voxelsight weights add vgg19 FILE" in refusal(
        service.command("run", subject_file, "--preset=paper", "--method=hsgan", *out), 1
    )
    diverging = [*TINY_FLAGS, "--method=hsgan", "--set=decoder.learning_rate=1e30"]
    assert "stopped being finite" in refusal(
        service.command("run", subject_file, *diverging, *out), 1
    )
    assert not (tmp_path / "out").exists()
    for job in service.client.items("jobs", state="failed"):
        assert service.http.get(f"/v1/{job['makes']}s/{job['id']}/files").status_code == 404
    assert (
        answer(service.command("inspect", subject_file, "--json", "--fit=pad"))["train_trials"]
        == 80
    )


def test_a_server_that_is_down_or_a_wrong_token_is_one_line(service):
    down = refusal(
        service.command("jobs", "list", VOXELSIGHT_URL=f"http://127.0.0.1:{free_port()}"), 1
    )
    wrong = refusal(service.command("jobs", "list", VOXELSIGHT_TOKEN="guess"), 2)
    assert ["voxelsight serve" in down, "VOXELSIGHT_TOKEN" in wrong] == [True, True]
    assert down.count("\n") == wrong.count("\n") == 1


def test_commands_start_one_local_service_which_leaves_when_idle(tmp_path):
    local = Service(tmp_path / "home", idle_seconds=3)
    try:
        assert [process.wait() for process in [local.spawn("jobs", "list") for _ in range(3)]] == [
            0,
            0,
            0,
        ]
        assert running_service(local.home)["url"].startswith("http://127.0.0.1:")
        assert (local.home / "token").stat().st_mode & 0o777 == 0o600
        until(lambda: not running_service(local.home))
    finally:
        local.command("stop")


def test_a_study_cross_validates_and_pairs_its_conditions(service, subject_file, tmp_path):
    (tmp_path / "study.toml").write_text(
        'methods = ["ridge"]\nfolds = {count = 2}\nsweep.shuffle = [false, true]\n'
        f'[subjects.S1]\nfiles = "{os.path.relpath(subject_file, tmp_path)}"\n'
    )
    rows = answer(
        service.command("study", tmp_path / "study.toml", *TINY_FLAGS, "--out", tmp_path, "--json")
    )["summary"]["rows"]
    assert [(row["condition"], row["stimuli"]) for row in rows] == [
        ("shuffle=False", 92),
        ("shuffle=True", 92),
    ]
    assert rows[1]["differences"]["pixel_correlation"]["high"] < 0
    assert "shuffle=True" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)
def test_the_shipped_studies_expand(service, study):
    steps = answer(service.command("study", study, "--dry-run", "--json"))["steps"]
    assert [step["kind"] for step in steps].count("report") > 1


def test_the_client_goes_from_arrays_to_arrays(service, subject_file):
    saved = np.load(subject_file)
    trials = {"stimulus": saved["stimulus"], "split": saved["split"]}
    result = service.client.run(
        saved["responses"], saved["images"], trials, methods=["ridge"], options=TINY
    )
    assert result.images["ridge"].shape == (12, 32, 32, 3)
    assert [row["stimulus"] for row in result.metrics] == [str(n) for n in range(80, 92)]
    assert result._repr_png_().startswith(b"\x89PNG")


def test_a_download_replaces_an_earlier_one_but_never_the_users_files(
    service, subject_file, tmp_path
):
    client, responses = service.client, np.load(subject_file)["responses"]
    result = client.run(subject_file, methods=["ridge"], options=TINY)
    (tmp_path / "metrics.csv").write_text("mine")
    with pytest.raises(InputError, match=r"metrics.csv exists, and Voxelsight did not write it"):
        result.save(tmp_path)
    left = {file.name: file.read_text() for file in tmp_path.iterdir() if file.name != LOCK}
    assert left == {"metrics.csv": "mine"}
    for count in (3, 2):
        client.reconstruct(result.models["ridge"], responses[:count]).save(tmp_path / "new")
    assert sorted(file.name for file in (tmp_path / "new/ridge").iterdir()) == ["0.png", "1.png"]


def test_only_the_event_files_of_a_bids_folder_leave_the_machine(tmp_path):
    for name in ("participants.tsv", "sub-01_T1w.nii.gz", "sub-01_run-1_events.tsv"):
        (tmp_path / name).touch()
    with uploads.as_file(tmp_path, "trials") as packed, zipfile.ZipFile(packed) as archive:
        assert archive.namelist() == ["sub-01_run-1_events.tsv"]


def test_help_and_import_load_nothing_heavy():
    check = (
        "import sys, voxelsight.cli; voxelsight.cli.make_parser(); print({'pydantic', 'httpx', "
        "'numpy', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


@pytest.mark.parametrize("command", ["workers", "migrate"])
def test_a_service_of_an_earlier_release_must_be_stopped_first(tmp_path, command):
    local = Service(tmp_path / "home")
    as_in_the_first_release = {"url": local.url, "pid": str(os.getpid())}
    (local.home / "service.json").write_text(json.dumps(as_in_the_first_release))
    with service_lock(local.home):
        assert "Run `voxelsight stop`" in refusal(local.command(command), 1)
    assert not (local.home / "voxelsight.sqlite").exists()


def test_a_route_that_the_server_lacks_is_named(service):
    with pytest.raises(InputError, match=r"has no /v1/later\..*no older than this client"):
        service.client.request("GET", "/v1/later")
