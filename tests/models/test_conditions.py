import csv

import numpy as np
import pytest

from tests.conftest import TINY
from tests.models.conftest import read_report
from voxelsight.cli.display import report_lines
from voxelsight.schemas.data_options import SimulateOptions
from voxelsight.schemas.selection import Trials
from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_data.simulation.subject import simulate
from voxelsight_models.results import list_targets

TRAIN, TEST = 300, 30


@pytest.fixture(scope="module")
def reports(direct, tmp_path_factory):
    """Of the seen trials alone, and with imagined ones, which hold nothing but loud noise."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("conditions")
    images = draw_stimuli(TRAIN + TEST, 32, rng)[0]
    options = SimulateOptions(train_stimuli=TRAIN, test_stimuli=TEST, test_repeats=3, voxels=700)
    subject = simulate(images, None, options, 0)
    seen = np.array(subject.trials.stimulus)[:-10]  # so ten stimuli have a repeat fewer
    imagined = np.tile(np.arange(TRAIN - 40, TRAIN + 20), 2)
    stimulus = np.concatenate([seen, imagined])
    columns = {
        "responses": np.vstack([subject.responses[:-10], rng.normal(0, 4, (120, 700))]),
        "stimulus": stimulus,
        "split": np.where(stimulus < TRAIN, "train", "test"),
        "trial_type": np.repeat(["Perception", "imagery"], [len(seen), len(imagined)]),
    }
    made = []
    for count in (len(seen), len(stimulus)):
        np.savez(folder / "lab.npz", images=images, **{k: v[:count] for k, v in columns.items()})
        dataset = direct.step("import-dataset", files=[folder / "lab.npz"])
        made.append(direct.experiment(dataset, [], ["ridge"], TINY))
    return made


def test_imagined_trials_change_no_picture_or_figure_of_the_seen_ones(reports):
    alone, both = reports
    assert np.array_equal(
        np.load(both.path / "ridge.npy")[:TEST], np.load(alone.path / "ridge.npy")
    )
    assert both.summary.methods["ridge"].metrics == alone.summary.methods["ridge"].metrics
    assert not read_report(alone)["conditions"]


def test_each_condition_has_its_own_verdict_pictures_and_rows(reports):
    made = reports[1]
    found = {
        name: (part["test_stimuli"], part["methods"]["ridge"]["verdict"])
        for name, part in read_report(made)["conditions"].items()
    }
    assert found == {"seen": (30, "above its controls"), "imagined": (20, "not above its controls")}
    assert {"300_seen.png", "300_imagined.png"} < {f.name for f in (made.path / "ridge").iterdir()}
    assert "Condition: imagined" in (made.path / "report.html").read_text()
    assert report_lines(made.summary.as_stored())[2].startswith("ridge (imagined)")
    rows = list(csv.DictReader((made.path / "metrics.csv").read_text().splitlines()))
    repeats = sorted((row["condition"], row["trials"]) for row in rows)
    assert repeats == [("imagined", "2")] * 20 + [("seen", "2")] * 10 + [("seen", "3")] * 20


def test_reliability_counts_each_stimulus_its_own_repeats_in_one_condition(reports):
    alone, both = (read_report(made)["reliability"] for made in reports)
    assert sorted(both["repeats_by_stimulus"].values()) == [2] * 10 + [3] * 20
    assert both["regions"] == alone["regions"]


def test_a_study_keeps_conditions_apart(direct, reports):
    cells = {"cells": [{"subject": "S1", "condition": "all"}]}
    rows = direct.step("compare", cells, reports=reports[1:]).summary.as_stored()["rows"]
    assert [(row["method"], row["stimuli"]) for row in rows] == [
        ("ridge", 30),
        ("ridge (imagined)", 20),
    ]
    assert [row["verdicts"] for row in rows] == [
        {"above its controls": 1},
        {"not above its controls": 1},
    ]
    own = reports[1].summary.conditions["imagined"]["ridge"].metrics["mse"]
    assert rows[1]["metrics"]["mse"]["mean"] == pytest.approx(own.mean)


def test_any_condition_makes_a_safe_name_of_its_own():
    conditions = ["../up", "..\\up", "seen"]
    trials = Trials(
        stimulus=[0] * 3, split=["test"] * 3, condition=conditions, names=["a"], hashes=[""]
    )
    names = [target.name for target in list_targets(trials, [0, 1, 2], average=True)]
    assert names == ["a_seen", "a_-up.1", "a_-up.2"]
