"""Who is calling, and what they may do."""

from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from voxelsight_api.names import PRINTABLE
from voxelsight_api.names import Ref as Ref
from voxelsight_store import auth
from voxelsight_store.db.tables import Token
from voxelsight_store.errors import Refusal
from voxelsight_store.store import DEFAULT_PROJECT, Store


async def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


Stored = Annotated[Store, Depends(_store)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _caller(request: Request, store: Stored, bearer: Bearer) -> Token:
    token = auth.identify(store, bearer.credentials) if bearer else None
    if token is None:
        cause = "The token is wrong or was revoked." if bearer else "This needs a token."
        raise Refusal(
            401,
            f"{cause} Set VOXELSIGHT_TOKEN, or send `Authorization: Bearer TOKEN`; the first one "
            "is in the server's home, in the file `token`.",
        )
    if token.scope == "read" and request.method not in ("GET", "HEAD", "OPTIONS"):
        raise Refusal(403, "This token may only read. Ask the project's admin for a write token.")
    return token


Caller = Annotated[Token, Depends(_caller)]


async def _admin(caller: Caller) -> Token:
    if caller.scope != "admin":
        raise Refusal(403, "This needs an admin token.")
    return caller


Admin = Annotated[Token, Depends(_admin)]


async def _operator(caller: Admin) -> Token:
    if caller.project != DEFAULT_PROJECT:
        raise Refusal(403, "This needs an admin token of the default project.")
    return caller


Operator = Annotated[Token, Depends(_operator)]
Filter = Annotated[str | None, Query(max_length=255, pattern=PRINTABLE)]
Limit = Annotated[int, Query(ge=1, le=500)]
