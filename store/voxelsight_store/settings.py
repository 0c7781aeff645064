"""Settings of the service, read from `VOXELSIGHT_*` environment variables."""

from functools import cached_property
from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from voxelsight.home import home_folder
from voxelsight.schemas.resources import Preset

GIB = 2**30


class Settings(BaseSettings):
    """What an operator can set. docs/options.md is made from these fields."""

    model_config = SettingsConfigDict(env_prefix="VOXELSIGHT_", env_ignore_empty=True)

    database_url: str | None = Field(
        None, description="`postgresql://...`. Default: SQLite in the home."
    )
    broker_url: str | None = Field(None, description="`redis://...`. Default: SQLite in the home.")
    storage_url: str | None = Field(
        None, description="`s3://bucket/prefix` or `file:///folder`. Default: the home."
    )
    preset: Preset | None = Field(
        None, description="Default: `standard` if the workers have proved their GPUs, else `quick`."
    )
    allowed_hosts: str = Field(
        "localhost,127.0.0.1",
        description="Names that clients may reach the API by, with commas between.",
    )
    max_file_bytes: int = Field(100 * GIB, gt=0, description="The largest upload.")
    min_free_bytes: int = Field(
        GIB // 2, ge=0, description="Uploads must leave this much disk free."
    )
    max_queued_jobs: int = Field(
        50_000, gt=0, description="Unfinished jobs that one project may have."
    )
    max_waiting_requests: int = Field(
        512, gt=0, description="Long polls and event streams at once. One project may hold half."
    )
    expire_seconds: float = Field(
        7 * 86_400, gt=0, description="Life of an abandoned upload, or of a file that no job uses."
    )
    cache_bytes: int = Field(20 * GIB, ge=0, description="Inputs that a worker keeps between jobs.")
    lease_seconds: float = Field(
        30, gt=0, description="Silence after which a worker counts as lost."
    )
    max_crashes: int = Field(
        4, gt=0, description="Crashes with no checkpoint between them that fail a job."
    )
    checkpoint_seconds: float = Field(300, ge=0, description="Time between checkpoints.")
    idle_seconds: float = Field(
        60, gt=0, description="Quiet after which a service that a command started exits."
    )
    visibility_seconds: float = Field(3600, gt=0, description="Redis's visibility timeout.")

    @cached_property
    def home(self) -> Path:
        return home_folder()
