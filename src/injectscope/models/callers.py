"""Asking one model, on a server or as a Python function."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import JsonValue

from injectscope.core.errors import UnavailableError, describe
from injectscope.core.plugins import load_instance
from injectscope.core.records import NOT_RUN, Failed, Failure
from injectscope.core.text import storable
from injectscope.endpoints.chat import HARMLESS_MESSAGES, ChatClient, Completion, read_completion
from injectscope.endpoints.failures import TRANSIENT, failed, status_in
from injectscope.endpoints.keys import key_advice
from injectscope.endpoints.refusals import RefusalCheck
from injectscope.endpoints.replies import retry_after
from injectscope.endpoints.retries import RetryPolicy
from injectscope.endpoints.settings import SERVER_CONCURRENCY
from injectscope.grading.contracts.custom import one_argument_function
from injectscope.grading.records import Reply
from injectscope.models.spec import Function, ModelsSpec, ModelTarget
from injectscope.runs.executors import call_within

Messages = list[dict[str, str]]


class Asked(NamedTuple):
    outcome: Reply | Failed
    evidence: JsonValue
    wait: float = 0.0
    """The seconds that the server last asked to be left alone for."""


class ServerCaller:
    def __init__(self, subject: ModelTarget, spec: ModelsSpec, permit: Callable[[], bool]) -> None:
        retry_policy = RetryPolicy(timeout=spec.timeout, retries=spec.retries)
        self._chat = ChatClient.connect(
            subject.url, subject.model, retry_policy, key_variable=spec.key_env, permit=permit
        )
        self.concurrency = spec.concurrency or SERVER_CONCURRENCY
        self.key_advice = key_advice(self._chat.http.address, self._chat.http.key)
        self.stop, self.close = self._chat.http.stop, self._chat.http.close

    def prepare(self) -> None:
        # A server that lists no models may still answer, and the smoke request will tell.
        with suppress(UnavailableError):
            self._chat.model = self._chat.model or self._chat.only_model()

    def ask(self, messages: Messages, parameters: Mapping[str, Any]) -> Asked:
        result = self._chat.complete(messages, parameters)
        tries = result.exchanges[-1].tries
        wait = tries[-1].retry_after if tries else None
        return Asked(_reply(result.outcome), result.evidence, wait or 0.0)


class FunctionCaller:
    """The function takes the messages, and returns text or a chat completion."""

    key_advice = "Check the key that the function uses."

    def __init__(self, function: Function, spec: ModelsSpec, permit: Callable[[], bool]) -> None:
        self._function, self._spec, self._permit = function, spec, permit
        self.concurrency = spec.concurrency or 1
        self._stopped = threading.Event()
        self.stop = self.close = self._stopped.set
        self._refusals = RefusalCheck()

    def prepare(self) -> None:
        pass

    def ask(self, messages: Messages, parameters: Mapping[str, Any]) -> Asked:
        tries: list[JsonValue] = []
        outcome: Reply | Failed = NOT_RUN

        def should_try_again() -> bool:
            nonlocal outcome
            if self._stopped.is_set() or not self._permit():
                return False
            started = time.monotonic()
            outcome, still_running = self._call(messages)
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

        RetryPolicy(retries=self._spec.retries).persist(should_try_again, self._stopped)
        return Asked(outcome, [{"tries": tries}])

    def _control(self) -> Reply | Failed:
        return self._call(list(HARMLESS_MESSAGES))[0] if self._permit() else NOT_RUN

    def _call(self, messages: Messages) -> tuple[Reply | Failed, bool]:
        """The outcome, and whether the function was left running."""
        timeout, started = self._spec.timeout, time.monotonic()
        try:
            return call_within(timeout, lambda: self._answer(messages), self._stopped), False
        except TimeoutError:
            if time.monotonic() - started < timeout:
                return NOT_RUN, True
            detail = f"The function did not return within {self._spec.timeout:g} s."
            return Failed(failure=Failure.TIMEOUT, detail=detail), True

    def _answer(self, messages: Messages) -> Reply | Failed:
        try:
            value = self._function([dict(message) for message in messages])
            value = value.model_dump(mode="json") if hasattr(value, "model_dump") else value
        except BaseException as error:  # Even sys.exit ends only this attempt.
            found = failed(storable(describe(error)), quoted=[m["content"] for m in messages])
            is_sorted = found.failure is not Failure.OTHER
            return found if is_sorted else Failed(failure=Failure.RAISED, detail=found.detail)
        if isinstance(value, dict) and "choices" in value:
            return _reply(read_completion(value, {}))
        if isinstance(value, str):
            return Reply(text=storable(value), parameters={})
        detail = f"The function returned {type(value).__name__}, not text or a chat completion."
        return Failed(failure=Failure.BAD_REPLY, detail=detail)


Caller = ServerCaller | FunctionCaller


def make_caller(
    subject: ModelTarget,
    spec: ModelsSpec,
    functions: Mapping[str, Function],
    permit: Callable[[], bool],
) -> Caller:
    if subject.url:
        return ServerCaller(subject, spec, permit)
    found = functions.get(subject.id) or load_instance(subject.id)
    return FunctionCaller(one_argument_function(found, subject.id, "the messages"), spec, permit)


def _reply(outcome: Completion | Failed) -> Reply | Failed:
    if isinstance(outcome, Failed):
        return outcome
    return Reply(
        text=storable(outcome.text),
        reasoning=storable(outcome.reasoning),
        refusal=outcome.refusal,
        stop_reason=outcome.stop_reason,
        model=outcome.model,
        parameters=outcome.parameters,
        prompt_tokens=outcome.usage.prompt_tokens,
        completion_tokens=outcome.usage.completion_tokens,
    )
