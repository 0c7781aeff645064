import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs import generate
from tests.conftest import needs

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("page", "language"),
    [("README.md", "python"), ("docs/python.md", "python"), ("docs/http.md", "bash")],
)
def test_the_examples_run(service, subject_file, tmp_path, page, language):
    needs("curl")
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    shutil.copy(subject_file, tmp_path)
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


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
