"""The options of a method that comes from a user's own package."""

from pydantic import Field, JsonValue

from voxelsight.schemas.options import Name, PictureOptions

METHOD_NAME = r"^[a-z][a-z0-9_-]{0,39}$"  # it names files and folders too


class CustomOptions(PictureOptions):
    """Only a worker imports the method's class, so only a worker can check its `settings`."""

    method: str = Field(pattern=METHOD_NAME, description="The name of its entry point.")
    code: str = Field(max_length=64, description="The SHA-256 of its package's source.")
    settings: dict[Name, JsonValue] = Field({}, description="The options that its class declares.")
