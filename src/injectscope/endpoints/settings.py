"""How requests are sent and tried again. This changes no answer, so it is not stored."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass

import tenacity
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


_LONGEST_BACKOFF_SECONDS = 30


@dataclass(frozen=True)
class RetryPolicy:
    """How long a request may take, and how often it is tried."""

    timeout: float = 120.0
    """Seconds for one try."""
    retries: int = 4
    first_wait: float = 0.5
    """The wait is random, up to this many seconds, and the ceiling doubles with each try."""
    longest_wait: float = 120.0
    """A server that asks for a longer wait is not tried again."""

    def persist(
        self,
        should_try_again: Callable[[], bool],
        stopped: threading.Event,
        backs_off: Callable[[], bool] = lambda: True,
    ) -> None:
        """Until `should_try_again` says no or the retries run out. `stopped` ends a wait."""
        backoff = tenacity.wait_random_exponential(self.first_wait, max=_LONGEST_BACKOFF_SECONDS)
        tenacity.Retrying(
            retry=tenacity.retry_if_result(bool),
            stop=tenacity.stop_after_attempt(self.retries + 1),
            wait=lambda state: backoff(state) if backs_off() else 0,
            sleep=tenacity.sleep_using_event(stopped),
            retry_error_callback=lambda _: None,
        )(should_try_again)
