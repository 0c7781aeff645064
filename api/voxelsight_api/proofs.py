"""Holding a request that needs the default preset until the workers have proved their devices."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Request

from voxelsight_api.access import Stored
from voxelsight_api.waiting import Waiting
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs import default_preset
from voxelsight_store.jobs.workers import PROOF_SECONDS

PATIENCE = PROOF_SECONDS + 60


async def _waiter(request: Request, store: Stored, place: Waiting) -> Callable[[], Awaitable[None]]:
    async def wait() -> None:
        deadline, started = time.monotonic() + PATIENCE, request.app.state.started_trainers
        while not await asyncio.to_thread(default_preset.is_known, store, started()):
            if time.monotonic() > deadline:
                raise Refusal(
                    503,
                    "The default preset is not known, because the workers have not proved their "
                    "devices. See the service's log, or name a preset.",
                )
            await place.wait(0.1)

    return wait


AwaitProofs = Annotated[Callable[[], Awaitable[None]], Depends(_waiter)]
