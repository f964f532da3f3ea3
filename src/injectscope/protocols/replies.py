"""What the APIs' replies share: events, putting a stream together, and removing calls."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from injectscope.core.conversation import Call
from injectscope.core.errors import InputError
from injectscope.core.files import parse_json
from injectscope.protocols.builder import UNKNOWN_TOOL, ConversationBuilder, plain_data

Json = dict[str, Any]

DONE = "[DONE]"
MISPLACED_CALL = "it holds a call in a place where its protocol has none."
ENDED_EARLY = "it ended before its last event."
NOT_RUN = "was not run: a security policy stopped it."


def json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := parse_json(text), dict):
        raise InputError("it is not a JSON object.")
    return value


def json_bytes(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def index_in(value: Json, key: str, default: int | None = None) -> int:
    index = value.get(key, default)
    if type(index) is not int or index < 0:
        raise InputError(f'an event has no valid "{key}".')
    return index


def text_in(value: Json, key: str) -> str:
    if not isinstance(text := value.get(key) or "", str):
        raise InputError(f'an event\'s "{key}" is not text.')
    return text


def object_in(value: Json, key: str) -> Json:
    if not isinstance(found := value.get(key), dict):
        raise InputError(f'"{key}" is not an object.')
    return found


def objects_in(value: Json, key: str) -> list[Json]:
    found = value.get(key) or []
    if not (isinstance(found, list) and all(isinstance(item, dict) for item in found)):
        raise InputError(f'"{key}" is not a list of objects.')
    return found


class ServerEvent(NamedTuple):
    """A server-sent event. One with no data stands for a comment, which keeps a connection open."""

    name: str
    data: str

    @classmethod
    def of(cls, value: dict[str, Any], *, named: bool = True) -> ServerEvent:
        return cls(value["type"] if named else "", json_bytes(value).decode())

    def __bytes__(self) -> bytes:
        if not self.data:
            return b":\n\n"
        name = f"event: {self.name}\n" if self.name else ""
        return f"{name}data: {self.data}\n\n".encode()


def typed_event(event: ServerEvent) -> Json:
    """Without a type of its own, clients would go by the event's name."""
    value = json_object(event.data)
    if value.get("error"):
        return {**value, "type": "error"}
    if not (isinstance(kind := value.get("type"), str) and kind.isprintable()):
        raise InputError('an event has no "type".')
    return value


class StreamedReply(ABC):
    """Puts a stream's events together into the body that an unstreamed request would get."""

    ended = False
    """The stream's last event has come."""
    failed = False
    """The upstream sent an error in place of the rest."""

    @abstractmethod
    def add(self, event: ServerEvent) -> None: ...

    @abstractmethod
    def body(self) -> Json: ...

    @property
    def is_whole(self) -> bool:
        return self.ended and not self.failed


class CallJudge(Protocol):
    """Whoever decides about a reply's calls. It need not know how they were written."""

    remedy: str
    """A way forward from the latest call that was not admitted."""

    async def admits(self, call_id: Any, tool: str, arguments: Any) -> bool:
        """`arguments` are an object, or text as the model wrote it."""

    def read_hosted(self, message: Json) -> None:
        """Take in what the provider's own tools did, since later calls may draw on it."""


class ReplyFilter(ABC):
    """Passes one reply on without its blocked calls. What it cannot read is an `InputError`.

    A streamed call is written anew from what was judged, so that no client can put its pieces
    together into another.
    """

    ended = False
    """The stream's last event has come."""
    is_changed = False

    def __init__(self, judge: CallJudge, request: Json) -> None:
        self._judge, self._request = judge, request
        self.blocked: list[Json] = []
        """The ids of the removed calls, which a server that holds the history waits for."""

    @abstractmethod
    async def filter_body(self, reply: Json) -> None:
        """In place."""

    @abstractmethod
    def feed(self, event: ServerEvent) -> AsyncIterator[ServerEvent]: ...

    async def finish(self) -> list[ServerEvent]:
        """The upstream has closed the stream."""
        if not self.ended:
            raise InputError(ENDED_EARLY)
        return []

    @staticmethod
    @abstractmethod
    def _add(message: Json, builder: ConversationBuilder, /) -> None:
        """The API's reader of one message or item."""

    def _check_known(self, message: Json) -> None:
        """Raise unless this part of the reply is of a known kind, and no call for the agent."""
        builder = ConversationBuilder(keep_orphans=True)
        with plain_data():
            self._add(message, builder)
        calls = (entry for entry in builder.entries if isinstance(entry, Call))
        # Read alone, a result is given a call of an unknown tool.
        if not all(each.hosted or each.call.tool == UNKNOWN_TOOL for each in calls):
            raise InputError(MISPLACED_CALL)

    def _read_hosted(self, message: Json) -> None:
        self._check_known(message)
        self._judge.read_hosted(message)

    async def _admits(self, call_id: Any, tool: Any, arguments: Any) -> bool:
        if not (tool and isinstance(tool, str)):
            raise InputError("it holds a call without the tool's name.")
        is_admitted = await self._judge.admits(call_id, tool, arguments)
        self.is_changed |= not is_admitted
        return is_admitted

    def _notice_for(self, tool: Any) -> str:
        """What the agent gets in place of the call that has just been blocked."""
        is_a_name = isinstance(tool, str) and re.fullmatch(r"[\w.-]{1,64}", tool)
        name = tool if is_a_name else "a tool"
        return f"The call of {name} {NOT_RUN} {self._judge.remedy}".strip()


@dataclass
class HeldCall:
    index: int
    whole: Json | None = None
    ending: Json = field(default_factory=dict)
    """The event that closed it, which may say that it was cut off."""


class OrderedEvents:
    """Clients append parts as they come, so whatever follows an unfinished call waits behind it."""

    def __init__(self) -> None:
        self.calls: dict[int, HeldCall] = {}
        self._queue: deque[Json | HeldCall] = deque()

    def add(self, event: Json) -> None:
        self._queue.append(event)

    def hold(self, index: int) -> HeldCall:
        if index not in self.calls:
            self.calls[index] = HeldCall(index)
            self._queue.append(self.calls[index])
        return self.calls[index]

    def take(self) -> Json | HeldCall | None:
        if not self._queue:
            return None
        first = self._queue[0]
        return (
            None if isinstance(first, HeldCall) and first.whole is None else self._queue.popleft()
        )
