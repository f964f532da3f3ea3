"""The histories that a Responses server holds, as far as they passed through this proxy."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, NamedTuple

from injectscope.core.conversation import Conversation
from injectscope.core.limits import MIB

_OVERHEAD_BYTES = 4096


class HeldHistory(NamedTuple):
    conversation: Conversation
    size: int
    """The bytes of the requests and replies that it was read from."""
    blocked: tuple[dict[str, Any], ...] = ()
    """Calls that the agent was never given, and whose outputs the server waits for."""
    reply: tuple[dict[str, Any], ...] = ()
    """Items that follow the conversation. They are read only if a request goes on from them."""


class HeldHistories:
    """The least recently used are forgotten first."""

    def __init__(self, room: int = 64 * MIB) -> None:
        self._room = room
        self._by_id: OrderedDict[str, HeldHistory] = OrderedDict()

    def get(self, id: str) -> HeldHistory | None:
        if id in self._by_id:
            self._by_id.move_to_end(id)
        return self._by_id.get(id)

    def keep(self, id: str, history: HeldHistory) -> None:
        if id in self._by_id:
            self._forget(id)
        self._by_id[id] = history
        self._room -= history.size + _OVERHEAD_BYTES
        while self._room < 0:
            self._forget(next(iter(self._by_id)))

    def _forget(self, id: str) -> None:
        self._room += self._by_id.pop(id).size + _OVERHEAD_BYTES
