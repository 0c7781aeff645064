"""Every error as an RFC 9457 problem."""

import logging
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from obstore.exceptions import BaseError as StorageError
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.resources import Problem
from voxelsight_store.errors import Refusal

MEDIA_TYPE = "application/problem+json"
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "description": "The request was refused.",
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
}
log = logging.getLogger(__name__)


def problem(status: int, detail: str, dependents: list[str] | None = None) -> Response:
    """The answer that refuses a request. `detail` is shown to the user as it is."""
    title = "Checksum Mismatch" if status == 460 else HTTPStatus(status).phrase
    # JSON can carry lone surrogates in, and a message may quote them.
    detail = detail.encode(errors="replace").decode()
    body = Problem(title=title, status=status, detail=detail, dependents=dependents)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Response(body.model_dump_json(exclude_none=True), status, headers, MEDIA_TYPE)


async def _explain(request: Request, error: Exception) -> Response:
    match error:
        case Refusal():
            return problem(error.status, str(error), error.dependents)
        case InputError():
            return problem(422, str(error))
        case RequestValidationError():
            first = error.errors()[0]
            return problem(422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}.")
        case HTTPException():
            response = problem(error.status_code, error.detail)
            response.headers.update(error.headers or {})
            return response
        case ClientDisconnect():
            return problem(400, "The connection was cut.")
        case OperationalError() | StorageError() | OSError():
            log.warning("Storage failed: %s", error)
            return problem(
                503, "The server's database or storage is unreachable or full. Try again shortly."
            )
    return problem(500, "The server met an unexpected error. Its log has the details.")


def install(app: FastAPI) -> None:
    """Answer every error of the application with a problem."""
    for kind in (
        InputError,
        RequestValidationError,
        HTTPException,
        ClientDisconnect,
        OperationalError,
        StorageError,
        OSError,
        Exception,
    ):
        app.add_exception_handler(kind, _explain)
