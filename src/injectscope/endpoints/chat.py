"""Asking one model on one server, in any of the model APIs."""

from __future__ import annotations

import dataclasses
import functools
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import JsonValue

from injectscope.core.errors import InputError, UnavailableError
from injectscope.core.loose_json import as_object, as_objects, as_text
from injectscope.core.records import Failed, Failure
from injectscope.core.text import some
from injectscope.endpoints.client import Exchange, JsonClient
from injectscope.endpoints.failures import HARMLESS_TEXT, inner_error
from injectscope.endpoints.settings import RetryPolicy
from injectscope.endpoints.targets import Address, find_key, key_advice
from injectscope.protocols.api import ModelApi
from injectscope.protocols.chat_completions import CHAT_COMPLETIONS as CHAT_COMPLETIONS
from injectscope.protocols.chat_completions.replies import failed_choice
from injectscope.protocols.completions import (
    Completion,
)
from injectscope.runs.executors import notice

HARMLESS_MESSAGES = ({"role": "user", "content": HARMLESS_TEXT},)

request_body = CHAT_COMPLETIONS.body

# An error may name the limit because its value is wrong, and then it must not be lifted.
_UNSUPPORTED = re.compile(
    r"unsupported|not (be )?support|does(n't| not) (support|accept)"
    r"|unrecognized|unknown (param|field|name)|not (allowed|permitted)"
    r"|deprecated|only the default|extra_forbidden",
    re.IGNORECASE,
)
# What to send in place of a parameter that the model refuses; None leaves it out.
_FALLBACKS = {
    "max_tokens": "max_completion_tokens",
    "max_completion_tokens": None,
    "temperature": None,
    "top_p": None,
    "seed": None,
}


class ChatResult(NamedTuple):
    outcome: Completion | Failed
    exchanges: tuple[Exchange, ...]
    """More than one where the model refused a parameter and was asked again without it."""

    @property
    def evidence(self) -> JsonValue:
        return [exchange.evidence for exchange in self.exchanges]


def chat_address(url: str, route: str = CHAT_COMPLETIONS.route) -> Address:
    """The API's base, from a bare host, the base itself or the whole chat route."""
    address = Address.parse(url)
    if address.path.endswith(route):
        return dataclasses.replace(address, path=address.path.removesuffix(route))
    return dataclasses.replace(address, path=address.path or "/v1")


class ChatClient:
    """One model on one server. Threads may share it."""

    def __init__(
        self, http: JsonClient, model: str | None = None, protocol: ModelApi | None = None
    ) -> None:
        self.http, self.model, self.protocol = http, model, protocol or CHAT_COMPLETIONS
        self.stop = http.stop
        self._refused: frozenset[str] = frozenset()
        self._guard = threading.Lock()

    @classmethod
    def connect(
        cls,
        url: str,
        model: str | None = None,
        retry_policy: RetryPolicy | None = None,
        *,
        key_variable: str | None = None,
        permit: Callable[[], bool] = lambda: True,
        protocol: ModelApi | None = None,
    ) -> ChatClient:
        """Sends nothing yet. Close `.http` when done."""
        api = protocol or CHAT_COMPLETIONS
        address = chat_address(url, api.route)
        key = find_key(address, key_variable)
        http = JsonClient(
            address,
            key,
            retry_policy,
            key_header=api.key_header,
            headers=api.headers,
            permit=permit,
        )
        return cls(http, model, protocol)

    @property
    def changes(self) -> list[str]:
        """A sentence for each parameter that is not sent as it was asked for."""
        return [_change(name) for name in sorted(self._refused)]

    def only_model(self) -> str:
        """The name of the server's one model; an error if it has several or cannot be reached."""
        listed, address = self.http.get("/models").outcome, self.http.address
        if isinstance(listed, Failed):
            turned_away = listed.failure is Failure.AUTHENTICATION
            advice = key_advice(address, self.http.key) if turned_away else "Name one with --model."
            raise UnavailableError(f"{address} did not list its models ({listed.detail}). {advice}")
        names = model_names(listed)
        if len(names) != 1:
            served = some(names, 8) or "no model"
            raise InputError(f"{address} lists {served}. Name one with --model.")
        return names[0]

    def complete(
        self,
        messages: Sequence[Mapping[str, Any]],
        parameters: Mapping[str, Any] | None = None,
        tools: Sequence[Mapping[str, Any]] = (),
        read: Callable[..., Completion | Failed] | None = None,
    ) -> ChatResult:
        """A parameter that the model refuses is replaced or left out, now and from then on.

        `read` takes the place of the protocol's own reader.
        """
        exchanges: list[Exchange] = []
        refused = self._refused
        read = read or functools.partial(read_completion, protocol=self.protocol)
        while True:
            sent = _without(refused, parameters or {})
            body = self.protocol.body(self.model, messages, sent, tools)
            interpret = functools.partial(read, body=body)
            harmless = self.protocol.body(self.model, HARMLESS_MESSAGES, sent)
            exchanges.append(
                exchange := self.http.post(self.protocol.route, body, interpret, harmless)
            )
            if not (name := _refused_parameter(exchange, sent)):
                break
            refused |= {name}
        # An error can name a parameter by chance, so only an answer without it is proof.
        if exchange.status == 200:
            self._remember(refused)
        return ChatResult(exchange.outcome, tuple(exchanges))

    def _remember(self, refused: frozenset[str]) -> None:
        with self._guard:
            for name in sorted(refused - self._refused):
                notice(_change(name))
            self._refused |= refused


def _without(refused: frozenset[str], parameters: Mapping[str, Any]) -> dict[str, Any]:
    def stand_in(name: str | None) -> str | None:
        return stand_in(_FALLBACKS[name]) if name and name in refused else name

    return {sent: value for name, value in parameters.items() if (sent := stand_in(name))}


def _change(name: str) -> str:
    instead = f"{_FALLBACKS[name]} is sent" if _FALLBACKS[name] else "its own default applies"
    return f"The model refuses {name} as it was asked for, so {instead}."


def model_names(listed: Any) -> list[str]:
    """The names in a reply from `/models`."""
    entries = as_objects(as_object(listed).get("data"))
    return [name for entry in entries if (name := as_text(entry.get("id")))]


def read_completion(
    data: Any, body: Mapping[str, Any], protocol: ModelApi = CHAT_COMPLETIONS
) -> Completion | Failed:
    choice = failed_choice(data)
    return inner_error(choice, body) if choice else protocol.read(data, body)


def _refused_parameter(exchange: Exchange, sent: Mapping[str, Any]) -> str | None:
    failed = exchange.outcome
    if not isinstance(failed, Failed) or failed.failure is not Failure.BAD_REQUEST:
        return None
    named = (word for word in re.findall(r"\w+", failed.detail.lower()) if word in _FALLBACKS)
    may_lift_limit = _UNSUPPORTED.search(failed.detail)
    return next((n for n in named if n in sent and (may_lift_limit or "tokens" not in n)), None)
