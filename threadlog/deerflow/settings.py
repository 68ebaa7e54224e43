"""The `config:` block of the plugin's entry."""

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from threadlog.log.connect import DEFAULT_TIMEOUT_SECONDS
from threadlog.log.frames.store import Retention
from threadlog.log.interface import DEFAULT_PARTITIONS
from threadlog.schemas.errors import InvalidInput


def _days(value: object) -> object:
    # YAML reads `off` and `no` as false, which as a number would mean "at once".
    if isinstance(value, bool):
        raise ValueError("give a number of days, or never")
    return None if value == "never" else value


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    url: str = Field(repr=False)
    erase_after_days: Annotated[float | None, Field(ge=0, le=36_500), BeforeValidator(_days)] = 30
    stream_retention_seconds: float = Field(Retention.seconds, gt=0)
    stream_retention_bytes: int = Field(Retention.max_bytes, gt=0)
    partitions: int = DEFAULT_PARTITIONS
    timeout_seconds: float = Field(DEFAULT_TIMEOUT_SECONDS, gt=0)
    cache_dir: str | None = None
    kafka: dict[str, Any] | None = Field(None, repr=False)

    @property
    def erase_after(self) -> timedelta | None:
        return None if self.erase_after_days is None else timedelta(days=self.erase_after_days)

    @property
    def open_options(self) -> dict[str, Any]:
        return self.model_dump(include={"partitions", "timeout_seconds", "cache_dir", "kafka"})


def read_settings(config: Mapping[str, Any]) -> Settings:
    url = config.get("url") or os.environ.get("THREADLOG_URL")
    try:
        settings = Settings.model_validate({**config, "url": url or ""})
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        known = f" (the settings are {', '.join(Settings.model_fields)})"
        hint = known if first["type"] == "extra_forbidden" else ""
        raise InvalidInput(f"the plugin's config.{first['loc'][0]}: {first['msg']}{hint}") from None
    if not settings.url:
        raise InvalidInput("no log is named: set `url` in the plugin's config, or THREADLOG_URL")
    return settings
