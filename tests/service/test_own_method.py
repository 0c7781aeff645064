"""A method from a user's own package: the one that the manual shows."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.servers import Service

ROOT = Path(__file__).parents[2]
MODULE = re.search(r"```python\n# mylab.py\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)
SMALL = ["--preset", "quick", "--set", "size=32", "--set", "resamples=200"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder on the path, with the package as pip leaves it."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "mylab.py").write_text(MODULE[1])
    (about := folder / "mylab-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: mylab\nVersion: 1.0\n")
    entries = "nearest = mylab:Nearest\nplain = mylab:np\n"
    (about / "entry_points.txt").write_text(f"[voxelsight.methods]\n{entries}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield folder


@pytest.fixture(scope="module")
def command(site, tmp_path_factory, subject_file):
    with Service(tmp_path_factory.mktemp("own") / "home") as service:
        env = os.environ | {"VOXELSIGHT_URL": service.url, "VOXELSIGHT_TOKEN": service.token}

        def run(*arguments):
            line = [Path(sys.executable).with_name("voxelsight"), *map(str, arguments)]
            return subprocess.run(line, env=env, capture_output=True, text=True, check=False)

        yield run


def test_it_gets_the_same_report_and_an_edit_is_never_answered_from_before(
    command, site, subject_file, tmp_path
):
    def run(*more):
        methods = ["--method", "nearest", "--method", "ridge"]
        done = command("run", subject_file, *methods, *SMALL, *more, "--out", tmp_path)
        assert done.returncode == 0, done.stderr
        report = json.loads((tmp_path / "report.json").read_text())
        return report, np.load(tmp_path / "nearest.npy")

    report, pictures = run()
    own, ridge = report["methods"]["nearest"], report["methods"]["ridge"]
    assert own.keys() >= ridge.keys()
    assert own["metrics"].keys() == ridge["metrics"].keys()
    assert own["metrics"]["judged_two_way"]["mean"] > 0.6
    assert "whose responses were nearest" in report["methods_paragraph"]

    report, single = run("--set", "nearest.neighbours=1")
    assert "nearest (neighbours=1)" in report["methods_paragraph"]
    training = {image.tobytes() for image in np.load(subject_file)["images"]}
    assert all(picture.tobytes() in training for picture in single)
    assert not any(picture.tobytes() in training for picture in pictures)

    (site / "mylab.py").write_text(MODULE[1].replace("return self.w", "return 1 - self.w"))
    assert np.abs(run()[1] + pictures.astype(int) - 255).max() <= 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "nearer"], "Choose from ridge, hsgan, bvrm, hybrid, inversion, nearest"),
        (["--method", "plain"], "is no subclass of CustomMethod"),
        (
            ["--method", "nearest", "--set", "nearest.neighbors=2"],
            "mean nearest.neighbours",
        ),
    ],
)
def test_mistakes_are_named(command, subject_file, tmp_path, arguments, message):
    done = command("run", subject_file, *arguments, *SMALL, "--out", tmp_path)
    assert done.returncode == 2
    assert message in done.stderr
