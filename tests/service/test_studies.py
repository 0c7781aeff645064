"""Large studies, and studies in which something fails."""

import csv
import json
import random

import pytest
from sqlalchemy import select, update

from tests.conftest import TINY
from tests.service.conftest import TINY_FLAGS
from tests.service.rows import (
    add_dataset,
    ask,
    ask_experiment,
    ask_fit,
    ask_study,
    count_states,
    take,
    work,
)
from voxelsight import InputError
from voxelsight.schemas.resources import Failure, JobRequest
from voxelsight.schemas.selection import Selection
from voxelsight_store import auth
from voxelsight_store.db import slices
from voxelsight_store.db.tables import Edge, Job
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs import deletion, states, sweeper
from voxelsight_store.jobs.views import Jobs

FAILURE = Failure(message="No.", bad_input=True)


@pytest.fixture
def dataset(store):
    return add_dataset(store)


@pytest.fixture
def jobs(store):
    return Jobs(store, "default")


@pytest.fixture
def pauses(monkeypatch):
    """Makes every step a slice of its own. What is put in the list runs in the next pauses."""
    actions = []

    class Clock:
        monotonic = staticmethod(lambda: 0)
        sleep = staticmethod(lambda _: actions and actions.pop(0)())

    monkeypatch.setattr(slices, "HOLD_SECONDS", 0)
    monkeypatch.setattr(slices, "time", Clock)
    return actions


def edges_of(store, job):
    with store.sessions() as session:
        return set(session.scalars(select(Edge.input).where(Edge.job == job)))


def test_the_largest_study_is_accepted_with_every_method(store, dataset, jobs):
    study = ask_study(store, dataset, range(1000), methods=[])
    assert count_states(store, Job.kind == "make-hybrid") == {"queued": 1000}
    assert jobs.get(study).message.startswith("0 of 1,000 experiments done")
    running = take(store).job.id
    assert [step.id for step in jobs.steps(study, "running")] == [running, study]


def test_too_large_a_study_is_refused_with_the_cause_and_leaves_nothing(store, dataset):
    with pytest.raises(InputError, match=r"has 1,001 experiments\. The limit is 1,000"):
        ask_study(store, "never looked up", range(1001))
    with pytest.raises(InputError, match="has at least 1,200 experiments"):
        ask_study(store, dataset, range(30), folds={})
    store.settings.max_queued_jobs = 30
    with pytest.raises(InputError, match=r"has 31 steps to run.* Split it"):
        ask_study(store, dataset, range(10))
    assert count_states(store) == {"succeeded": 1}


@pytest.mark.parametrize("action", ["submit", "cancel", "delete"])
def test_others_can_write_in_the_middle_of_work_on_a_study(store, dataset, jobs, pauses, action):
    auth.add_project(store, "other")
    study, seen = action != "submit" and ask_study(store, dataset, range(250)), []

    def meanwhile():
        ask(store, JobRequest(kind="simulate"), "other")
        seen.append(count_states(store, Job.project == "default").get("queued"))

    pauses.append(meanwhile)
    if action == "submit":
        ask_study(store, dataset, range(250))
    elif action == "cancel":
        jobs.cancel(study)
    else:
        deletion.remove(store, jobs.row(dataset), cascade=True)
    assert 0 < seen[0] < 751
    left = count_states(store, Job.project == "default").get("queued", 0)
    assert left == (751 if action == "submit" else 0)


def test_a_study_can_be_cancelled_while_it_is_written(store, dataset, jobs, pauses):
    pauses.append(lambda: jobs.cancel("big"))
    assert jobs.get(ask_study(store, dataset, range(50), name="big")).state == "cancelled"
    assert count_states(store).keys() == {"succeeded", "cancelled"}


def test_a_study_is_not_compared_before_it_is_written_whole(store, dataset, pauses):
    early = []
    pauses.append(lambda: early.extend(work(store)))
    study = ask_study(store, dataset, range(30))
    assert early
    assert study not in [job.id for job in early]
    assert len(set(work(store)[-1].inputs["reports"])) == 30


