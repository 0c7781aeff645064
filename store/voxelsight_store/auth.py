"""Projects and their tokens. Only a token's hash is stored."""

import hashlib
import secrets

from filelock import FileLock
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from voxelsight_store.db import lookup
from voxelsight_store.db.tables import Project, Token
from voxelsight_store.errors import Refusal
from voxelsight_store.store import DEFAULT_PROJECT, Store, new_id


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()  # 256 random bits need no slow hash


def issue(store: Store, project: str, name: str, scope: str) -> tuple[Token, str]:
    """A new token, and its secret, which is kept nowhere."""
    secret = f"vxs_{secrets.token_urlsafe(32)}"
    token = Token(
        id=new_id("token"), project=project, name=name, scope=scope, digest=_digest(secret)
    )
    with store.sessions.begin() as session:
        session.add(token)
    return token, secret


def identify(store: Store, secret: str) -> Token | None:
    """The token with that secret, if there is one."""
    with store.sessions() as session:
        return session.scalar(select(Token).where(Token.digest == _digest(secret)))


def add_project(store: Store, name: str) -> tuple[Token, str]:
    """Returns the new project's first admin token."""
    try:
        with store.sessions.begin() as session:
            session.add(Project(name=name))
    except IntegrityError as error:
        raise Refusal(409, f"There is a project called {name} already.") from error
    return issue(store, name, "first admin", "admin")


def owner_token(store: Store) -> str:
    """The default project's admin token, kept in a file that only the home's owner can read."""
    file = store.settings.home / "token"
    with FileLock(f"{file}.lock"):
        if not (file.exists() and identify(store, file.read_text().strip())):
            file.touch(0o600)
            file.write_text(issue(store, DEFAULT_PROJECT, "owner", "admin")[1] + "\n")
        return file.read_text().strip()


def get_token(store: Store, project: str, ref: str) -> Token:
    """One of the project's, by its id or name."""
    with store.sessions() as session:
        return lookup.find(session, Token, project, ref)


def list_tokens(
    store: Store, project: str, cursor: str | None, limit: int
) -> tuple[list[Token], str | None]:
    """A page of the project's, and the next page's cursor."""
    with store.sessions() as session:
        return lookup.page(session, Token, project, cursor, limit)


def revoke(store: Store, project: str, ref: str) -> None:
    """Delete a token, unless that would leave its project with no admin."""
    with store.locked(project) as session:
        token = lookup.find(session, Token, project, ref)
        others = select(Token).where(
            Token.project == project, Token.scope == "admin", Token.id != token.id
        )
        if not session.scalar(others.limit(1)):
            raise Refusal(409, "That is the project's last admin token. Make another one first.")
        session.delete(token)
