"""Refusals that have their own HTTP status."""

from voxelsight.schemas.errors import InputError


class Refusal(InputError):
    """A request that is turned down. `dependents` are the jobs in the way of a deletion."""

    def __init__(self, status: int, message: str, dependents: list[str] | None = None) -> None:
        super().__init__(message)
        self.status, self.dependents = status, dependents
