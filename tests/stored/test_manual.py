"""Every example in 0.1's manual works, unchanged, with today's service.

Its recipe for raw runs needs real recordings, and so is in tests/data/test_real_files.py.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.servers import COMMAND
from tests.conftest import needs
from tests.service.conftest import write_subject
from tests.stored.manual import PAGES, blocks_of, text_of
from voxelsight.cli.parser import make_parser
from voxelsight_data.simulation.drawing import draw_stimuli

# Prose names these without their arguments.
MENTIONS = {"voxelsight run", "voxelsight run ...", "voxelsight --help"}


def command_lines():
    """Those in code blocks, in prose, and in the table of public data sets."""
    lines = []
    for page in PAGES:
        blocks = "".join(blocks_of(page, "sh"))
        lines += re.findall(r"^voxelsight .*", blocks, re.MULTILINE)
        lines += re.findall(r"`(voxelsight [^`]+)`", text_of(page))
    table = text_of("docs/your-data.md").partition("`voxelsight run ...` |")[2].split("\n\n")[0]
    lines += [
        f"voxelsight run {rest}" for rest in re.findall(r"\| `(.+)` \|$", table, re.MULTILINE)
    ]
    lines.append(re.search(r"voxelsight demo.*", text_of("Makefile"))[0])
    return [line.replace("read|write|admin", "read") for line in lines if line not in MENTIONS]


def line_with(start):
    return next(line for line in command_lines() if line.startswith(f"voxelsight {start}"))


def save_pictures(folder, images, names):
    folder.mkdir()
    for image, name in zip(images, names, strict=True):
        Image.fromarray(image).save(folder / f"{name}.png")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder with all that the examples name."""
    folder = tmp_path_factory.mktemp("manual")
    subject = np.load(write_subject(folder / "subject.npz"))
    write_subject(folder / "second.npz", subject=1)
    photos, _ = draw_stimuli(40, 32, np.random.default_rng(9))
    np.save(folder / "photos.npy", photos)
    np.save(folder / "betas.npy", subject["responses"])
    np.save(folder / "new.npy", subject["responses"][-3:])
    names = np.array([f"stimulus-{place}" for place in range(len(subject["images"]))])
    tested = np.unique(subject["stimulus"][subject["split"] == "test"])
    save_pictures(folder / "stimuli", subject["images"], names)
    save_pictures(folder / "their-pictures", subject["images"][tested] // 2, names[tested])
    save_pictures(folder / "photos", photos, range(40))
    trials = enumerate(zip(names[subject["stimulus"]], subject["split"], strict=True))
    rows = [f"{name}.png,{split},{place % 5}\n" for place, (name, split) in trials]
    (folder / "trials.csv").write_text("stimulus,split,run\n" + "".join(rows))
    return folder


class User:
    """Works in a project of their own, in a copy of the files."""

    def __init__(self, service, folder, project):
        token = service.client.request("POST", "/v1/projects", json={"name": project})["secret"]
        self.env = os.environ | {"VOXELSIGHT_URL": service.url, "VOXELSIGHT_TOKEN": token}
        self.folder, self.http = folder, service.connect(token)

    def run(self, *command):
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-2000:]
        return done.stdout

    def type(self, line):
        return self.run(COMMAND, *shlex.split(line)[1:])

    def rehearse(self, line):
        """For what would train for minutes: its files are imported, and its steps listed."""
        return self.type(re.sub(r"--out \S+", "--dry-run", line))


@pytest.fixture
def user(service, files, tmp_path):
    folder = shutil.copytree(files, tmp_path / "files")
    return User(service, folder, "manual-" + re.sub(r"\W|_", "", tmp_path.name).lower())


@pytest.mark.parametrize(("page", "count"), [("README.md", 1), ("docs/python.md", 4)])
def test_python(user, page, count):
    blocks = blocks_of(page, "python")
    assert len(blocks) == count
    assert user.run(sys.executable, "-c", "\n".join(blocks)).startswith("(12, ")


def test_curl(user):
    needs("curl")
    printed = user.run("bash", "-e", "-c", "\n".join(blocks_of("docs/http.md", "bash")))
    assert "event: state\n" in printed
    assert "</html>" in (user.folder / "report.html").read_text()
    assert len(np.load(user.folder / "one.npy")) == 1
    assert (user.folder / "ridge.tar").stat().st_size > 10_000


def test_every_command_line_parses():
    lines = command_lines()
    assert len(lines) == 26
    for line in lines:
        assert make_parser().parse_args(shlex.split(line)[1:]).handler


def test_commands_on_a_subjects_files(user):
    user.type(line_with("inspect"))
    assert (user.folder / "sheet.png").exists()
    user.type(line_with("evaluate"))
    assert (user.folder / "scored/report.html").exists()
    assert "train-generator" in user.rehearse(line_with("run betas.npy"))

    (model,) = user.http.get("/v1/models").json()["items"]
    user.type(line_with("reconstruct").replace("MODEL", model["id"]))
    assert len(json.loads((user.folder / "new/report.json").read_text())["targets"]) == 3
    assert "succeeded" in user.type(line_with("jobs logs").replace("ID", model["id"]))


def test_commands_that_look_after_a_server(service):
    for start in ("tokens create", "projects create", "weights list", "doctor"):
        done = service.command(*shlex.split(line_with(start).replace("NAME", "manual"))[1:])
        assert (done.returncode, bool(done.stdout)) == (0, True), done.stderr


def test_studies_are_planned(user):
    (example,) = blocks_of("docs/studies.md", "toml")
    (user.folder / "FILE.toml").write_text(example)
    (user.folder / "photos").rename(user.folder / "imagenet-sample")
    (own := user.folder / "s1").mkdir()
    for name in ("betas.npy", "trials.csv"):
        (user.folder / name).rename(own / name)
    np.save(own / "v1.npy", np.arange(140) < 70)
    np.save(own / "v4.npy", np.arange(140) >= 70)
    assert "train-decoder" in user.rehearse(line_with("study FILE.toml"))

    tables = Path("studies/hs-gan-tables.toml")
    (user.folder / tables.parent).mkdir()
    (user.folder / tables).write_text(text_of(tables))
    assert "train-decoder" in user.rehearse(line_with(f"study {tables}"))
