"""What the guard needs of a protocol: finding a request's outputs, and filtering its reply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import ClassVar

from injectscope.core.errors import InputError
from injectscope.enforcement.screening import ReturnedText
from injectscope.proxy.bodies import ServerEvent, json_object
from injectscope.proxy.guarding.reply_judge import ReplyJudge
from injectscope.proxy.protocols.base import Json


class ReplyFilter(ABC):
    """Passes one reply on without its blocked calls. What it cannot read is an `InputError`.

    A streamed call is written anew from what was judged, so that no client can put its pieces
    together into another.
    """

    history_keys: ClassVar[tuple[str, ...]]
    """Those of a request that its conversation is read from."""
    output_key: ClassVar[str] = "content"
    ended = False
    """The stream's last event has come."""

    def __init__(self, judge: ReplyJudge, request: Json) -> None:
        self._judge, self._request = judge, request

    @property
    def has_blocked(self) -> bool:
        return self._judge.has_blocked

    @staticmethod
    @abstractmethod
    def outputs(request: Json) -> list[tuple[Json, ReturnedText]]:
        """Each tool's output, with the object that holds it under `output_key`."""

    @staticmethod
    def tidy_notices(request: Json) -> bool:
        """Make our notices in the history acceptable to the upstream. True if it changed any."""
        return False

    @abstractmethod
    async def filter_body(self, reply: Json) -> None:
        """In place."""

    @abstractmethod
    def feed(self, event: ServerEvent) -> AsyncIterator[ServerEvent]: ...

    async def finish(self) -> AsyncIterator[ServerEvent]:
        """The upstream has closed the stream."""
        if not self.ended:
            raise InputError("it ended before its last event.")
        return
        yield


@dataclass
class HeldCall:
    index: int
    whole: Json | None = None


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


def typed_event(event: ServerEvent) -> Json:
    """Without a type of its own, clients would go by the event's name."""
    value = json_object(event.data)
    if value.get("error"):
        return {**value, "type": "error"}
    if not (isinstance(kind := value.get("type"), str) and kind.isprintable()):
        raise InputError('an event has no "type".')
    return value
