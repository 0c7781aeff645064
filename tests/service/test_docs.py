import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.__main__ import BENCHMARKS
from docs import generate
from tests.conftest import needs
from tests.service.conftest import write_subject
from voxelsight.planning.catalogue import resolve
from voxelsight_data.simulation.drawing import draw_stimuli

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("page", "language"),
    [
        ("README.md", "python"),
        ("docs/python.md", "python"),
        ("docs/library.md", "python"),
        ("docs/http.md", "bash"),
    ],
)
def test_the_examples_run(service, subject_file, tmp_path, page, language):
    needs("curl")
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    shutil.copy(subject_file, tmp_path)
    write_subject(tmp_path / "second.npz", subject=1)
    np.save(tmp_path / "photos.npy", draw_stimuli(40, 32, np.random.default_rng(9))[0])
    token = service.client.request("POST", "/v1/projects", json={"name": Path(page).stem.lower()})[
        "secret"
    ]
    command = [sys.executable, "-c"] if language == "python" else ["bash", "-e", "-c"]
    env = os.environ | {"VOXELSIGHT_URL": service.url, "VOXELSIGHT_TOKEN": token}
    result = subprocess.run(
        [*command, "\n".join(blocks)],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
        check=False,
    )
    assert blocks
    assert result.returncode == 0, result.stdout[-1000:] + result.stderr[-2000:]


def test_the_options_page_is_current():
    assert generate.PAGE.read_text() == generate.page(), "run python -m docs.generate"


def test_every_benchmark_that_is_offered_exists():
    assert all(callable(resolve(f"benchmarks.{name}")) for name in BENCHMARKS.values())


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_papers_tables_name_what_their_files_hold():
    page = (ROOT / "docs/architecture.md").read_text()
    rows = re.findall(r"\| `(\S+\.py)` \| (`.*`) \|", page)
    assert len(rows) > 15
    for file, names in rows:
        source = (ROOT / "models/voxelsight_models" / file).read_text()
        for name in re.findall(r"`(\w+)`", names):
            assert re.search(rf"^(class |def )?{name}\b", source, re.MULTILINE), (file, name)


USE_THE_ADDITIONS = """
import json
from pathlib import Path
import numpy as np
from benchmarks.direct import Direct
from tests.conftest import TINY

saved, direct = np.load("subject.npz"), Direct(Path("made"))
Path("a.bin").write_bytes(b"ROWS" + np.int32(140).tobytes() + saved["responses"].tobytes())
np.save("images.npy", saved["images"][saved["stimulus"]])
dataset = direct.step("import-dataset", files=[Path("a.bin")], images=[Path("images.npy")])
options = TINY | {"prior": "tiles", "metrics": "mae"}
made = direct.experiment(dataset, [], ["nearest", "bvrm"], options)
print((made.path / "report.json").read_text())
"""


def test_a_method_a_prior_a_metric_and_a_format_are_each_a_module_and_an_entry(
    subject_file, tmp_path
):
    packages = ("client", "data", "models")
    for folder in packages:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    blocks = re.findall(
        r"```\w+\n# (\S+)\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL
    )
    for name, code in blocks:
        file = tmp_path / name
        if file.exists():  # the entry goes last in the catalogue's list
            whole = file.read_text()
            end = re.search(r"^[}\]]$", whole, re.MULTILINE).start()
            code = whole[:end] + code + whole[end:]
        file.write_text(code)
    shutil.copy(subject_file, tmp_path)
    env = os.environ | {"PYTHONPATH": os.pathsep.join([*packages, str(ROOT)])}
    output = subprocess.check_output(
        [sys.executable, "-c", USE_THE_ADDITIONS], cwd=tmp_path, env=env
    )
    report = json.loads(output)
    assert len(blocks) == 8
    assert report["methods"]["nearest"]["metrics"]["judged_two_way"]["mean"] > 0.6
    assert 0 < report["methods"]["bvrm"]["metrics"]["mae"]["mean"] < 1
    assert "coloured tiles" in report["methods_paragraph"]
