"""Whose job runs next, and what the broker holds, on both databases."""

import pytest

from tests.service.rows import (
    add_dataset,
    ask_experiment,
    ask_fit,
    ask_study,
    count_states,
    take,
    work,
)
from voxelsight_store import auth
from voxelsight_store.broker.queue import QUEUES, TASK
from voxelsight_store.jobs import dispatch, sweeper
from voxelsight_store.jobs.views import Jobs


@pytest.fixture
def dataset(store):
    return add_dataset(store)


def held(store):
    return [dispatch.messages(store, queue) for queue in QUEUES]


def test_projects_take_turns_however_many_requests_each_has(store, dataset):
    auth.add_project(store, "other")
    theirs = add_dataset(store, "other")
    for first in (0, 10, 20):
        ask_study(store, dataset, range(first, first + 10))
    work(store, 3)
    for seed in range(3):
        ask_fit(store, theirs, seed, "other")
    assert [job.project for job in work(store, 7)] == ["other", "default"] * 3 + ["default"]


def test_a_projects_requests_take_turns_and_new_ones_join_the_back(store, dataset):
    first = ask_study(store, dataset, range(10))
    work(store, 2)
    second, single = ask_study(store, dataset, range(10, 20)), ask_fit(store, dataset, 99)
    assert [job.request for job in work(store, 5)] == [first, second, single, first, second]


def test_an_experiment_that_a_study_holds_far_back_gets_turns_of_its_own(store, dataset):
    ask_study(store, dataset, range(30))
    experiment = ask_experiment(store, dataset, seed=29)
    assert experiment in [job.id for job in work(store, 6)]


def test_a_request_that_must_wait_holds_nobody_up(store, dataset):
    waiting = ask_experiment(store, dataset, seed=0)
    running = take(store)
    single = ask_fit(store, dataset, 1)
    assert [job.id for job in work(store)] == [single]
    running.give_back("waiting for storage", delay=600)
    assert take(store) is None
    assert Jobs(store, "default").get(waiting).state == "queued"


def test_the_broker_holds_one_message_while_there_is_work_and_none_after_a_cancel(store, dataset):
    study = ask_study(store, dataset, range(150))
    for _ in range(3):
        sweeper.sweep_jobs(store)
        assert held(store) == [0, 1]
    Jobs(store, "default").cancel(study)
    assert count_states(store) == {"succeeded": 1, "cancelled": 451}
    sweeper.sweep_jobs(store)
    assert held(store) == [0, 0]


def test_a_lost_message_is_replaced_and_a_heap_of_them_is_cleared(store, dataset):
    job = ask_fit(store, dataset)
    with store.celery.producer_or_acquire() as producer:
        producer.channel.queue_purge("long")
    sweeper.sweep_jobs(store)
    assert held(store) == [0, 1]
    for _ in range(20):
        store.celery.send_task(TASK, [job], queue="long")
    sweeper.sweep_jobs(store)
    assert held(store) == [0, 1]
