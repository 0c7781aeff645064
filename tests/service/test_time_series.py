"""From a BIDS folder to a report, as the manual tells it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from selenium.webdriver.support.ui import WebDriverWait

from benchmarks.servers import COMMAND
from tests.conftest import needs
from tests.data.scans import Scan, read_table, write_table
from tests.service.test_cli import answer, refusal
from tests.service.test_pages import open_browser
from voxelsight.schemas.data_options import SimulateOptions
from voxelsight_data.simulation.bids import scan_subject
from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_data.simulation.subject import simulate

DOCS = Path(__file__).parents[2] / "docs"
RIDGE = ["--method", "ridge", "--set", "size=32"]


def run_blocks(service, folder, page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    command = [sys.executable, "-c"] if language == "python" else ["bash", "-e", "-c"]
    env = service.env | {"VOXELSIGHT_URL": service.url, "VOXELSIGHT_TOKEN": service.token}
    env["PATH"] = os.pathsep.join([str(Path(COMMAND).parent), env["PATH"]])
    result = subprocess.run(
        [*command, "\n".join(blocks)], cwd=folder, env=env, capture_output=True, text=True
    )
    assert blocks
    assert result.returncode == 0, result.stdout[-1000:] + result.stderr[-2000:]
    return result.stdout


@pytest.fixture(scope="module")
def tutorial(service, tmp_path_factory):
    """The folder in which its commands have run."""
    folder = tmp_path_factory.mktemp("tutorial")
    (folder / "printed.txt").write_text(run_blocks(service, folder, "tutorial.md", "sh"))
    return folder


def report(folder):
    return json.loads((folder / "report.json").read_text())


def test_a_subject_is_above_its_controls_and_a_brain_without_signal_is_not(tutorial):
    first, nothing = report(tutorial / "first"), report(tutorial / "nothing")
    assert first["methods"]["ridge"]["verdict"] == "above its controls"
    assert not nothing["methods"]["ridge"]["verdict"].startswith("above")
    assert any("voxels respond to the trials" in warning for warning in nothing["warnings"])
    assert first["dataset"]["voxels"] < 0.6 * first["dataset"]["quality"]["voxels"]
    assert report(tutorial / "regions")["dataset"]["voxels"] == 700


def test_the_report_says_that_the_subject_is_simulated(tutorial):
    for name in ("first", "regions"):  # from the folder, and from its betas
        assert report(tutorial / name)["dataset"]["simulated"]
        assert "say nothing about any real brain" in (tutorial / name / "report.html").read_text()


def test_inspect_and_the_report_show_the_quality(tutorial):
    for text in ((tutorial / name).read_text() for name in ("printed.txt", "first/report.html")):
        for label in ("Motion", "Variance explained", "Delay", "Reliability"):
            assert re.search(rf"{label}\W+(b> )?(r = )?\d", text)
    assert (tutorial / "delays.png").read_bytes().startswith(b"\x89PNG")


def test_the_datasets_page_shows_the_quality(service, tutorial):
    needs("chromium", "chromedriver")
    with open_browser() as browser:
        browser.get(f"{service.url}/#token={service.token}")
        wait = WebDriverWait(browser, 60, 0.1)
        wait.until(lambda _: browser.current_url.endswith("#jobs"))
        browser.get(f"{service.url}/#datasets/{report(tutorial / 'first')['dataset']['id']}")
        picture = wait.until(lambda _: browser.find_element("css selector", "[alt='Delay map']"))
        wait.until(lambda _: picture.get_property("naturalWidth"))
        text = browser.find_element("tag name", "main").text
    assert re.search(r"Variance explained \d.*Reliability r = 0\.\d.*run 9 20 trials", text, re.S)


def test_betas_give_the_pictures_that_the_folder_gives(service, tutorial):
    files = [tutorial / "responses/betas.nii.gz", "--trials", tutorial / "responses/trials.tsv"]
    files += ["--images", tutorial / "study/stimuli"]
    answer(service.command("run", *files, *RIDGE, "--out", tutorial / "responses", "--json"))
    pictures = [np.load(tutorial / name / "ridge.npy") for name in ("first", "responses")]
    np.testing.assert_array_equal(*pictures)
    assert report(tutorial / "responses")["methods"]["ridge"]["verdict"] == "above its controls"
    assert files[0].exists()  # a report in the same folder does not displace them
    by_files, by_folder = (
        answer(service.command("inspect", *given, "--json"))
        for given in (files, [tutorial / "responses", *files[3:]])
    )
    assert by_folder["id"] == by_files["id"]


def test_the_client_the_library_and_http_write_the_same_betas(service, tutorial):
    needs("curl", "tar")
    for language in ("python", "bash"):
        run_blocks(service, tutorial, "time-series.md", language)
    expected = (tutorial / "responses/betas.nii.gz").read_bytes()
    assert (tutorial / "from-client/betas.nii.gz").read_bytes() == expected
    assert (tutorial / "betas.nii.gz").read_bytes() == expected
    library, served = (
        nibabel.load(tutorial / name / "betas.nii.gz").get_fdata()
        for name in ("from-library", "responses")
    )
    np.testing.assert_allclose(library, served, atol=1e-3)


def test_a_model_reconstructs_from_another_days_folder(service, tutorial, tmp_path):
    options = SimulateOptions(train_stimuli=300, test_stimuli=30, test_repeats=4, voxels=700)
    stimuli = draw_stimuli(330, 64, np.random.default_rng([2, 0, 2]))
    scan_subject(simulate(*stimuli, options, 0), tmp_path / "later", seed=1)
    later = Scan(tmp_path / "later")
    for path in [*later.bolds[:6], *later.events[:6]]:  # only the test runs are left
        path.unlink()
    model = report(tutorial / "first")["methods"]["ridge"]["model"]
    answer(service.command("reconstruct", model, later.root, "--out", tmp_path / "out", "--json"))
    found = report(tmp_path / "out")
    assert len(found["targets"]) == 30
    assert found["methods"]["ridge"]["metrics"]["judged_two_way"]["low"] > 0.5


def test_listed_runs_go_through_the_command_and_misalignment_is_warned_of(service, tmp_path):
    scan = Scan.simulate(tmp_path / "study")
    scan.change_events("onset", lambda cell: float(cell) + 6)
    rows = [row | {"run": run + 1} for run in range(3) for row in read_table(scan.events[run])]
    listed = [*scan.bolds, "--trials", write_table(tmp_path / "all.tsv", rows)]
    listed += ["--mask", scan.masks[0], "--confounds", scan.prepared]
    printed = service.command("betas", *listed, "--out", tmp_path / "out").stdout
    shift = re.search(r"Warning +The events seem misaligned.* --onset-shift (\S+) would", printed)[
        1
    ]
    assert float(shift) == pytest.approx(-6, abs=1)
    images = ["--images", scan.root / "stimuli"]
    mended = answer(service.command("inspect", *listed, *images, "--onset-shift", shift, "--json"))
    assert (mended["trials"], mended["runs"], mended["quality"]["shift"]) == (72, 3, None)


def test_refusals_name_flags_and_a_time_series_is_sent_the_right_way(service, tmp_path):
    scan = Scan.simulate(tmp_path / "study")
    as_responses = [scan.bolds[0], "--trials", scan.events[0], "--images", scan.root / "stimuli"]
    assert "voxelsight betas RUN" in refusal(service.command("inspect", *as_responses), 2)
    misplaced = service.command("inspect", *as_responses, "--task", "images")
    assert "--task is for time series" in refusal(misplaced, 2)
    scan.duplicate("task-images", "task-rest")
    assert "as with --task images" in refusal(service.command("run", scan.root), 2)
    scan.change_sidecars(RepetitionTime=1.5)
    assert "as with --tr 1.5" in refusal(service.command("run", scan.root, "--task", "images"), 2)
    assert "not an empty folder" in refusal(service.command("simulate", scan.root), 2)
