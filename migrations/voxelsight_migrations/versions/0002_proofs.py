"""What each worker proved about its device."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.execute("DELETE FROM workers")  # their devices were never proved; live ones report again
    op.add_column("workers", sa.Column("proof", sa.String(), nullable=False, server_default="cpu"))
    op.add_column("workers", sa.Column("problem", sa.String(), nullable=True))