def test_a_submission_that_a_crash_cut_short_is_completed_or_else_failed(
    store, dataset, jobs, pauses
):
    def crash_in(name, seeds):
        pauses.append(lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            ask_study(store, dataset, seeds, name=name)
        return jobs.get(name).id

    again, lost = crash_in("again", range(30)), crash_in("lost", range(30, 60))
    assert jobs.get(lost).message.startswith("being submitted")
    assert ask_study(store, dataset, range(30)) == again
    with store.sessions.begin() as session:
        session.execute(update(Job).values(due=0))
    sweeper.sweep_jobs(store)
    assert "stopped while this study was being submitted" in jobs.get(lost).error.message
    assert count_states(store)["queued"] == 91


def test_no_worker_takes_a_half_written_study_before_the_sweeper_has_failed_it(
    store, dataset, pauses
):
    pauses.append(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ask_study(store, dataset, range(30))
    with store.sessions.begin() as session:
        session.execute(update(Job).values(due=0))
    assert {job.kind for job in work(store)} == {"fit-ridge", "reconstruct", "report"}


def test_a_cancel_that_a_crash_cut_short_is_finished(store, dataset, jobs, pauses):
    study, kept = ask_study(store, dataset, range(250)), ask_experiment(store, dataset, 7)
    pauses.append(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        jobs.cancel(study)
    states.let_go_of_all(store, "default")
    assert [job.id for job in work(store)][2:] == [kept]


def test_the_rest_of_a_study_finishes_and_running_it_again_retries_the_failed(store, dataset, jobs):
    study = ask_study(store, dataset, range(3))
    take(store).fail(FAILURE)
    work(store, 3)
    assert jobs.get(study).message.startswith("1 of 3 experiments done, 1 failed")
    assert work(store)[-1].id == study
    again = ask_study(store, dataset, range(3))
    assert [(job.kind, job.seed) for job in work(store)] == [
        ("fit-ridge", 0), ("reconstruct", 0), ("report", 0), ("compare", 0)
    ]  # fmt: skip
    assert jobs.get(study).state == "succeeded"
    assert ask_study(store, dataset, range(3)) == again != study


def test_running_an_unfinished_study_again_puts_new_tries_in_the_place_of_the_failed(
    store, dataset, jobs
):
    study = ask_study(store, dataset, range(3))
    take(store).fail(FAILURE)
    assert ask_study(store, dataset, range(3)) == study
    reports = jobs.get(study).inputs["reports"]
    assert [jobs.get(report).state for report in reports] == ["queued"] * 3
    assert edges_of(store, study) == set(reports)


def test_a_selection_comes_back_from_its_row_as_it_was_given(store, dataset, jobs):
    rng = random.Random(0)
    dense = [sorted(rng.sample(range(300), count)) for count in (0, 32, 33, 200, 300)]
    for rows in (*dense, dense[3][::-1], sorted(dense[3] * 2), [*dense[3], 10**18], None):
        job = ask_fit(store, dataset, selection={"train": rows, "regions": ["FFA"]})
        assert jobs.row(job).selection == Selection(train=rows, regions=["FFA"]).model_dump()


def test_an_unknown_region_is_refused_at_submission(store, dataset):
    for submit in (
        lambda region: ask_fit(store, dataset, selection={"regions": [region]}),
        lambda region: ask_experiment(store, dataset, 0, options={"regions": region}),
        lambda region: ask_study(store, dataset, [0], sweep={"regions": ["FFA", region]}),
    ):
        before = count_states(store)
        with pytest.raises(InputError, match=rf"{dataset}.* no region V9\. It has lh.V1d, FFA"):
            submit("V9")
        assert count_states(store) == before
        submit("v1")


def test_an_input_that_is_deleted_during_a_submission_leaves_nothing(store, dataset, jobs, pauses):
    pauses.append(lambda: deletion.remove(store, jobs.row(dataset), cascade=True))
    with pytest.raises(Refusal, match="was deleted"):
        ask_study(store, dataset, range(30))
    assert count_states(store) == {}


def test_failed_cells_are_shown_with_their_cause(service, subject_file, tmp_path):
    cause = "Training needs at least four stimuli"
    (tmp_path / "study.toml").write_text(
        f'methods = ["ridge"]\n[subjects.S1]\nfiles = "{subject_file}"\n[variants]\n'
        '"<few>" = {train = [0, 1, 2]}\nall = {}\nV1 = {regions = "V1"}\n'
    )
    ended = service.command("study", tmp_path / "study.toml", *TINY_FLAGS, "--out", tmp_path / "o")
    assert ended.returncode != 0
    assert "1 of the study's experiments failed" in ended.stderr
    assert "Failed: S1, <few>, seed 0: Step fit-ridge" in ended.stdout
    report = json.loads((tmp_path / "o/report.json").read_text())
    assert [(e["condition"], cause in e["cause"]) for e in report["failed"]] == [("<few>", True)]
    # The first condition is lost, so no other may pass for what the differences are from.
    assert [(r["condition"], r["differences"]) for r in report["rows"]] == [("all", {}), ("V1", {})]
    with (tmp_path / "o/metrics.csv").open(encoding="utf-8-sig") as file:
        *figures, last = csv.DictReader(file)
    assert (last["condition"], cause in last["failure"]) == ("<few>", True)
    assert {(line["condition"], line["failure"]) for line in figures} == {("all", ""), ("V1", "")}
    page = (tmp_path / "o/report.html").read_text()
    assert "&lt;few&gt;" in page
    assert cause in page


def test_a_study_with_no_report_fails_with_the_cause(service, subject_file):
    subjects = {"S1": service.client.dataset(subject_file)}
    study = service.client.study(subjects, methods=["ridge"], options={"train": [0, 1, 2]})
    with pytest.raises(InputError, match=r"No experiment .* needs at least four stimuli"):
        service.client.wait(study)


def test_an_experiment_that_is_cancelled_counts_as_failed(service, subject_file):
    client, endless = service.client, {"generator.steps": 10**6}
    variants = {"brief": {}, "endless": endless}
    subjects = {"S1": client.dataset(subject_file)}
    study = client.study(subjects, methods=["hsgan"], options=TINY, variants=variants)
    client.cancel(study.inputs["reports"][1])
    with pytest.warns(UserWarning, match="1 of the study's experiments failed"):
        comparison = client.comparison(study)
    assert [(e["condition"], e["cause"]) for e in comparison.failed] == [
        ("endless", "It was cancelled.")
    ]
    assert [(row["condition"], row["failed"]) for row in comparison.table()] == [("brief", 0)]
    waited = service.command("jobs", "wait", study.id)
    assert (waited.returncode, "1 of the study's experiments failed" in waited.stderr) == (1, True)
