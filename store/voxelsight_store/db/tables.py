"""The SQL tables. Times are seconds since 1970 on the database's clock, which all hosts share."""

from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, TextClause, text
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from sqlalchemy.sql.functions import FunctionElement

from voxelsight_store.db.selections import PackedSelection

LIVE = text("state IN ('queued', 'running', 'succeeded') AND damage IS NULL")
STARTED = text("started IS NOT NULL")


def _only(rows: TextClause) -> dict[str, Any]:
    """The arguments of an index that holds just those rows."""
    return {"sqlite_where": rows, "postgresql_where": rows}


class now(FunctionElement[float]):
    """The database's clock, in seconds since 1970."""

    type = Double()
    inherit_cache = True


@compiles(now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400)"


@compiles(now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


class Base(DeclarativeBase):
    """Gives every table the same column for a dict, a list and a float."""

    type_annotation_map: ClassVar = {
        dict[str, Any]: JSON(none_as_null=True),
        list[str]: JSON,
        float: Double,
    }


class Identity(Base):
    """One row, which the storage that belongs to this database repeats."""

    __tablename__ = "identity"

    id: Mapped[str] = mapped_column(primary_key=True)


class Project(Base):
    """A space of its own. Its row is also the lock on its jobs."""

    __tablename__ = "projects"
    name: Mapped[str] = mapped_column(primary_key=True)


class Owned(Base):
    """A row that belongs to one project, and that users find by its id or name."""

    __abstract__ = True
    number: Mapped[int] = mapped_column(primary_key=True)  # orders rows; never shown
    id: Mapped[str] = mapped_column(unique=True)
    project: Mapped[str] = mapped_column(ForeignKey("projects.name"))
    name: Mapped[str]
    created: Mapped[float] = mapped_column(default=now())


class Token(Owned):
    """A client's right to one project. `digest` is the SHA-256 of its secret."""

    __tablename__ = "tokens"
    digest: Mapped[str] = mapped_column(unique=True)
    scope: Mapped[str]


class File(Owned):
    """An upload that is whole."""

    __tablename__ = "files"
    __table_args__ = (Index("files_by_content", "project", "sha256"),)
    size: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str]
    tus_metadata: Mapped[str]
    damage: Mapped[str | None]  # what was found wrong with its stored bytes


class Upload(Owned):
    """A resumable upload. Its offset is the size of its staging file."""

    __tablename__ = "uploads"
    size: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str | None]  # what the client says that the whole will hash to
    tus_metadata: Mapped[str]  # the header as it came
    touched: Mapped[float] = mapped_column(default=now())


class Job(Owned):
    """A step with its inputs and its state, and what it made once it has succeeded."""

    __tablename__ = "jobs"
    __table_args__ = (
        Index("jobs_one_per_key", "project", "key", unique=True, **_only(LIVE)),
        Index("jobs_by_key", "project", "key", "number"),
        Index("jobs_by_project", "project", "number"),
        Index("jobs_by_state", "state", "project", "number"),
        Index("jobs_by_makes", "project", "makes", "number"),
        Index("jobs_by_kind", "project", "kind", "number"),
        Index("jobs_by_name", "project", "name", "number"),
        Index("jobs_in_line", "state", "queue", "project", "request", "number"),
        Index("jobs_project_turns", "project", "queue", "started", **_only(STARTED)),
        Index("jobs_request_turns", "project", "queue", "request", "started", **_only(STARTED)),
    )
    key: Mapped[str]
    kind: Mapped[str]
    makes: Mapped[str]
    queue: Mapped[str]
    options: Mapped[dict[str, Any]]
    selection: Mapped[dict[str, Any]] = mapped_column(PackedSelection)
    inputs: Mapped[dict[str, Any]]
    seed: Mapped[int]
    weights: Mapped[list[str]]  # to make sure of first: its own, and the rest of its experiment's
    requested: Mapped[bool]  # directly, rather than only as a step toward something else
    request: Mapped[str] = mapped_column(server_default="")  # the job in whose turns it runs

    state: Mapped[str] = mapped_column(default="queued")
    attempt: Mapped[int] = mapped_column(default=0)
    crashes: Mapped[int] = mapped_column(default=0)
    due: Mapped[float] = mapped_column(default=0)  # queued: it may start; running: the lease ends
    progress: Mapped[float] = mapped_column(default=0)
    message: Mapped[str] = mapped_column(default="")
    error: Mapped[dict[str, Any] | None]
    summary: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    files: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)  # path: size
    checksums: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)  # path: SHA-256
    damage: Mapped[str | None]  # why its output is not reused: it, or a source of it, is damaged
    started: Mapped[float | None]
    finished: Mapped[float | None]


class Naming(Base):
    """A name that a request gave. One job may get several, since equal requests share it."""

    __tablename__ = "namings"

    project: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    job: Mapped[str] = mapped_column(
        ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True, index=True
    )
    time: Mapped[float]


class Edge(Base):
    """`job` takes `input`, which is a file or another job."""

    __tablename__ = "edges"
    job: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    input: Mapped[str] = mapped_column(primary_key=True, index=True)
    project: Mapped[str]


class Event(Base):
    """One entry of a job's history, numbered from 1 within the job."""

    __tablename__ = "events"
    job: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    id: Mapped[int] = mapped_column(primary_key=True)
    project: Mapped[str]
    time: Mapped[float] = mapped_column(default=now())
    type: Mapped[str]
    data: Mapped[dict[str, Any]]


class Worker(Base):
    """What a worker last reported of itself, and when."""

    __tablename__ = "workers"
    id: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[str]
    proof: Mapped[str] = mapped_column(server_default="cpu")
    problem: Mapped[str | None]
    queues: Mapped[list[str]]
    job: Mapped[str | None]
    seen: Mapped[float]
