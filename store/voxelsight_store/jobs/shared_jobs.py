"""Keeping a job that other subjects share when the subject that it was made for is deleted.

Such a job, a generator for one, sees images and never responses, so it holds nothing of the deleted
subject.
"""

from contextlib import suppress

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from voxelsight.planning.catalogue.steps import SHARING
from voxelsight.planning.keys import digest, images_key
from voxelsight.schemas.resources import UNFINISHED
from voxelsight.schemas.selection import Selection
from voxelsight_store.blobs.checksums import Damaged
from voxelsight_store.db.tables import Edge, Job
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs import states
from voxelsight_store.jobs.drafts import trials_of
from voxelsight_store.jobs.graph import reachable, walk
from voxelsight_store.store import Store


def _set_datasets(session: Session, job: Job, datasets: list[str]) -> None:
    before = set(job.inputs["dataset"])
    session.execute(delete(Edge).where(Edge.job == job.id, Edge.input.in_(before - set(datasets))))
    session.add_all(
        Edge(job=job.id, input=dataset, project=job.project) for dataset in set(datasets) - before
    )
    job.inputs = job.inputs | {"dataset": datasets}
    session.flush()


def _hand_over(store: Store, session: Session, job: Job, going: set[str], heirs: list[Job]) -> None:
    """Let an unfinished shared job take its stimuli from the subjects that stay.

    `heirs` are the jobs that need it and that take those subjects' datasets.
    """
    on_extra_images = SHARING[job.kind].uses_extra_images(job.options, job.inputs)

    def stimuli(dataset: str, selection: Selection) -> str:
        """Equal for two subjects only if they are known to have seen the same."""
        row = session.scalars(select(Job).where(Job.id == dataset)).one()
        if row.state == "succeeded":
            with suppress(Damaged):
                return images_key(trials_of(store, row), selection, on_extra_images)
        return dataset

    wanted = {stimuli(dataset, Selection(**job.selection)) for dataset in job.inputs["dataset"]}
    subjects = [
        (dataset, Selection(**heir.selection))
        for heir in heirs
        for dataset in heir.inputs["dataset"]
        if dataset not in going
    ]
    if on_extra_images:  # the subjects' stimuli are only what it leaves out of the extra images
        datasets = list(dict.fromkeys(dataset for dataset, _ in subjects))
        if {stimuli(dataset, Selection()) for dataset in datasets} != wanted:
            # Its training set changes, so neither its key nor its checkpoints hold.
            job.key = digest([job.key, datasets, job.id])
    else:
        alike = next((subject for subject in subjects if {stimuli(*subject)} == wanted), None)
        if alike is None:
            raise Refusal(
                409,
                f"{job.id} is still training on this subject's stimuli, for other subjects "
                "who saw different ones. Wait for it, or cancel it, and then delete.",
                [job.id],
            )
        dataset, selection = alike
        datasets, job.selection = [dataset], selection.model_dump()
    _set_datasets(session, job, datasets)
    if job.state == "running":  # its runner has the deleted dataset open
        states.requeue(session, job, "one of its subjects was deleted")


def spare_shared_jobs(
    store: Store, session: Session, roots: list[str], unfinished_too: bool
) -> None:
    """Cut them loose from `roots`, which are about to be deleted with all that needs them."""
    downstream = Job.id.in_(walk(roots, upstream=False))
    inputs = dict(session.execute(select(Job.id, Job.inputs).where(downstream)).all())
    going = {*roots, *inputs}
    if all(going.issuperset(own.get("dataset", [])) for own in inputs.values()):
        return  # no other subject is involved
    shared = select(Job).where(downstream, Job.kind.in_(list(SHARING)), Job.id.not_in(roots))
    for job in session.scalars(shared.order_by(Job.number)).all():
        users = [job, *reachable(session, [job.id], upstream=False)]
        heirs = [user for user in users if set(user.inputs.get("dataset", [])) - going]
        if not heirs or going.intersection(job.inputs.get(SHARING[job.kind].slot, [])):
            continue
        if job.state not in UNFINISHED:
            _set_datasets(session, job, [d for d in job.inputs["dataset"] if d not in going])
        elif unfinished_too:
            _hand_over(store, session, job, going, heirs)
