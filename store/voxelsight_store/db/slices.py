"""Writing many rows without keeping others waiting. SQLite has one writer for all projects."""

import time
from collections.abc import Callable

from sqlalchemy.orm import Session

from voxelsight_store.store import Store

ROWS = 200  # about as many jobs as one step should write
IDS_AT_ONCE = 2000  # in one statement, since databases limit its parameters
HOLD_SECONDS = 0.15
PAUSE_SECONDS = 0.11  # SQLite has no queue of writers: one that waits looks every 0.1 s


def in_slices(store: Store, project: str, step: Callable[[Session], object]) -> None:
    """Call `step` under the project's lock for as long as it answers that there is more to do.

    Between two calls others may write, and a crash may come, so each must leave the rows in order.
    """
    while True:
        with store.locked(project) as session:
            deadline = time.monotonic() + HOLD_SECONDS
            while (more := step(session)) and time.monotonic() < deadline:
                pass
        if not more:
            return
        time.sleep(0 if store.settings.database_url else PAUSE_SECONDS)
