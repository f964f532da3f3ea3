"""How requests are sent. These change no answer, so they are not stored, and may change freely."""

from __future__ import annotations

from pydantic import Field

from injectscope.core.records import Record

SERVER_CONCURRENCY = 4


class KeySettings(Record):
    key_env: str | None = Field(
        None, exclude=True, description="The environment variable that holds the server's key."
    )


class RequestSettings(KeySettings):
    concurrency: int | None = Field(
        None, ge=1, le=1024, exclude=True, description="Requests at once: 4, or 1 for a function."
    )
    timeout: float = Field(120.0, gt=0, le=86_400, exclude=True, description="Seconds for one try.")
    retries: int = Field(4, ge=0, le=100, exclude=True, description="Further tries of a request.")
