"""Reconstruct the images a person saw from their fMRI."""

from typing import TYPE_CHECKING

from voxelsight.schemas.errors import InputError, JobFailed, VoxelsightError

if TYPE_CHECKING:
    from voxelsight.http.client import Client

__all__ = ["Client", "InputError", "JobFailed", "VoxelsightError"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    if name == "Client":  # on first use, so that importing the package stays quick
        from voxelsight.http.client import Client

        return Client
    raise AttributeError(name)
