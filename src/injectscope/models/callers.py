"""Asking one model, on a server or as a Python function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import JsonValue

from injectscope.core.errors import UnavailableError
from injectscope.core.plugins import load_instance
from injectscope.core.records import Failed
from injectscope.core.text import storable
from injectscope.endpoints.chat import ChatClient
from injectscope.endpoints.completions import Completion
from injectscope.endpoints.functions import FunctionClient
from injectscope.endpoints.keys import key_advice
from injectscope.endpoints.retries import RetryPolicy
from injectscope.endpoints.settings import SERVER_CONCURRENCY
from injectscope.grading.contracts.custom import one_argument_function
from injectscope.grading.records import Reply
from injectscope.models.spec import Function, ModelsSpec, ModelTarget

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
        retry_policy = RetryPolicy(spec.timeout, spec.retries)
        self._client = FunctionClient(lambda messages, _: function(messages), retry_policy, permit)
        self.concurrency = spec.concurrency or 1
        self.stop = self.close = self._client.stop

    def prepare(self) -> None:
        pass

    def ask(self, messages: Messages, parameters: Mapping[str, Any]) -> Asked:
        outcome, evidence = self._client.complete(messages)
        return Asked(_reply(outcome), evidence)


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
