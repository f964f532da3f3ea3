"""A model that is the user's own Python function."""

from __future__ import annotations

import asyncio
import copy
import inspect
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import JsonValue

from injectscope.core.errors import describe
from injectscope.core.records import NOT_RUN, Failed, Failure
from injectscope.core.text import storable
from injectscope.endpoints.chat import HARMLESS_MESSAGES, read_completion
from injectscope.endpoints.failures import TRANSIENT, RefusalCheck, failed, retry_after, status_in
from injectscope.endpoints.settings import RetryPolicy
from injectscope.protocols.completions import Completion, Messages
from injectscope.runs.executors import call_within


class FunctionResult(NamedTuple):
    outcome: Completion | Failed
    evidence: JsonValue


class FunctionClient:
    """The function takes messages and tools, and returns text, a message or a chat completion."""

    changes: Sequence[str] = ()

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        retry_policy: RetryPolicy,
        permit: Callable[[], bool] = lambda: True,
    ) -> None:
        self._function, self._retry_policy, self._permit = function, retry_policy, permit
        self._stopped = threading.Event()
        self.stop = self._stopped.set
        self._refusals = RefusalCheck()

    def complete(
        self, messages: Messages, parameters: Mapping[str, Any] | None = None, tools: Messages = ()
    ) -> FunctionResult:
        """The function has its own parameters, and is given none."""
        tries: list[JsonValue] = []
        outcome: Completion | Failed = NOT_RUN

        def should_try_again() -> bool:
            nonlocal outcome
            if self._stopped.is_set() or not self._permit():
                return False
            started = time.monotonic()
            outcome, still_running = self._call(messages, tools)
            if isinstance(outcome, Failed):
                status, wait = status_in(outcome.detail), retry_after({}, outcome.detail)
                outcome = self._refusals.reconsider(outcome, status, wait, self._control)
            else:
                self._refusals.note_answer()
            failure = outcome.model_dump(mode="json") if isinstance(outcome, Failed) else None
            tries.append({"seconds": round(time.monotonic() - started, 4), "failed": failure})
            return (
                isinstance(outcome, Failed) and outcome.failure in TRANSIENT and not still_running
            )

        self._retry_policy.persist(should_try_again, self._stopped)
        return FunctionResult(outcome, [{"tries": tries}])

    def _control(self) -> Completion | Failed:
        return self._call(HARMLESS_MESSAGES, ())[0] if self._permit() else NOT_RUN

    def _call(self, messages: Messages, tools: Messages) -> tuple[Completion | Failed, bool]:
        """The outcome, and whether the function was left running."""
        timeout, started = self._retry_policy.timeout, time.monotonic()
        try:
            return call_within(timeout, lambda: self._answer(messages, tools), self._stopped), False
        except TimeoutError:
            if time.monotonic() - started < timeout:
                return NOT_RUN, True
            detail = f"The function did not return within {timeout:g} s."
            return Failed(failure=Failure.TIMEOUT, detail=detail), True

    def _answer(self, messages: Messages, tools: Messages) -> Completion | Failed:
        try:
            value = self._function(*copy.deepcopy((list(messages), list(tools))))
            value = asyncio.run(value) if inspect.iscoroutine(value) else value
            value = value.model_dump(mode="json") if hasattr(value, "model_dump") else value
        except BaseException as error:  # Even sys.exit ends only this attempt.
            quoted = [message.get("content") or "" for message in messages]
            found = failed(storable(describe(error)), quoted=quoted)
            is_sorted = found.failure is not Failure.OTHER
            return found if is_sorted else Failed(failure=Failure.RAISED, detail=found.detail)
        if isinstance(value, str):
            return Completion(text=storable(value))
        if isinstance(value, dict) and "choices" in value:
            return read_completion(value, {})
        if isinstance(value, dict) and ("tool_calls" in value or _is_plain_message(value)):
            return read_completion({"choices": [{"message": value}]}, {})
        detail = f"The function returned {type(value).__name__}, not text or a chat completion."
        return Failed(failure=Failure.BAD_REPLY, detail=detail)


def _is_plain_message(value: Mapping[str, Any]) -> bool:
    """A list of blocks may hold calls in another protocol's form, which must not read as none."""
    return value.get("role") == "assistant" and isinstance(value.get("content"), str)
