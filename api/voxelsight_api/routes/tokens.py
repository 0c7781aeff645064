"""Tokens and projects."""

from fastapi import APIRouter

from voxelsight.schemas.resources import Page, ProjectRequest, Token, TokenRequest
from voxelsight_api.access import Admin, Filter, Limit, Operator, Ref, Stored
from voxelsight_store import auth
from voxelsight_store.db import tables

router = APIRouter(prefix="/v1", tags=["access"])


def _shown(row: tables.Token, secret: str | None = None) -> Token:
    return Token.model_validate(row, from_attributes=True).model_copy(update={"secret": secret})


@router.post("/tokens", status_code=201)
def create_token(request: TokenRequest, store: Stored, admin: Admin) -> Token:
    """The answer is the only one that holds its secret."""
    return _shown(*auth.issue(store, admin.project, request.name, request.scope))


@router.get("/tokens")
def list_tokens(
    store: Stored, admin: Admin, cursor: Filter = None, limit: Limit = 50
) -> Page[Token]:
    """The project's, newest first, without their secrets."""
    rows, following = auth.list_tokens(store, admin.project, cursor, limit)
    return Page(items=[_shown(row) for row in rows], next=following)


@router.get("/tokens/{ref}")
def get_token(store: Stored, admin: Admin, ref: Ref) -> Token:
    """Its name and scope."""
    return _shown(auth.get_token(store, admin.project, ref))


@router.delete("/tokens/{ref}", status_code=204)
def revoke_token(store: Stored, admin: Admin, ref: Ref) -> None:
    """A project's last admin token is refused."""
    auth.revoke(store, admin.project, ref)


@router.post("/projects", status_code=201)
def create_project(request: ProjectRequest, store: Stored, _: Operator) -> Token:
    """Answers with the new project's first admin token."""
    return _shown(*auth.add_project(store, request.name))
