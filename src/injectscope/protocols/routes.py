"""The model APIs, and which of a server's routes are theirs."""

from __future__ import annotations

import re

from injectscope.protocols.anthropic_messages import MESSAGES
from injectscope.protocols.api import ModelApi
from injectscope.protocols.chat_completions import CHAT_COMPLETIONS
from injectscope.protocols.replies import Json
from injectscope.protocols.responses import RESPONSES

APIS = (MESSAGES, RESPONSES, CHAT_COMPLETIONS)
"""Chat Completions is last, since the others' messages have a role too."""

_RETURNS_NO_CALLS = re.compile(
    r"GET (/(?!files/)[\w-]+)*?/models(/[\w.:@/-]+)?"
    r"|POST (/[\w.-]+)*/(embeddings|moderations|rerank|files|messages/count_tokens"
    r"|responses/input_tokens|audio/(speech|transcriptions|translations)"
    r"|images/(generations|edits|variations))"
    r"|(HEAD|OPTIONS|DELETE) .*"
)


_KEEPS_HISTORY = re.compile(r"POST .*/(responses/compact|conversations(/[^/]+/items)?)")


def keeps_history(method: str, route: str) -> bool:
    """Whether it only stores or compacts Responses items, and asks the model for no call."""
    return _KEEPS_HISTORY.fullmatch(f"{method} {route}") is not None


def as_responses_request(route: str, body: Json) -> Json:
    """Of a request that `keeps_history`."""
    if route.endswith("/compact"):
        return body
    thread = route.split("/")[-2] if route.endswith("/items") else None
    return {"input": body.get("items") or [], "conversation": thread}


def api_at(method: str, route: str) -> ModelApi | None:
    if method != "POST" or "/threads/" in route:  # Assistants has "messages" too.
        return None
    return next((api for api in APIS if route.endswith(api.route)), None)


def returns_no_calls(method: str, route: str) -> bool:
    return _RETURNS_NO_CALLS.fullmatch(f"{method} {route}") is not None
