"""Finding a project's rows. Another project's rows look exactly like missing ones."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from voxelsight_store.db.tables import Job, Naming, Owned
from voxelsight_store.errors import Refusal


def find[RowT: Owned](
    session: Session, table: type[RowT], project: str, ref: str, *where: Any, what: str = ""
) -> RowT:
    """The row with this id, or else the last to be given this name."""
    rows = select(table).where(table.project == project, *where).limit(1)
    if row := session.scalar(rows.where(table.id == ref)):
        return row
    named = (Naming.job == table.id) & (Naming.project == project) & (Naming.name == ref)
    row = session.scalar(rows.join(Naming, named).order_by(Naming.time.desc()))
    row = row or session.scalar(rows.where(table.name == ref).order_by(table.number.desc()))
    if row is None:
        raise Refusal(404, f"There is no {what or table.__name__.lower()} {ref}.")
    if isinstance(row, Job) and row.damage and row.makes != "result":
        # Its name passes to what was made in its place. A result keeps its own figures.
        twins = rows.where(Job.key == row.key, Job.state.not_in(["failed", "cancelled"]))
        return session.scalar(twins.order_by(Job.damage.is_not(None), Job.number.desc())) or row
    return row


def page[RowT: Owned](
    session: Session, table: type[RowT], project: str, cursor: str | None, limit: int, *where: Any
) -> tuple[list[RowT], str | None]:
    """Rows from the newest down, and the next page's cursor."""
    rows = select(table).where(table.project == project, *where).order_by(table.number.desc())
    if cursor:
        rows = rows.where(
            table.number <= find(session, table, project, cursor, what="row at cursor").number
        )
    found = list(session.scalars(rows.limit(limit + 1)))
    return found[:limit], found[limit].id if len(found) > limit else None
