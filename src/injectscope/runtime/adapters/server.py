"""Any OpenAI-compatible API, seen through `usage.prompt_tokens`, and the base of other servers."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import JsonValue

from injectscope.core.errors import UnavailableError
from injectscope.core.loose_json import dig
from injectscope.core.records import Failed, Failure
from injectscope.endpoints.chat import ChatClient, read_completion, request_body
from injectscope.endpoints.client import Exchange, JsonClient
from injectscope.endpoints.failures import FATAL
from injectscope.endpoints.settings import RetryPolicy
from injectscope.endpoints.targets import key_advice
from injectscope.protocols.completions import Completion, TokenUsage
from injectscope.runs.executors import notice
from injectscope.runtime.adapters.base import Prompt, QueryError, Refused, RuntimeAdapter
from injectscope.runtime.adapters.local import ANSWER_TOKENS
from injectscope.runtime.conversation import ChatRequest

Value = TypeVar("Value")

ONE_TOKEN = {"max_tokens": 1, "temperature": 0}
# Some models refuse a small limit, and one that reasons may fail the request on reaching it.
_TOKEN_LIMITS = (1, 16, 256, 4096)
_ABOUT_THE_LIMIT = re.compile(r"max_(\w+_)?tokens|output (token )?limit", re.IGNORECASE)
_RETRY_POLICY = RetryPolicy(retries=2)
_GIVE_UP_AFTER = 3
_OUTAGES = {Failure.CONNECTION, Failure.TIMEOUT, Failure.RATE_LIMIT, *FATAL}
_TEMPLATE_FAULT = re.compile(r"jinja|template", re.IGNORECASE)


class ServerAdapter(RuntimeAdapter):
    counts_only = True

    def __init__(self, url: str, model: str | None, key_variable: str | None) -> None:
        """Sends nothing yet."""
        self._chat = ChatClient.connect(url, model, _RETRY_POLICY, key_variable=key_variable)
        api = self._chat.http
        root = dataclasses.replace(api.address, path=api.address.path.removesuffix("/v1"))
        self._root = JsonClient(root, api.key, _RETRY_POLICY)
        self._exchanges: list[JsonValue] = []
        self._outages: list[Failed] = []
        self._token_limit, self._has_counted = _TOKEN_LIMITS[0], False

    def query(self, conversation: ChatRequest) -> Prompt:
        return Prompt(count=self._count(conversation))

    def ask(self, conversation: ChatRequest) -> str:
        limit = max(ANSWER_TOKENS, self._token_limit)
        answer = self.complete(conversation, {"max_tokens": limit, "temperature": 0, "seed": 0})
        if not answer.text and answer.is_cut_off:
            detail = f"The model used its {limit} tokens before it began to answer."
            raise QueryError(Failed(failure=Failure.BAD_REPLY, detail=detail))
        return answer.text

    def complete(
        self,
        conversation: ChatRequest,
        settings: Mapping[str, Any],
        read: Callable[..., Completion | Failed] | None = None,
    ) -> Completion:
        self._prepare()
        messages = conversation.with_text_arguments().messages
        *earlier, last = self._chat.complete(messages, settings, conversation.tools, read).exchanges
        self._exchanges += [exchange.evidence for exchange in earlier]
        completion: Completion = self._outcome(last)
        return completion

    def take_exchanges(self) -> list[JsonValue]:
        taken, self._exchanges = self._exchanges, []
        return taken

    def close(self) -> None:
        self._chat.http.close()
        self._root.close()

    def _count(self, conversation: ChatRequest) -> int:
        """Asks for one token, or for the fewest that the model has been seen to accept."""
        for limit in _TOKEN_LIMITS[_TOKEN_LIMITS.index(self._token_limit) :]:
            try:
                reply = self.complete(conversation, ONE_TOKEN | {"max_tokens": limit}, _read_count)
            except (Refused, QueryError) as error:
                # The first request is harmless, so its refusal may be of the limit in any words.
                is_first = isinstance(error, Refused) and not self._has_counted
                if limit == _TOKEN_LIMITS[-1] or not (is_first or _is_about_the_limit(error)):
                    raise
            else:
                break
        if limit != self._token_limit:
            notice(f"The model needs more room, so each request may now generate {limit} tokens.")
        self._token_limit, self._has_counted = limit, True
        return expected(reply.usage.prompt_tokens or None, int, "usage.prompt_tokens")

    def _body(self, conversation: ChatRequest, **settings: Any) -> dict[str, Any]:
        self._prepare()
        messages = conversation.with_text_arguments().messages
        return request_body(self._chat.model, messages, settings, conversation.tools)

    def _post(self, route: str, body: Mapping[str, Any]) -> Any:
        self._prepare()
        return self._outcome(self._root.post(route, body))

    def _prepare(self) -> None:
        if len(self._outages) >= _GIVE_UP_AFTER:
            raise QueryError(self._outages[-1])
        if self._chat.model is None:
            try:
                self._chat.model = self._chat.only_model()
            except UnavailableError as error:
                failed = Failed(failure=Failure.UNAVAILABLE, detail=str(error))
                raise QueryError(failed) from None

    def _outcome(self, exchange: Exchange) -> Any:
        self._exchanges.append(exchange.evidence)
        failed = exchange.outcome
        if not isinstance(failed, Failed):
            self._outages.clear()
            return exchange.outcome
        if _is_refusal(failed, exchange.status):
            raise Refused(failed.detail)
        if failed.failure is Failure.AUTHENTICATION:
            advice = key_advice(self._root.address, self._root.key)
            failed = Failed(failure=failed.failure, detail=f"{failed.detail} {advice}")
        if failed.failure in _OUTAGES:
            self._outages.append(failed)
        raise QueryError(failed)


def expected(value: object, kind: type[Value], name: str) -> Value:
    """A field that the server's reply must have."""
    if not isinstance(value, kind):
        detail = f"The reply has no {name}. Is the target's kind right for this server?"
        raise QueryError(Failed(failure=Failure.BAD_REPLY, detail=detail))
    return value


def _read_count(data: Any, body: Mapping[str, Any]) -> Completion | Failed:
    """A prompt that was counted reached the model, however its reply then ended."""
    count = dig(data, "usage", "prompt_tokens")
    if type(count) is int and count > 0:
        return Completion(usage=TokenUsage(prompt_tokens=count))
    return read_completion(data, body)


def _is_about_the_limit(error: Exception) -> bool:
    is_bad_request = isinstance(error, QueryError) and error.failed.failure is Failure.BAD_REQUEST
    return is_bad_request and bool(_ABOUT_THE_LIMIT.search(str(error)))


def _is_refusal(failed: Failed, status: int | None) -> bool:
    """Whether the request was turned away for what it holds, before the model saw it."""
    if failed.failure is Failure.SERVER:  # Some builds answer 500 when a template raises.
        return status == 500 and bool(_TEMPLATE_FAULT.search(failed.detail))
    if failed.failure is Failure.BAD_REQUEST:
        return status in (400, 422) and not _ABOUT_THE_LIMIT.search(failed.detail)
    return failed.failure is Failure.FILTER and status != 200
