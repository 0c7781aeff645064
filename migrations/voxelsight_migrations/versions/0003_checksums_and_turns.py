"""Checksums and damage of what is stored, and the request in whose turn a job runs."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("files", sa.Column("damage", sa.String(), nullable=True))
    op.add_column("jobs", sa.Column("damage", sa.String(), nullable=True))
    op.add_column("jobs", sa.Column("checksums", sa.JSON(none_as_null=True), nullable=True))
    live = sa.text("state IN ('queued', 'running', 'succeeded') AND damage IS NULL")
    op.drop_index("jobs_one_per_key", "jobs")
    op.create_index(
        "jobs_one_per_key",
        "jobs",
        ["project", "key"],
        unique=True,
        sqlite_where=live,
        postgresql_where=live,
    )

    # A project's earlier jobs count as one request.
    op.add_column("jobs", sa.Column("request", sa.String(), nullable=False, server_default=""))
    op.create_index("jobs_in_line", "jobs", ["state", "queue", "project", "request", "number"])
    started = sa.text("started IS NOT NULL")
    for name, columns in (
        ("jobs_project_turns", ["project", "queue", "started"]),
        ("jobs_request_turns", ["project", "queue", "request", "started"]),
    ):
        op.create_index(name, "jobs", columns, sqlite_where=started, postgresql_where=started)
