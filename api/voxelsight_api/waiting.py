"""Requests that are held until a job has news: long polls and event streams.

They are bounded, one query looks at all of their jobs, and each ends when its client leaves.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from voxelsight_api.access import Caller
from voxelsight_store.errors import Refusal
from voxelsight_store.jobs import views
from voxelsight_store.store import Store

SHORTEST_PAUSE, LONGEST_PAUSE = 0.008, 0.5


@dataclass(frozen=True)
class Interest:
    """What a held request waits for: its job's end, or else an event after the one it has."""

    job: str
    created: float
    last_event: float = float("inf")

    @property
    def pause(self) -> float:
        """A young job is looked at often. For an old one, that would slow its training."""
        return min(abs(time.time() - self.created) / 20, LONGEST_PAUSE)


class WaitingRoom:
    """All the held requests of one server. Only its event loop may use it."""

    def __init__(self, store: Store) -> None:
        self.store, self.held = store, Counter[str]()
        self._interests: dict[asyncio.Future[None], Interest] = {}
        self._arrival = asyncio.Event()
        self._lookout: asyncio.Task[None] | None = None

    def enter(self, project: str) -> None:
        """A project may hold as many places as it leaves free, so there is room for the next."""
        free = self.store.settings.max_waiting_requests - self.held.total()
        if self.held[project] >= free:
            raise Refusal(
                503,
                f"This project has {self.held[project]:,} long polls and event streams open, and "
                "the server has room for no more of them. Close some, or ask without "
                "`Prefer: wait` and with `follow=false`.",
            )
        self.held[project] += 1

    def leave(self, project: str) -> None:
        """Free a place that `enter` gave."""
        self.held[project] -= 1

    def news(self, interest: Interest) -> asyncio.Future[None]:
        """Done once there is some. Cancel it to stop waiting."""
        future = asyncio.get_running_loop().create_future()
        self._interests[future] = interest
        future.add_done_callback(self._interests.pop)
        self._arrival.set()
        if self._lookout is None or self._lookout.done():
            self._lookout = asyncio.create_task(self._look_out())
        return future

    async def _look_out(self) -> None:
        while self._interests:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(i.pause for i in self._interests.values())):
                    await self._arrival.wait()
            await asyncio.sleep(SHORTEST_PAUSE)
            self._arrival.clear()
            interests = dict(self._interests)
            jobs = {interest.job for interest in interests.values()}
            try:
                latest = await run_in_threadpool(views.last_events_of_unfinished, self.store, jobs)
            except Exception:  # each request then looks for itself, and answers with the error
                latest = {}
            for future, interest in interests.items():
                is_quiet = interest.job in latest and latest[interest.job] <= interest.last_event
                if not (is_quiet or future.done()):
                    future.set_result(None)


class Place:
    """One request's place in the waiting room, which it takes only if it has to wait."""

    def __init__(self, request: Request, project: str) -> None:
        self.request, self.project = request, project
        self.room: WaitingRoom = request.app.state.waiting_room
        self._departure: asyncio.Task[None] | None = None

    async def _until_client_leaves(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass

    def take(self) -> asyncio.Task[None]:
        """Refuses if there is no room. The task ends when the client leaves."""
        if self._departure is None:
            self.room.enter(self.project)
            self._departure = asyncio.create_task(self._until_client_leaves())
        return self._departure

    def give_up(self) -> None:
        """Free it, if it was taken."""
        if self._departure is not None:
            self._departure.cancel()
            self.room.leave(self.project)

    async def wait(self, seconds: float, interest: Interest | None = None) -> None:
        """For so long, or until there is news. Raises if the client leaves first."""
        departure = self.take()
        news = [self.room.news(interest)] if interest else []
        try:
            await asyncio.wait(
                [departure, *news], timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            for future in news:
                future.cancel()
        if departure.done():
            raise ClientDisconnect


async def _place(request: Request, caller: Caller) -> AsyncIterator[Place]:
    place = Place(request, caller.project)
    try:
        yield place  # until the whole response has been sent
    finally:
        place.give_up()


Waiting = Annotated[Place, Depends(_place)]
