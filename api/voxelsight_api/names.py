"""Names in paths. A name may hold any printable character, and `/` is written `%2F`.

The server decodes a path before it is routed, which would cut such a name in two. So `/` and `%`
are kept encoded within each segment until the route has been found.
"""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Path
from pydantic import AfterValidator
from starlette.types import Scope

PRINTABLE = r"^[^\x00-\x1f]+$"


def _decode(segment: str) -> str:
    return unquote(segment)


Ref = Annotated[
    str,
    Path(max_length=3 * 255, pattern=PRINTABLE, description="An id, or a name."),
    AfterValidator(_decode),
]


def path_to_route(scope: Scope) -> str:
    """The request's path, decoded but for each `/` and `%` within a name."""
    segments = map(unquote, scope["raw_path"].split(b"/"))
    return "/".join(segment.replace("%", "%25").replace("/", "%2F") for segment in segments)
