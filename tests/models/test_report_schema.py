"""report.json keeps to its published schema."""

import json
import re

import jsonschema_rs
import pytest

from docs import generate
from tests.conftest import TINY
from tests.models.conftest import as_npz, read_report
from voxelsight.schemas.report.experiment import Report
from voxelsight.schemas.report.study import StudyReport
from voxelsight.schemas.summaries.models import EncoderSummary
from voxelsight_data.dataset import Dataset

SCHEMA = json.loads(generate.SCHEMA.read_text())
VALIDATOR = jsonschema_rs.validator_for(SCHEMA)


@pytest.fixture(scope="module")
def made(direct, subject, report, tmp_path_factory):
    """Reports of every shape."""
    dataset, file = Dataset.open(subject.path), tmp_path_factory.mktemp("schema") / "lab.npz"
    stimulus, found = dataset.trials.stimulus, {"every method": report}
    for name, changes in {
        "two conditions": {
            "stimulus": [*stimulus[:-1], -1],
            "condition": ["seen"] * (len(stimulus) - 4) + ["imagined"] * 4,
        },
        "no known image": {"stimulus": [s if s < 80 else -1 for s in stimulus]},
    }.items():
        imported = direct.step("import-dataset", files=[as_npz(file, dataset, **changes)])
        found[name] = direct.experiment(imported, [], ["ridge"], TINY)
    cells = [{"subject": "S1", "condition": name} for name in found]
    return found | {"study": direct.step("compare", {"cells": cells}, reports=[*found.values()])}


def test_the_published_schema_is_current():
    assert generate.SCHEMA.read_text() == generate.report_schema(), "run python -m docs.generate"


@pytest.mark.parametrize("name", ["every method", "two conditions", "no known image", "study"])
def test_real_reports_keep_to_the_schema_and_are_read_back_whole(made, name):
    content = read_report(made[name])
    VALIDATOR.validate(content)
    model = StudyReport if name == "study" else Report
    assert model.model_validate(content).model_dump(mode="json") == content


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: content.pop("split"),
        lambda content: content["methods"]["ridge"].pop("per_image"),
        lambda content: content["methods"]["ridge"].update(verdict="fine"),
        lambda content: content["methods"]["ridge"]["metrics"]["ssim"].update(mean="0.5"),
    ],
)
def test_the_schema_refuses_a_spoilt_report(report, spoil):
    content = read_report(report)
    spoil(content)
    assert not VALIDATOR.is_valid(content)


def test_the_steps_behind_a_model_are_typed_and_the_page_goes_by_their_types(report):
    steps = {step.kind: step for step in Report.model_validate(read_report(report)).steps}
    assert isinstance(steps["fit-encoder"].summary, EncoderSummary)
    assert steps["train-generator"].options.width == TINY["generator.width"]
    page = (report.path / "report.html").read_text()
    for words in ("Encoding accuracy", "the encoder picks", "The decoded category was right"):
        assert page.count(words) == 1


def test_only_other_methods_are_set_against_ridge(report):
    methods = read_report(report)["methods"]
    assert [name for name, found in methods.items() if "against_ridge" not in found] == ["ridge"]
    assert read_report(report)["floors"]["ridge to pixels"] == methods["ridge"]["metrics"]


def test_the_examples_on_reading_a_report_run(report, subject, tmp_path, monkeypatch, capsys):
    page = generate.SCHEMA.with_name("reports.md").read_text()
    as_npz(tmp_path / "subject.npz", Dataset.open(subject.path))
    (tmp_path / "out").symlink_to(report.path)
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, {})
    low, *table = capsys.readouterr().out.splitlines()
    assert float(low) == read_report(report)["methods"]["ridge"]["metrics"]["judged_two_way"]["low"]
    assert "judged two-way" in table[0]
