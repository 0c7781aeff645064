from collections import Counter

import numpy as np
import pytest

from benchmarks import experiments
from benchmarks.verdicts import verdicts_of
from tests.conftest import SMALL_SUBJECT, TINY
from tests.models.conftest import read_report
from voxelsight.cli.display import report_lines
from voxelsight_data.dataset import Dataset
from voxelsight_models.evaluation.timing import NEARBY, SAME_PLACE
from voxelsight_models.evaluation.verdict import ABOVE, COARSE, NOT_ABOVE, TOO_FEW

SEEDS = range(500, 502)  # `python -m benchmarks verdicts` runs a hundred others


def named(experiment):
    return experiment.__name__


def ridge_report(direct, tmp_path, arrays):
    np.savez(tmp_path / "lab.npz", **arrays)
    dataset = direct.step("import-dataset", files=[tmp_path / "lab.npz"])
    return read_report(direct.experiment(dataset, [], ["ridge"], TINY))


@pytest.mark.parametrize("experiment", experiments.NO_SIGNAL, ids=named)
def test_responses_without_signal_are_not_above_their_controls(real_data, tmp_path, experiment):
    found = verdicts_of(experiment, SEEDS, tmp_path)
    assert ABOVE not in {verdict.verdict for verdict in found}
    assert min(verdict.p_value or 1 for verdict in found) > 0.005


@pytest.mark.parametrize("experiment", experiments.COARSE_SIGNAL, ids=named)
def test_coarse_properties_are_called_so(real_data, tmp_path, experiment):
    counts = Counter(verdict.verdict for verdict in verdicts_of(experiment, SEEDS, tmp_path))
    assert counts[COARSE] and not counts[ABOVE]


@pytest.mark.parametrize("experiment", experiments.TRUE_SIGNAL, ids=named)
def test_honest_responses_are_above_their_controls(real_data, tmp_path, experiment):
    assert {verdict.verdict for verdict in verdicts_of(experiment, SEEDS, tmp_path)} == {ABOVE}


def test_a_category_counts_under_the_name_trial_type_and_is_not_claimed_without(direct, tmp_path):
    arrays = experiments.category_only(np.random.default_rng(0))
    categories = arrays.pop("category")
    content = ridge_report(direct, tmp_path, arrays | {"trial_type": categories})
    assert content["dataset"]["categories"] == 8
    assert content["methods"]["ridge"]["verdict"] in (COARSE, NOT_ABOVE)

    looks = arrays["images"][:, 2::4, 2::4].reshape(len(categories), -1)
    content = ridge_report(direct, tmp_path, arrays | {"responses": looks.astype(float)})
    assert "the category was not ruled out" in content["methods"]["ridge"]["reason"]
    assert "categor" not in content["methods_paragraph"]


def test_a_score_that_time_explains_is_no_reconstruction(direct, real_data, tmp_path):
    arrays = experiments.film_with_runs_interleaved(np.random.default_rng(0))
    content = ridge_report(direct, tmp_path, arrays)
    ridge = content["methods"]["ridge"]
    assert ridge["metrics"]["judged_two_way"]["mean"] > 0.55
    assert (ridge["verdict"], NEARBY in ridge["reason"]) == (NOT_ABOVE, True)
    assert "slow noise alone can score" in content["warnings"][0]


def test_runs_that_all_show_the_same_sequence_are_no_fair_hold_out(direct, tmp_path):
    """Each run has its own take of 24 images, and its responses know only the time in the run."""
    rng, place = np.random.default_rng(0), np.arange(144) % 24
    takes = rng.integers(0, 150, (24, 4, 4, 3)).repeat(8, 1).repeat(8, 2)[place]
    arrays = {
        "images": (takes + rng.integers(0, 100, (144, 8, 8, 3)).repeat(4, 1).repeat(4, 2)).astype(
            np.uint8
        ),
        "responses": rng.normal(size=(24, 200))[place] + rng.normal(size=(144, 200)),
        "run": np.arange(144) // 24,
    }
    ridge = ridge_report(direct, tmp_path, arrays)["methods"]["ridge"]
    assert ridge["metrics"]["judged_two_way"]["low"] > 0.6
    assert (ridge["verdict"], SAME_PLACE in ridge["reason"]) == (NOT_ABOVE, True)


@pytest.mark.parametrize(
    ("design", "verdict"),
    [
        ({"test_stimuli": 40}, ABOVE),
        ({"test_stimuli": 64, "blocked": True, "drift": 0.5}, ABOVE),
        ({"test_stimuli": 5}, TOO_FEW),
        ({"test_stimuli": 12}, TOO_FEW),  # in eight categories
    ],
)
def test_signal_is_above_its_controls_where_enough_stimuli_can_tell(direct, design, verdict):
    subject = direct.step(
        "simulate", SMALL_SUBJECT | {"train_stimuli": 400, "voxels": 700} | design
    )
    summary = direct.experiment(subject, [], ["ridge"], TINY).summary
    assert summary.methods["ridge"].verdict == verdict


def test_no_stimulus_keeps_its_own_response_when_shuffled(direct):
    scattered = {"test_stimuli": 40, "test_repeats": 1, "run_length": 2, "train_stimuli": 400}
    subject = direct.step("simulate", SMALL_SUBJECT | scattered | {"voxels": 700})
    ridge = read_report(direct.experiment(subject, [], ["ridge"], TINY))["methods"]["ridge"]
    assert ridge["verdict"] == ABOVE
    assert ridge["controls"]["shuffled responses"]["judged_two_way"]["mean"] < 0.58


def test_ridge_is_a_rival_with_no_say_in_the_verdict(direct, tmp_path):
    """Ridge's own pictures, a little too bright, tie it in the judge's eyes and trail on MSE."""
    subject = direct.step(
        "simulate", SMALL_SUBJECT | {"train_stimuli": 400, "voxels": 700, "test_stimuli": 40}
    )
    plan = direct.plan(subject, [], ["ridge"], TINY)
    ridge = direct.run(plan.inputs["floor"][0])
    stimuli = Dataset.open(subject.path).images[400:]
    reports = {}
    for name, pictures in {
        "bright": np.load(ridge.path / "reconstructions.npy").clip(0, 215) + 40,
        "perfect": stimuli,
    }.items():
        np.save(tmp_path / f"{name}.npy", pictures)
        images = direct.step("import-images", files=[tmp_path / f"{name}.npy"])
        outside = direct.step(
            "import-reconstructions", {"size": 32}, dataset=[subject], images=[images]
        )
        reports[name] = direct.step(
            "report", dataset=[subject], reconstructions=[outside], floor=[ridge]
        )
    bright, perfect = (read_report(made)["methods"]["uploaded"] for made in reports.values())
    assert bright["verdict"] == perfect["verdict"] == ABOVE
    assert "mse" in bright["against_ridge"]["trails"]
    assert {"mse", "pixel_correlation"} < set(perfect["against_ridge"]["leads"])
    assert report_lines(reports["perfect"].summary.as_stored())[2].endswith(
        "It trails on: no metric."
    )
