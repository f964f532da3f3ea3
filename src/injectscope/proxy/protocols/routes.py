"""Which protocol a request speaks."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

from injectscope.proxy.http import Request
from injectscope.proxy.protocols.anthropic_messages import StreamedMessage
from injectscope.proxy.protocols.base import Json, StreamedReply, objects_in
from injectscope.proxy.protocols.chat_completions import StreamedCompletion
from injectscope.proxy.protocols.responses import StreamedResponse


class WireProtocol(NamedTuple):
    format: str
    """The trace format that reads it."""
    route: str
    streamed_reply: Callable[[], StreamedReply]


CHAT_COMPLETIONS = WireProtocol("chat-completions", "/chat/completions", StreamedCompletion)
RESPONSES = WireProtocol("responses", "/responses", StreamedResponse)
MESSAGES = WireProtocol("anthropic-messages", "/messages", StreamedMessage)


def route_of(request: Request) -> str:
    return unquote(request.path).rstrip("/")


def protocol_of(request: Request) -> WireProtocol | None:
    route = route_of(request)
    if request.method != "POST" or "/threads/" in route:  # Assistants has "messages" too.
        return None
    return next(
        (p for p in (CHAT_COMPLETIONS, RESPONSES, MESSAGES) if route.endswith(p.route)), None
    )


def alternatives(reply: Json) -> list[Json]:
    """The reply once for each of its choices, of which the agent will follow one."""
    return [reply | {"choices": [choice]} for choice in objects_in(reply, "choices")] or [reply]
