"""Trying again after a passing failure."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass

import tenacity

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
