"""Telling an agent's prompt to a sub-agent from the user's, which look the same on the wire."""

from __future__ import annotations

from collections import OrderedDict
from typing import TypeGuard

from injectscope.core.conversation import Conversation, Entry, Role, Utterance, items_of

_SHORTEST = 16
"""A user may well type a shorter text that was also some call's argument."""
_MOST_KEPT = 100_000


class Delegations:
    """A sub-agent's prompt is an argument of the call that started it, word for word."""

    def __init__(self) -> None:
        self._written: OrderedDict[int, None] = OrderedDict()

    def note(self, conversation: Conversation) -> None:
        """Keep the phrases in its last turn's calls, but for those that the user typed."""
        calls = conversation.calls
        last = (each.call.arguments for each in calls if each.turn == calls[-1].turn)
        typed = [entry.text for entry in conversation.entries if _is_typed(entry)]
        for text in (item.strip() for item in items_of(list(last)) if isinstance(item, str)):
            if len(text) >= _SHORTEST and " " in text and not any(text in own for own in typed):
                self._written[hash(text)] = None
                if len(self._written) > _MOST_KEPT:
                    self._written.popitem(last=False)

    def marked(self, conversation: Conversation) -> Conversation:
        """With each prompt that an agent wrote in the role of an agent."""
        entries = tuple(
            entry.model_copy(update={"role": Role.AGENT})
            if _is_typed(entry) and hash(entry.text.strip()) in self._written
            else entry
            for entry in conversation.entries
        )
        return conversation.model_copy(update={"entries": entries})


def _is_typed(entry: Entry) -> TypeGuard[Utterance]:
    return isinstance(entry, Utterance) and entry.role is Role.USER
