"""Playing the worker's part on a store that has none."""

import json

from sqlalchemy import func, select

from voxelsight.schemas.resources import ExperimentRequest, JobRequest, StudyRequest
from voxelsight_store.blobs.objects import outputs_path
from voxelsight_store.broker.queue import QUEUES
from voxelsight_store.db.tables import Job
from voxelsight_store.jobs import dispatch
from voxelsight_store.jobs.attempts import Attempt
from voxelsight_store.jobs.requests import plan_request
from voxelsight_store.jobs.submission import submit

STIMULI = 40


def ask(store, request, project="default"):
    return submit(store, project, plan_request(store, project, request)).id


def ask_study(store, dataset, seeds, project="default", **fields):
    fields = {"methods": ["ridge"], "preset": "quick", "seeds": list(seeds)} | fields
    return ask(store, StudyRequest(subjects={"S1": dataset}, **fields), project)


def ask_experiment(store, dataset, seed, **fields):
    fields = {"methods": ["ridge"], "preset": "quick", "seed": seed} | fields
    return ask(store, ExperimentRequest(dataset=dataset, **fields))


def ask_fit(store, dataset, seed=0, project="default", **fields):
    request = JobRequest(kind="fit-ridge", inputs={"dataset": dataset}, seed=seed, **fields)
    return ask(store, request, project)


def add_dataset(store, project="default"):
    """A dataset with just what planning reads."""
    attempt = Attempt.claim(store, ask(store, JobRequest(kind="simulate"), project))
    names = [str(stimulus) for stimulus in range(STIMULI)]
    split = ["train"] * (STIMULI - 4) + ["test"] * 4
    trials = {"stimulus": list(range(STIMULI)), "split": split, "names": names, "hashes": names}
    (file := store.settings.home / "trials.json").write_text(json.dumps(trials))
    store.objects.put(f"{outputs_path(attempt.job)}/trials.json", file)
    attempt.succeed({"rois": {"lh.V1d": 5, "FFA": 5}}, {"trials.json": file.stat().st_size})
    return attempt.job.id


def take(store):
    """The attempt that a free worker would start, if any."""
    job = dispatch.next_job(store, QUEUES)
    return job and Attempt.claim(store, job)


def work(store, count=10**6):
    """Let so many jobs succeed in turn. Returns their rows."""
    done = []
    while len(done) < count and (attempt := take(store)):
        attempt.succeed({}, {})
        done.append(attempt.job)
    return done


def count_states(store, *where):
    counts = select(Job.state, func.count()).where(*where).group_by(Job.state)
    with store.sessions() as session:
        return dict(session.execute(counts).all())
