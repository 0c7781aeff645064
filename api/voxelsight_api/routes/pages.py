"""The browser's pages. They hold no data: their script fetches it with the user's token."""

from pathlib import Path
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import FileResponse

STATIC = Path(__file__).parents[1] / "static"
# Reports are shown in a frame that inherits this policy, and they carry their own styles.
POLICY = (
    "default-src 'self'; img-src data: blob:; style-src 'self' 'unsafe-inline'; frame-ancestors "
    "'none'"
)
router = APIRouter(include_in_schema=False)


@router.get("/")
async def index() -> FileResponse:
    """The one page of the browser's view."""
    return FileResponse(STATIC / "index.html", headers={"Content-Security-Policy": POLICY})


@router.get("/static/{name}")
async def asset(
    name: Literal["app.js", "api.js", "elements.js", "quality.js", "views.js", "style.css"],
) -> FileResponse:
    """A script or the style sheet of that page."""
    return FileResponse(STATIC / name)
