"""The FastAPI application."""

import asyncio
from collections import defaultdict
from importlib.metadata import version

from fastapi import FastAPI

from voxelsight_api import problems, transfer
from voxelsight_api.middleware import RequestMiddleware, Traffic
from voxelsight_api.routes import files, jobs, pages, resources, service, tokens, uploads
from voxelsight_api.waiting import WaitingRoom
from voxelsight_store.blobs.checksums import Damaged
from voxelsight_store.store import Store


def make_app(store: Store) -> FastAPI:
    """Every route, on one store."""
    app = FastAPI(
        title="Voxelsight",
        version=version("voxelsight"),
        description="Reconstructs the images a person saw from their fMRI.",
        docs_url=None,  # both viewers load scripts from other hosts
        redoc_url=None,
        responses=problems.DOCUMENTED,
    )
    app.state.store, app.state.traffic = store, Traffic()
    app.state.waiting_room = WaitingRoom(store)
    app.state.large_work = defaultdict(asyncio.Lock)  # by project
    app.state.started_trainers = lambda: 0  # `serve` counts those that it starts itself
    problems.install(app)
    app.add_exception_handler(Damaged, transfer.explain_damage)
    hosts = [host.strip().lower() for host in store.settings.allowed_hosts.split(",")]
    app.add_middleware(RequestMiddleware, hosts=hosts, traffic=app.state.traffic)
    for router in (
        files.router,
        uploads.router,
        jobs.router,
        *resources.routers,
        tokens.router,
        service.router,
    ):
        app.include_router(router)
    app.include_router(pages.router)
    return app
