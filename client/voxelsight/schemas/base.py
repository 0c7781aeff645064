"""The base of options, summaries and the parts of a report."""

from pydantic import BaseModel


class Schema(BaseModel, defer_build=True):
    """Builds its validator when first used, since most processes use few of the many schemas."""
