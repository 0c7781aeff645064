"""Messages no longer name jobs, so no job waits to be published again."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.drop_column("jobs", "backoff")
    op.execute("UPDATE jobs SET due = 0 WHERE state = 'queued'")
