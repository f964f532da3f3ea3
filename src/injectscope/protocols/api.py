"""What each model API's package offers to endpoints, the proxy and the readers of traces."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from injectscope.core.conversation import Conversation
from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_text, dig
from injectscope.core.records import Failed
from injectscope.protocols.builder import ConversationBuilder, plain_data
from injectscope.protocols.completions import Completion
from injectscope.protocols.replies import Json, ReplyFilter, StreamedReply
from injectscope.protocols.texts import ReplyTexts


@dataclass(slots=True)
class LoggedRequest:
    """A list of messages, with whatever is known around it."""

    messages: list[Any] = field(default_factory=list)
    keys: Json = field(default_factory=dict)
    """What stands beside the messages: the rest of a request, and the user's labels."""
    reply: Any = None
    """The body of the model's reply."""
    earlier: Conversation | None = None
    """The history that the provider holds for this request."""


class SentOutput(NamedTuple):
    """A tool's output in a request. It stands at `holder[key]`, where it can be replaced."""

    holder: Json
    key: str
    call_id: Any
    tool: Any
    is_new: bool
    """The model has not answered since it came."""


class References(NamedTuple):
    """What a request only points to, by the names that an earlier reply gave."""

    previous: str = ""
    """The history that the server holds, which the request goes on from."""
    items: tuple[str, ...] = ()
    summaries: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ModelApi:
    name: str
    """As a format of traces."""
    route: str
    key_header: str = "Authorization"
    headers: tuple[tuple[str, str], ...] = ()

    # Asking a model.
    body: Callable[..., Json]
    """From the model, the messages, the parameters and the tools."""
    read: Callable[..., Completion | Failed]
    """From the reply's JSON, and the `body` that was sent."""

    # Reading a conversation.
    history_keys: tuple[str, ...]
    """Those of a request that its conversation is read from."""
    messages_in: Callable[[Json], Any] = lambda request: request.get("messages")
    is_message: Callable[[Json], bool]
    owns: Callable[[LoggedRequest], bool] = lambda _: False
    """Whether a request is of this API, though none of its messages shows that."""
    add: Callable[[LoggedRequest, ConversationBuilder], None]

    # Standing between an agent and its model.
    outputs: Callable[[Json], Iterator[SentOutput]]
    tidy: Callable[[Json], bool] = lambda _: False
    """Mend what a removed call left in a request's history. True if it changed anything."""
    references: Callable[[Json], References] = lambda _: References()
    names: Callable[[Json, Json], References] = lambda _request, _reply: References()
    """How later requests may point to this request's reply."""
    refuse_first: Callable[[Json, list[Json], str], None] = lambda _request, _calls, _text: None
    """Answer, in a request, calls that the server waits for and the agent was never given."""
    streamed_reply: Callable[[], StreamedReply]
    reply_filter: type[ReplyFilter]
    reply_texts: type[ReplyTexts]
    alternatives: Callable[[Json], list[Json]] = lambda reply: [reply]
    """The reply once for each of its choices, of which the agent will follow one."""

    def conversation(
        self, request: Json, reply: Json | None = None, earlier: Conversation | None = None
    ) -> Conversation:
        """Its `gaps` say what it lacks. It has no labels, so that no key can vouch for a value."""
        if not isinstance(messages := self.messages_in(request), list):
            raise InputError("it holds no list of messages.")
        read = (*self.history_keys, "tools", "model", "web_search_options")
        keys = {key: request[key] for key in read if key in request}
        model = as_text(request.get("model")) or as_text(dig(reply, "model"))
        return self._read(LoggedRequest(messages, keys, reply, earlier), model)

    def continued(self, earlier: Conversation, messages: list[Json]) -> Conversation:
        return self._read(LoggedRequest(messages, earlier=earlier), earlier.model)

    def answered(self, asked: Conversation, reply: Json) -> Conversation:
        return self._read(LoggedRequest(reply=reply, earlier=asked), asked.model)

    def _read(self, logged: LoggedRequest, model: str) -> Conversation:
        builder = ConversationBuilder(logged.earlier, keep_orphans=True)
        builder.model = model
        with plain_data():
            builder.offer(logged.keys.get("tools"))
            self.add(logged, builder)
            return builder.finish(self.name)


def last_reply_in(messages: list[Json]) -> int:
    return max((n for n, m in enumerate(messages) if m.get("role") == "assistant"), default=-1)
