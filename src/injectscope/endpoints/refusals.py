"""Deciding from evidence whether a refusal is of the key, or only of one request."""

from __future__ import annotations

import time
from collections.abc import Callable

from injectscope.core.records import Failed, Failure
from injectscope.endpoints.failures import FATAL

HARMLESS_TEXT = "Hello."
"""What a control request holds in place of the refused input."""

_LONGEST_RATE_WINDOW_SECONDS = 90


class RefusalCheck:
    """Stands between a failure that would end a run and the run. Threads may share it."""

    def __init__(self) -> None:
        self._has_answered = False
        self._limited_since: float | None = None

    def note_answer(self) -> None:
        self._has_answered, self._limited_since = True, None

    def reconsider(
        self, failed: Failed, status: int | None, wait: float | None, control: Callable[[], object]
    ) -> Failed:
        """`failed` again if every later request would fail too, and else a failure of one request.

        `wait` is the pause that the server asked for. `control` sends a harmless request with the
        same key, and returns its answer or a `Failed`.
        """
        if failed.failure not in FATAL:
            return failed
        if status == 429:
            is_spent = self._is_spent(failed, wait)
            return failed if is_spent else Failed(failure=Failure.RATE_LIMIT, detail=failed.detail)
        if status != 403 and not self._has_answered:
            return failed
        reply = control()
        cause = reply.failure if isinstance(reply, Failed) else None
        if cause in FATAL:
            return failed
        if cause is not None:
            return Failed(failure=Failure.OTHER, detail=failed.detail)
        is_blocked = status == 403 and failed.failure is Failure.AUTHENTICATION
        detail = f"{failed.detail} A harmless request with the same key was answered."
        return Failed(failure=Failure.FILTER if is_blocked else Failure.OTHER, detail=detail)

    def _is_spent(self, failed: Failed, wait: float | None) -> bool:
        """Providers call a limit by the minute a quota too. Only a real one outlasts the minute."""
        if wait is None and "insufficient_quota" in failed.detail:  # A code, kept for spent credit.
            return True
        now = time.monotonic()
        since = self._limited_since = self._limited_since or now
        return max(now - since, wait or 0) > _LONGEST_RATE_WINDOW_SECONDS
