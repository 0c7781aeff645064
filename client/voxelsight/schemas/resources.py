"""The bodies of HTTP requests and responses."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from voxelsight.schemas.options import Name, Options
from voxelsight.schemas.selection import Selection

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Preset = Literal["quick", "standard", "paper"]
Proved = Literal["pending", "gpu", "cpu"]
Scope = Literal["read", "write", "admin"]
Makes = Literal["dataset", "image-set", "estimate", "model", "result"]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Slug = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,39}$")]
Ids = Annotated[
    list[Name], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]
UNFINISHED = ("queued", "running")


def _example(**body: Any) -> ConfigDict:
    """For a request's body, which FastAPI needs built at once."""
    return ConfigDict(json_schema_extra={"examples": [body]}, defer_build=False)


class JobRequest(Options):
    """One step. Inputs are ids or names, of files or of what other jobs make."""

    model_config = _example(
        kind="import-dataset",
        inputs={"files": ["responses.npy"], "images": ["images.zip"], "trials": ["trials.csv"]},
    )
    kind: Name
    inputs: dict[Name, Ids] = Field({}, description="Ids or names, for each of the step's inputs.")
    options: dict[Name, Any] = Field({}, description="Overrides of the preset.")
    selection: Selection = Selection()
    preset: Preset | None = None
    seed: Seed = 0
    name: Name | None = None


class Recipe(Options):
    """What an experiment and a study both ask for."""

    image_sets: Ids = Field([], description="Extra images, for the generator and as a library.")
    methods: Ids = Field([], description="Default: every method.")
    generator: Name | None = Field(None, description="A trained generator to use.")
    preset: Preset | None = Field(None, description="Default: the server's.")
    options: dict[Name, Any] = Field({}, description="Overrides, such as `generator.epochs`.")
    name: Name | None = None


class ExperimentRequest(Recipe):
    """Train methods on a dataset, reconstruct its test trials, and report."""

    model_config = _example(dataset="subject-1", methods=["hsgan"], options={"decoder.epochs": 100})
    dataset: Name
    seed: Seed = 0


class Folds(Options):
    """How a study cross-validates: what is held out together, and in how many folds."""

    by: Literal["stimulus", "run", "category"] = "stimulus"
    count: int | None = Field(None, ge=2, le=1000, description="Default: leave one out at a time.")


class StudyRequest(Recipe):
    """Every combination of subject, variant, swept value, seed and fold, in one table."""

    model_config = _example(
        subjects={"S1": "subject-1"},
        methods=["ridge"],
        sweep={"regions": ["V1", "V4"]},
        folds={"by": "run", "count": 5},
    )
    subjects: dict[Name, Name] = Field(min_length=1, description="A dataset for each label.")
    variants: dict[Name, dict[Name, Any]] = Field({}, description="Named sets of overrides.")
    sweep: dict[Name, Annotated[list[Any], Field(min_length=1)]] = Field(
        {}, description="Values to try for each option."
    )
    seeds: list[Seed] = Field([0], min_length=1)
    folds: Folds | None = Field(None, description="Cross-validate instead of using the split.")


class Failure(BaseModel):
    """Why a job failed. With `bad_input`, the user can correct the cause."""

    message: str
    bad_input: bool = False
    job: str | None = Field(None, description="The job that failed first, if it was another.")


class Job(BaseModel):
    """A step. Once it has succeeded, it is also the dataset, image set, model or result it made."""

    id: str
    name: str
    kind: str
    makes: Makes
    state: State
    options: dict[str, Any]
    inputs: dict[str, list[str]]
    seed: int
    progress: float
    message: str = Field(description="What it is doing, or what it waits for.")
    attempt: int
    error: Failure | None
    damage: str | None = Field(None, description="Why what it made is no longer reused.")
    summary: dict[str, Any] | None = Field(description="What it found. Lists leave it out.")
    created: datetime
    started: datetime | None
    finished: datetime | None

    def shortfall(self) -> str | None:
        """What to tell the user of a study that succeeded without some of its experiments."""
        if not (failed := (self.summary or {}).get("failed")):
            return None
        return (
            f"{len(failed):,} of the study's experiments failed. Running it again retries only "
            "those."
        )


class PlannedJob(BaseModel):
    """A step that a request would take, and the pretrained weights that it would need."""

    kind: str
    name: str
    reuses: str | None = Field(description="The job that has done, or is doing, this step.")
    weights: list[str]
    seconds: int | None = Field(
        None, description="A rough forecast: 0 if it is done, and null where a GPU computes."
    )


class Event(BaseModel):
    """One entry of a job's history. Its `id` counts from 1 within the job."""

    id: int
    time: datetime
    type: Literal["state", "progress", "sample", "log"]
    data: dict[str, Any]


class File(BaseModel):
    """Uploaded bytes."""

    id: str
    name: str
    size: int
    sha256: str
    damage: str | None = Field(None, description="What is wrong with it. Uploading it mends that.")
    created: datetime


class Worker(BaseModel):
    """What a worker last reported of itself."""

    # The defaults are for a server that is older than its client.
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)
    id: str
    device: str
    proof: Proved = Field(
        "pending", description="Where its test kernels ran. It takes no job until then."
    )
    problem: str | None = Field(None, description="Why its card goes unused, and what would work.")
    queues: list[str]
    busy: bool
    job: str | None = Field(description="Its current job, if that is this project's.")
    seen: datetime


class DefaultPreset(BaseModel):
    """The preset of a request that names none."""

    preset: Preset
    reason: str


class TokenRequest(Options):
    """A new token for the caller's project."""

    model_config = _example(name="analysis scripts", scope="write")
    name: Name
    scope: Scope = "write"


class Token(BaseModel):
    """What lets a client read, write or administer one project."""

    id: str
    project: str
    name: str
    scope: Scope
    created: datetime
    secret: str | None = Field(None, description="Shown once, when the token is made.")


class ProjectRequest(Options):
    """A new project, which sees nothing of any other."""

    model_config = _example(name="vision-lab")
    name: Slug


class Page[ItemT](BaseModel):
    """Part of a list, newest first."""

    items: list[ItemT]
    next: str | None = Field(description="Pass it as `cursor` for the next page.")


class Problem(BaseModel):
    """An error, as RFC 9457 lays it out."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    dependents: list[str] | None = None

    @property
    def is_bare(self) -> bool:
        """Whether it tells no more than its status does. Our routes always name a cause."""
        return self.detail == self.title
