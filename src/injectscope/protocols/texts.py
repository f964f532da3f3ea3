"""Rewriting the text that a person is shown, wherever an API puts it in a reply or its events."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Protocol

from injectscope.protocols.replies import Json


class TextFilter(Protocol):
    """A key names one text of a streamed reply."""

    @property
    def open_keys(self) -> list[Any]: ...

    def feed(self, key: Hashable, piece: str) -> str: ...

    def close(self, key: Hashable) -> str:
        """What was held back."""

    def whole(self, written: str) -> str: ...


class ReplyTexts(ABC):
    """For one reply. It changes what it is given."""

    def __init__(self, texts: TextFilter) -> None:
        self._texts = texts

    @abstractmethod
    def body(self, reply: Json) -> None: ...

    @abstractmethod
    def event(self, event: Json) -> Iterator[Json]:
        """The event, after any that give what was held back of a text that it ends."""

    def finish(self) -> Iterator[Json]:
        """What is still held when a stream ends with no event of its own."""
        return iter(())

    def _rewrite(self, holders: Iterable[Json], *names: str, key: Hashable = None) -> None:
        """With `key`, they hold pieces of that text."""
        for holder in holders:
            for name in names:
                if isinstance(text := holder.get(name), str):
                    is_whole = key is None
                    holder[name] = (
                        self._texts.whole(text) if is_whole else self._texts.feed(key, text)
                    )
