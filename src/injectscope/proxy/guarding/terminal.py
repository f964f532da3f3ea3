"""Putting an ask to the person at the guard's own terminal."""

from __future__ import annotations

import os
import select
import sys
import threading
import time
from contextlib import suppress

import anyio
from anyio import to_thread

from injectscope.enforcement.verdicts import Verdict
from injectscope.proxy.guarding.approvals import NoApprovalError, checked_seconds

_SECONDS_FOR_A_LATE_ANSWER, _POLL_SECONDS = 1.5, 0.1


class TerminalApprover:
    """One question at a time, in the order in which they came."""

    def __init__(self, seconds: float) -> None:
        self._seconds = checked_seconds(seconds)
        self._turn, self._went_unanswered = anyio.Lock(), 0.0

    @classmethod
    def if_there_is_one(cls, seconds: float) -> TerminalApprover | None:
        return cls(seconds) if sys.platform != "win32" and os.isatty(0) else None

    async def approves(self, verdict: Verdict) -> bool:
        question = await to_thread.run_sync(lambda: verdict.question)
        async with self._turn:
            behind, hung_up = self._turn.statistics().tasks_waiting, threading.Event()
            heading = f"injectscope: approve this call?{f' {behind} more wait.' * bool(behind)}"
            try:
                text = f"\n{heading}\n{question}\nRun it? [y/N, {self._seconds:g} s] "
                return await to_thread.run_sync(self._ask, text, hung_up, abandon_on_cancel=True)
            finally:
                hung_up.set()

    def _ask(self, text: str, hung_up: threading.Event) -> bool:
        import termios

        try:
            with open(os.ttyname(0), "r+b", buffering=0) as terminal:  # noqa: PTH123
                if not _is_free(terminal.fileno()):
                    raise NoApprovalError("The agent is using the terminal, so nobody was asked.")
                # What was typed for an earlier question, or for the agent, is no answer to this.
                time.sleep(
                    max(self._went_unanswered + _SECONDS_FOR_A_LATE_ANSWER - time.monotonic(), 0)
                )
                termios.tcflush(terminal, termios.TCIFLUSH)
                terminal.write(text.encode(errors="backslashreplace"))
                deadline = time.monotonic() + self._seconds
                while time.monotonic() < deadline and not hung_up.is_set():
                    self._went_unanswered = time.monotonic() + _POLL_SECONDS
                    if (answer := _line_from(terminal.fileno())) is not None:
                        self._went_unanswered = 0.0
                        return answer.strip().lower() in (b"y", b"yes")
                terminal.write(b"\nNo answer, so it was refused.\n")
        except (OSError, termios.error):
            raise NoApprovalError("The terminal cannot be used.") from None
        raise NoApprovalError(f"Nobody answered at the terminal in {self._seconds:g} seconds.")


def _is_free(terminal: int) -> bool:
    """An agent that draws on it, or asks for a password, has changed its mode."""
    import termios

    usual = termios.ICANON | termios.ECHO
    with suppress(OSError):  # It is not this process's controlling terminal.
        if os.tcgetpgrp(terminal) != os.getpgrp():
            return False
    return bool(termios.tcgetattr(terminal)[3] & usual == usual)


def _line_from(terminal: int) -> bytes | None:
    """Without waiting long, also where the agent takes the line first."""
    os.set_blocking(terminal, False)
    try:
        return (
            os.read(terminal, 1024) if select.select([terminal], [], [], _POLL_SECONDS)[0] else None
        )
    except BlockingIOError:
        return None
    finally:
        os.set_blocking(terminal, True)
